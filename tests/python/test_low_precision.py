"""Rounding against faults, in 16-bit floats and in each quantized format."""

import copy

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn
from torch.ao import quantization as eager_quantization

import twinrun
from support import blamed, blamed_ops, faults, graph, node, randn, reproduce, saved, scaled, with_weight
from torch_support import ConvNet, encoder, exported, image


def list_blamed_modules(report):
    return [culprit.module for finding in faults(report) for culprit in finding.culprits]


def create_mlp():
    return nn.Sequential(nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 128), nn.GELU(), nn.Linear(128, 32)).eval()


def scale_output(module, factor):
    module.register_forward_hook(lambda module, args, y: (y.float() * factor).to(y.dtype))


@pytest.mark.parametrize(("dtype", "gain"), [(torch.bfloat16, 1.02), (torch.float16, 1.003)])
def test_gain_in_one_layer_is_found_and_located(dtype, gain):
    reference, x = encoder(4), torch.randn(2, 12, 32)
    candidate = copy.deepcopy(reference).to(dtype)
    report = twinrun.assert_same(reference, candidate, x)
    assert 0 < report.targets[0].sensitivity["0"] < 10 * (gain - 1)
    scale_output(candidate.layers[1].linear1, gain)
    assert "layers.1" in list_blamed_modules(twinrun.check(reference, candidate, x))[0]


def test_gain_of_a_weight_beside_a_large_bias_is_found():
    reference, x = nn.Sequential(nn.Linear(128, 128), nn.LayerNorm(128)).eval(), torch.randn(64, 128)
    reference[0].bias.data.normal_(0, 2)
    candidate = copy.deepcopy(reference).bfloat16()
    twinrun.assert_same(reference, candidate, x)
    candidate[0].weight.data *= 1.02
    assert list_blamed_modules(twinrun.check(reference, candidate, x)) == ["0"]


class FlatAttention(nn.Module):
    """Its scores are so small that its output hardly depends on its keys."""

    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x):
        return x + (self.query(x) @ self.key(x).mT / 2000).softmax(-1) @ x


def test_float32_module_that_outputs_hide_is_found_unless_it_has_no_effect():
    reference, x = FlatAttention().eval(), torch.randn(8, 24, 32)
    scaled_keys, shifted_keys = copy.deepcopy(reference), copy.deepcopy(reference)
    scale_output(scaled_keys.key, 1.001)
    report = twinrun.check(reference, scaled_keys, x, trials=1)
    assert "own inputs" in faults(report)[0].message
    shifted_keys.key.register_forward_hook(lambda module, args, y: y + 0.001)  # Softmax ignores that.
    twinrun.assert_same(reference, shifted_keys, x)


def test_sensitivity_is_where_a_gain_starts_to_fail():
    def create_candidate(gain):
        return lambda x: (x.float().tanh() * (1 + gain)).to(x.dtype)

    x = torch.randn(64, 256).bfloat16()
    gain = twinrun.check(torch.tanh, create_candidate(0), x).targets[0].sensitivity["0"]
    assert gain < torch.finfo(torch.bfloat16).eps
    assert twinrun.check(torch.tanh, create_candidate(1.3 * gain), x, trials=1).verdict == "differs"
    assert twinrun.check(torch.tanh, create_candidate(0.7 * gain), x, trials=1).verdict == "same"


def test_one_channel_under_the_element_bound_is_found():
    x, factors = torch.randn(512, 64).bfloat16(), torch.ones(64)
    x[0, 0], factors[9] = 40, 1.05
    report = twinrun.check(lambda x: x * 3, lambda x: (x * 3 * factors).to(x.dtype), x, trials=1)
    assert "channel 9" in faults(report)[0].message


class PartlyAutocast(nn.Sequential):
    def forward(self, x):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            x = self[0](x)
        return self[4](self[3](self[2](self[1](x.float()))))


def test_float32_part_of_a_mixed_model_is_held_to_float32():
    reference, x = create_mlp(), torch.randn(8, 128)
    candidate = PartlyAutocast(*copy.deepcopy(reference)).eval()
    assert twinrun.assert_same(reference, candidate, x).targets[0].precision == "bfloat16"
    scale_output(candidate[2], 1.001)
    assert twinrun.check(reference, candidate, x).verdict == "differs"


@pytest.mark.parametrize("against_module", [False, True])
def test_float16_file_with_one_wrong_layer(against_module):
    model, args = ConvNet(), image()
    sound = exported(model, args)
    reference = model if against_module else sound
    half = convert_float_to_float16(copy.deepcopy(sound), keep_io_types=True)
    twinrun.assert_same(reference, half, args)
    conv = [each for each in half.graph.node if each.op_type == "Conv"][1]
    report = twinrun.check(reference, with_weight(half, conv.input[1], scaled(1.01)), args, reproducer="out")
    assert conv.name in blamed(report), report
    assert reproduce(faults(report)[0].reproducer).returncode == 1


def create_norm(dtype):
    nodes = [
        node("Cast", ["x"], ["h"], to=onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))),
        node("Mul", ["h", "h"], ["squares"], "square"),
        node("ReduceSum", ["squares"], ["sum"], "sum"),
        node("Add", ["sum", "one"], ["shifted"], "shift"),
        node("Sqrt", ["shifted"], ["norm"], "root"),
        node("Div", ["h", "norm"], ["unit"], "divide"),
        node("Cast", ["unit"], ["y"], to=1),
    ]
    return graph(nodes, {"x": [256]}, constants={"one": np.ones((), dtype)})


def test_overflow_on_plausible_inputs_names_the_nodes_to_keep_in_float32():
    (finding,) = faults(twinrun.check(create_norm("float32"), create_norm("float16"), 8 * randn(256)))
    assert finding.culprits[0].node == "sum"
    assert finding.remedy.startswith('keep "sum", "shift", "root" in float32')
    twinrun.assert_same(create_norm("float32"), create_norm("float16"), randn(256))


def test_clip_inside_the_range_of_float16_is_a_fault():
    report = twinrun.check(torch.relu, lambda x: x.half().clamp(0, 60).float(), torch.randn(64), precision="float16")
    assert report.verdict == "differs"


class Samples(quantization.CalibrationDataReader):
    def __init__(self):
        self.remaining = ({"x": randn(64, 128, seed=k)} for k in range(16))

    def get_next(self):
        return next(self.remaining, None)


def create_products():
    nodes = [
        node("MatMul", ["x", "v"], ["a"], "first"),
        node("Tanh", ["a"], ["b"]),
        node("MatMul", ["b", "w"], ["y"], "second"),
    ]
    return graph(
        nodes, {"x": ["n", 128]}, constants={"v": randn(128, 128) / 11, "w": randn(128, 64, seed=1) / 11}, opset=21
    )


def quantize_blocks(model, **options):
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, **options)
    quantizer.process()
    return quantizer.model.model


def quantize_statically(model, **options):
    quantization.quantize_static(saved(model, "float.onnx"), "quantized.onnx", Samples(), **options)
    return onnx.load("quantized.onnx")


def quantize_dynamically(model):
    quantization.quantize_dynamic(saved(model, "float.onnx"), "quantized.onnx", reduce_range=True)
    return onnx.load("quantized.onnx")


Type = quantization.QuantType
FORMATS = {
    "MatMulNBits": quantize_blocks,
    "MatMulNBits with int8 activations": lambda model: quantize_blocks(model, accuracy_level=4),
    "int4 blocks": lambda model: quantize_blocks(model, quant_format=quantization.QuantFormat.QDQ),
    "int16 activations": lambda model: quantize_statically(model, activation_type=Type.QUInt16),
    "int4 weights": lambda model: quantize_statically(model, activation_type=Type.QUInt8, weight_type=Type.QInt4),
    "QOperator": lambda model: quantize_statically(
        model, quant_format=quantization.QuantFormat.QOperator, activation_type=Type.QUInt8, reduce_range=True
    ),
    "dynamic": quantize_dynamically,
}


@pytest.mark.parametrize("name", FORMATS)
def test_format_is_the_same_and_a_wrong_scale_is_not(name):
    x, quantized = randn(16, 128, seed=99), FORMATS[name](create_products())
    report = twinrun.assert_same(create_products(), quantized, x)
    assert 0 < report.targets[0].sensitivity["y"] < 1
    scale = next(
        each.name for each in quantized.graph.initializer if each.name.startswith("v") and "scale" in each.name
    )
    assert twinrun.check(create_products(), with_weight(quantized, scale, scaled(1.5)), x).verdict == "differs"


def test_arithmetic_is_judged_apart_from_coarse_weights():
    """The noise of 4-bit weights is ten times this fault."""
    faulty = create_products()
    faulty.graph.node[1].output[0] = "exact"
    faulty.graph.node.insert(2, node("Mul", ["exact", "factor"], ["b"], "stray"))
    faulty.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1.08, np.float32), "factor"))
    assert twinrun.check(create_products(), quantize_blocks(faulty), randn(16, 128, seed=99)).verdict == "differs"


def test_rare_row_of_a_quantized_table_is_found():
    table = graph([node("Gather", ["w", "ids"], ["y"])], {"ids": ("int64", [4])}, constants={"w": randn(5000, 16)})
    quantized, ids = quantize_dynamically(table), np.arange(4)
    twinrun.assert_same(table, quantized, ids)

    def reverse_row(levels):
        return np.where(np.arange(5000)[:, None] == 4321, levels[:, ::-1], levels)

    assert "[4321," in faults(twinrun.check(table, with_weight(quantized, "w_quantized", reverse_row), ids))[0].why


def test_integer_output_of_a_quantized_model_is_exact():
    def create_classifier(offset):
        nodes = [
            node("MatMul", ["x", "w"], ["z"]),
            node("ArgMax", ["z"], ["k"], axis=1),
            node("Add", ["k", "offset"], ["y"]),
        ]
        return graph(nodes, {"x": ["n", 128]}, constants={"w": randn(128, 50), "offset": np.int64(offset)})

    x = randn(32, 128, seed=99)
    twinrun.assert_same(create_classifier(0), quantize_dynamically(create_classifier(0)), x)
    assert twinrun.check(create_classifier(0), quantize_dynamically(create_classifier(1)), x).verdict == "differs"


def test_quantized_fault_has_a_reproducer():
    faulty = with_weight(quantize_dynamically(create_products()), "v_scale", scaled(1.5))
    (finding,) = faults(twinrun.check(create_products(), faulty, randn(16, 128, seed=99), reproducer="out"))
    assert reproduce(finding.reproducer).returncode == 1


def test_recording_judges_a_quantized_model():
    x, quantized = randn(16, 128, seed=99), quantize_dynamically(create_products())
    twinrun.record(create_products(), "plain.safetensors", x)
    assert "--precision int8" in str(twinrun.check("plain.safetensors", quantized))
    twinrun.record(create_products(), "int8.safetensors", x, precision="int8")
    twinrun.assert_same("int8.safetensors", quantized)
    assert twinrun.check("int8.safetensors", with_weight(quantized, "v_scale", scaled(1.3))).verdict == "differs"


def test_pytorch_quantized_modules():
    model = nn.Sequential(
        eager_quantization.QuantStub(),
        nn.Conv2d(8, 16, 3),
        nn.ReLU(),
        nn.Conv2d(16, 8, 3),
        eager_quantization.DeQuantStub(),
    ).eval()
    quantized = eager_quantization.fuse_modules(model, [["1", "2"]])
    quantized.qconfig = eager_quantization.get_default_qconfig("x86")
    eager_quantization.prepare(quantized, inplace=True)(torch.randn(64, 8, 12, 12))
    eager_quantization.convert(quantized, inplace=True)
    x = torch.randn(2, 8, 12, 12)
    twinrun.assert_same(model, quantized, x)
    quantized[3].scale /= 8
    assert twinrun.check(model, quantized, x).verdict == "differs"


@pytest.mark.parametrize("bits", [8, 4])
def test_torchao(bits):
    from torchao import quantization as ao

    def quantize(model):
        four_bits = ao.IntxWeightOnlyConfig(torch.int4, ao.granularity.PerGroup(32))
        ao.quantize_(model, ao.Int8DynamicActivationInt8WeightConfig() if bits == 8 else four_bits)
        return model

    model, x = create_mlp(), torch.randn(32, 128)
    assert twinrun.assert_same(model, quantize(copy.deepcopy(model)), x).targets[0].precision == f"int{bits}"
    faulty = copy.deepcopy(model)
    faulty[2].weight.data *= 1.15
    assert list_blamed_modules(twinrun.check(model, quantize(faulty), x))[0] == "2"


@pytest.mark.parametrize("mode", ["INT8_ASYM", "INT4_SYM"])
def test_openvino_compressed_weights(mode):
    import nncf
    import openvino

    def compress(model, path):
        options = {"group_size": 32, "all_layers": True} if mode == "INT4_SYM" else {}
        converted = openvino.convert_model(saved(model, "source.onnx"))
        openvino.save_model(
            nncf.compress_weights(converted, mode=nncf.CompressWeightsMode[mode], **options), path, False
        )
        return path

    x = randn(16, 128, seed=99)
    twinrun.assert_same(create_products(), compress(create_products(), "sound.xml"), x)
    faulty = compress(with_weight(create_products(), "v", scaled(1.3)), "faulty.xml")
    assert "matmul" in blamed_ops(twinrun.check(create_products(), faulty, x))


@pytest.mark.parametrize(
    ("gate", "passing", "failing"),
    [("min_cosine", 0.9, 0.99999), ("min_snr", 10, 40), ("min_top1", 0.5, 1), ("max_kl", 0.1, 1e-6)],
)
def test_quality_gates(gate, passing, failing):
    samples = [randn(16, 128, seed=k) for k in range(20, 24)]
    arguments = create_products(), quantize_blocks(create_products())
    twinrun.assert_same(*arguments, inputs=samples, **{gate: passing})
    (finding,) = faults(twinrun.check(*arguments, inputs=samples, **{gate: failing}))
    assert gate.replace("_", "-") in finding.message


def test_kl_divergence_is_what_pytorch_computes_without_the_padding():
    def reference(x, attention_mask):
        return x * 2

    def candidate(x, attention_mask):
        return x * torch.where(attention_mask[..., None] != 0, 2.1, 9)

    x, mask = torch.randn(2, 5, 7), torch.tensor([[1] * 5, [1, 1, 0, 0, 0]])
    kept = x[mask != 0]
    expected = torch.kl_div((kept * 2.1).log_softmax(1), (kept * 2).softmax(1)).sum() / len(kept)
    (agreement,) = twinrun.check(reference, candidate, (x, mask), max_kl=1, trials=1).targets[0].agreement
    assert agreement.kl_divergence == pytest.approx(expected.item(), rel=1e-3)


def test_model_that_changes_most_predictions_is_not_the_same():
    model = graph(
        [node("Gemm", ["x", "w", "b"], ["y"])],
        {"x": ["n", 128]},
        constants={"w": randn(128, 100) / 1000, "b": np.full(100, -7, np.float32)},
    )
    quantized, x = quantize_statically(model, activation_type=Type.QUInt8), randn(64, 128)
    report = twinrun.check(model, quantized, x)
    assert report.verdict == "inconclusive"
    assert "--min-top1" in str(report)
    twinrun.assert_same(model, quantized, x, min_top1=0)


@pytest.mark.parametrize(("mask_value", "expected"), [(-1e4, "same"), (-5, "differs")])
def test_clamped_mask_value_is_no_goal_and_a_weak_one_is_a_fault(mask_value, expected):
    def create_model(value):
        model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
            g(float[4, 8] x) => (float[4, 8] y) {
            t = Tanh(x) b = Mul(columns, masked) s = Add(t, b) y = Softmax(s) }""")
        constants = {"columns": np.float32(np.arange(8) > 5), "masked": np.array(value, np.float32)}
        model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in constants.items())
        return model

    assert twinrun.check(create_model(-1e30), create_model(mask_value), randn(4, 8)).verdict == expected
