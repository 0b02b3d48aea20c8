"""Files made by ONNX Runtime's own quantisation tools."""

import numpy as np
import onnx
import pytest
import torch
from onnxruntime import quantization

import twinrun
from support import blamed, faults, graph, node, randn, saved, scaled, with_weight
from torch_support import ConvNet, encoder, exported, image


class Samples(quantization.CalibrationDataReader):
    def __init__(self, name, shape):
        self.remaining = ({name: torch.randn(shape).numpy()} for _ in range(8))

    def get_next(self):
        return next(self.remaining, None)


def quantised(model, args, static, **options):
    # With 8-bit weights, ONNX Runtime's kernels saturate on x86 processors that lack VNNI, which is a real fault.
    options["reduce_range"] = True
    sound = exported(model, args)
    del sound.graph.value_info[:]
    saved(sound, "float.onnx")
    if static:
        quantization.quantize_static(
            "float.onnx", "int8.onnx", Samples(sound.graph.input[0].name, args[0].shape), **options
        )
    else:
        quantization.quantize_dynamic("float.onnx", "int8.onnx", **options)
    return sound, onnx.load("int8.onnx")


CASES = {
    "static": lambda: (ConvNet(), image(), True, {}),
    "per channel": lambda: (
        ConvNet(),
        image(),
        True,
        {"per_channel": True, "activation_type": quantization.QuantType.QUInt8},
    ),
    "operators": lambda: (
        ConvNet(),
        image(),
        True,
        {"quant_format": quantization.QuantFormat.QOperator, "activation_type": quantization.QuantType.QUInt8},
    ),
    "dynamic convolutions": lambda: (ConvNet(), image(), False, {"weight_type": quantization.QuantType.QUInt8}),
    "dynamic transformer": lambda: (encoder(), (torch.randn(2, 12, 32),), False, {}),
    "static transformer": lambda: (encoder(), (torch.randn(2, 12, 32),), True, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_noise_is_the_same_and_is_measured(case):
    model, args, static, options = CASES[case]()
    sound, narrow = quantised(model, args, static, **options)
    for reference in (sound, model):
        report = twinrun.assert_same(reference, narrow, args)
        (target,) = report.targets
        (agreement,) = target.agreement
        assert target.precision == "int8"
        assert 15 < agreement.signal_to_noise < 70
        assert 0.98 < agreement.cosine < 1
        assert agreement.top_k > 0.8
        assert [layer.signal_to_noise for layer in target.layers] == sorted(
            layer.signal_to_noise for layer in target.layers
        )
        assert "top-1" in str(report)
        assert target.layers


def test_agreement_is_what_numpy_computes():
    import onnxruntime

    model, args = encoder(), (torch.randn(2, 12, 32),)
    sound, narrow = quantised(model, args, static=False)
    got, wanted = (
        onnxruntime.InferenceSession(each.SerializeToString()).run(None, {"src": args[0].numpy()})[0]
        for each in (narrow, sound)
    )
    (agreement,) = twinrun.check(sound, narrow, args).targets[0].agreement
    assert agreement.signal_to_noise == pytest.approx(
        10 * np.log10((wanted**2).sum() / ((got - wanted) ** 2).sum()), abs=0.01
    )
    assert agreement.top_1 == pytest.approx((got.argmax(-1) == wanted.argmax(-1)).mean())


def weight_of(model, number):
    """A convolution, and the node that dequantises its weight."""
    conv = [each for each in model.graph.node if each.op_type == "Conv"][number]
    return conv, next(each for each in model.graph.node if each.output[0] == conv.input[1])


@pytest.mark.parametrize(
    ("place", "change", "why"), [(1, scaled(1.2), "scale is wrong"), (2, lambda zero: zero + 12, "zero point")]
)
def test_wrong_weight_parameter_is_a_fault_of_its_layer(place, change, why):
    args = image()
    sound, narrow = quantised(ConvNet(), args, static=True)
    conv, weight = weight_of(narrow, 1)
    report = twinrun.check(sound, with_weight(narrow, weight.input[place], change), args)
    assert blamed(report) == {conv.name}
    assert why in faults(report)[0].why


@pytest.mark.parametrize(("factor", "why"), [(0.1, "too small"), (40, "too large")])
def test_wrong_activation_scale(factor, why):
    args = image()
    sound, narrow = quantised(ConvNet(), args, static=True)
    conv, _ = weight_of(narrow, 2)
    rounding = next(each for each in narrow.graph.node if each.input[0] == conv.output[0])
    report = twinrun.check(sound, with_weight(narrow, rounding.input[1], scaled(factor)), args)
    assert blamed(report) == {rounding.name}
    assert why in faults(report)[0].why


def test_wrong_scale_in_a_dynamic_model():
    args = (torch.randn(2, 12, 32),)
    sound, narrow = quantised(encoder(), args, static=False)
    product = [each for each in narrow.graph.node if each.op_type == "MatMulInteger"][2]
    report = twinrun.check(
        sound, with_weight(narrow, product.input[1].replace("_quantized", "_scale"), scaled(1.5)), args
    )
    assert blamed(report) == {product.name}


def test_transposed_weight_is_a_fault_of_its_layer():
    nodes = [node("MatMul", ["x", "v"], ["a"], "first"), node("MatMul", ["a", "w"], ["y"], "second")]
    sound = graph(nodes, {"x": [4, 16]}, constants={"v": randn(16, 16), "w": randn(16, 16, seed=1)})
    quantization.quantize_dynamic(saved(sound, "float.onnx"), "int8.onnx", reduce_range=True)
    faulty = with_weight(onnx.load("int8.onnx"), "v_quantized", np.transpose)
    assert blamed(twinrun.check(sound, faulty)) == {"first_quant"}


def test_fault_that_needs_another_shape_is_found():
    def model(mean):
        nodes = [node("MatMul", ["x", "w"], ["a"]), *mean]
        return graph(
            nodes, {"x": ["n", 16]}, constants={"w": randn(16, 16), "axis": np.array([0]), "half": np.float32(0.5)}
        )

    baked = model([node("ReduceSum", ["a", "axis"], ["s"]), node("Mul", ["s", "half"], ["y"])])
    quantization.quantize_dynamic(saved(baked, "float.onnx"), "int8.onnx")
    (finding,) = faults(twinrun.check(model([node("ReduceMean", ["a", "axis"], ["y"])]), "int8.onnx"))
    assert 'axis "n"' in finding.when


def test_without_steps_nothing_is_claimed():
    report = twinrun.check(lambda x: x, lambda x: np.round(x * 32) / 32, torch.randn(64).numpy(), precision="int8")
    assert report.verdict == "inconclusive"
    assert report.targets[0].agreement[0].signal_to_noise > 30


def test_float16_reference_is_not_tried_where_it_would_overflow():
    x = torch.randn(8, 32).half()
    twinrun.assert_same(lambda x: (x * x).mean(-1).sqrt(), lambda x: x.float().square().mean(-1).sqrt().half(), x)
