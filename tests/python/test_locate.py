"""The operator, the source line, the pass and the reproducer."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from torch import nn

import twinrun
from support import (
    blamed,
    blamed_ops,
    conv_then_norm,
    faults,
    graph,
    mlp,
    node,
    randn,
    reproduce,
    scaled,
    unary,
    with_attribute,
    with_weight,
)
from torch_support import Apply, ConvNet, encoder, exported, image


def convolutions(model):
    return [each for each in model.graph.node if each.op_type == "Conv"]


def half(model, keep_io_types=True):
    return convert_float_to_float16(onnx.shape_inference.infer_shapes(model), keep_io_types=keep_io_types)


@pytest.mark.parametrize("number", [0, 1, 2])
def test_convolution_with_a_folded_batch_norm_is_named_with_its_source(number):
    model, args = ConvNet(), image()
    sound = exported(model, args)
    conv = convolutions(sound)[number]
    faulty = with_weight(sound, conv.input[1], scaled(1.001))
    report = twinrun.check(model, faulty, args)
    assert blamed(report) == {conv.name}
    (finding,) = faults(report)
    assert finding.culprits[0].module == ["stem.0", "block.0", "block.3"][number]
    assert "torch_support.py:" in finding.culprits[0].source
    assert finding.stage == "conversion"
    assert 0 < finding.paired_values <= finding.candidate_values
    assert conv.input[1] in faults(twinrun.check(sound, faulty, args))[0].why


@pytest.mark.parametrize(
    ("op", "name", "value"),
    [("Gelu", "approximate", "tanh"), ("LayerNormalization", "epsilon", 1e-3), ("Softmax", "axis", -2)],
)
def test_fault_in_a_transformer(op, name, value):
    model, args = encoder(), (torch.randn(2, 12, 32),)
    sound = exported(model, args)
    faulty, culprit = with_attribute(sound, op, name, value, number=1)
    for reference in (model, sound):
        report = twinrun.check(reference, faulty, args)
        assert blamed(report) == {culprit}
        assert name in faults(report)[0].why


def test_two_faults_give_two_findings():
    report = twinrun.check(mlp(6), with_weight(with_weight(mlp(6), "w1", scaled(1.01)), "b4", scaled(1.01)))
    assert [[culprit.node for culprit in finding.culprits] for finding in faults(report)] == [["gemm1"], ["gemm4"]]


def test_wrong_step_whose_result_is_an_earlier_value():
    def model(op):
        return graph(
            [node("Exp", ["x"], ["e"]), node(op, ["e", "x"], ["m"], "choice"), node("Sin", ["m"], ["y"])], {"x": [32]}
        )

    assert blamed(twinrun.check(model("Add"), model("Min"))) == {"choice"}


def test_wrong_last_step_that_passes_its_input_on():
    def model(op):
        return graph([node("Exp", ["x"], ["e"]), node(op, ["e", "x"], ["y"], "choice")], {"x": [32]})

    assert blamed(twinrun.check(model("Add"), model("Min"))) == {"choice"}


def test_one_fault_is_one_finding_though_zeros_pair_by_chance():
    model, args = Apply(lambda x: (-(x + 1).cos() * x).tanh().sin()), (torch.randn(4, 8),)
    faulty = exported(model, args)
    culprit = next(each for each in faulty.graph.node if each.op_type == "Mul")
    culprit.op_type = "Add"
    (finding,) = faults(twinrun.check(model, faulty, args))
    assert {each.node for each in finding.culprits} == {culprit.name}
    assert finding.trials_showing > 4


@pytest.mark.parametrize("ops", [("Abs", "Sqrt", "Tanh"), ("Tanh", "Sin", "Abs")])
def test_known_fault_hides_none_that_only_other_inputs_show(ops):
    def model(swaps):
        steps = [node(swaps.get(op, op), [a], [b], op) for op, a, b in zip(ops, "xab", "aby", strict=True)]
        return graph(steps, {"x": [32]})

    report = twinrun.check(model({}), model({"Abs": "Relu", "Tanh": "Softsign"}), np.abs(randn(32)) + 1)
    assert [{culprit.node for culprit in finding.culprits} for finding in faults(report)] == [{"Tanh"}, {"Abs"}]


@pytest.mark.parametrize(("op", "other"), [("Tanh", "Erf"), ("Softplus", "Relu"), ("Mul", "Sub")])
def test_node_that_is_out_of_place_in_a_lowered_activation(op, other):
    steps = [node("Softplus", ["x"], ["s"]), node("Tanh", ["s"], ["t"]), node("Mul", ["x", "t"], ["y"])]
    (culprit,) = (step for step in steps if step.op_type == op)
    culprit.op_type, culprit.name = other, "wrong"
    assert blamed(twinrun.check(nn.Mish(), graph(steps, {"x": [32]}), torch.randn(32))) == {"wrong"}


def test_fused_step_that_is_many_of_the_references():
    def attention(x):
        q, k, v = x.sin(), x.cos(), x.tanh()
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).exp().sigmoid()

    steps = [node(op, ["x"], [name]) for op, name in zip(("Sin", "Cos", "Tanh"), "qkv", strict=True)]
    steps += [node("Attention", ["q", "k", "v"], ["a"], "fused", is_causal=1, scale=0.37)]
    faulty = graph([*steps, node("Exp", ["a"], ["e"]), node("Sigmoid", ["e"], ["y"])], {"x": [2, 2, 8, 8]}, opset=23)
    assert blamed(twinrun.check(Apply(attention), faulty, torch.randn(2, 2, 8, 8))) == {"fused"}


def test_residual_sum_after_a_long_branch():
    layer = nn.TransformerEncoderLayer(16, 2, 16, batch_first=True).eval()
    args = (nn.functional.layer_norm(torch.randn(2, 6, 16), [16]),)
    faulty = exported(layer, args)
    culprit = next(
        each for each in faulty.graph.node if each.op_type == "Add" and faulty.graph.input[0].name in each.input
    )
    culprit.op_type = "Sub"
    (finding,) = faults(twinrun.check(layer, faulty, args))
    assert (finding.culprits[0].node, finding.why) == (culprit.name, "the reference's add became Sub")


def test_shortcut_that_python_takes_on_the_example_is_not_blamed_where_the_export_is_whole():
    def model(x, mask):
        if not mask.all():
            x = x * mask
        return x.sin().tanh()

    steps = [node("Mul", ["x", "mask"], ["m"]), node("Sin", ["m"], ["s"]), node("Erf", ["s"], ["y"], "wrong")]
    whole = graph(steps, {"x": [32], "mask": [32]})
    assert blamed(twinrun.check(Apply(model), whole, (torch.randn(32), torch.ones(32)))) == {"wrong"}


def test_first_of_two_equal_layers():
    model, args = nn.Sequential(nn.Tanh(), nn.MaxPool1d(3, 1, 1), nn.MaxPool1d(3, 1, 1)), (torch.randn(2, 4, 16),)
    faulty, culprit = with_attribute(exported(model.eval(), args), "MaxPool", "pads", [2, 0])
    assert blamed(twinrun.check(model, faulty, args)) == {culprit}


def test_softmax_along_the_wrong_axis_of_a_symmetric_matrix():
    def model(axis):
        steps = [node("Transpose", ["x"], ["t"]), node("MatMul", ["x", "t"], ["s"])]
        steps += [node("Softmax", ["s"], ["p"], "softmax", axis=axis), node("MatMul", ["p", "x"], ["y"])]
        return graph(steps, {"x": [6, 3]})

    assert blamed(twinrun.check(model(1), model(0))) == {"softmax"}


def test_one_of_the_nodes_that_an_operator_became():
    model, args = nn.GroupNorm(2, 6).eval(), (torch.randn(2, 6, 5),)
    model.weight.data.normal_()
    model.bias.data.normal_()
    sound = exported(model, args)
    bias = next(each for each in sound.graph.node if each.op_type == "Add")
    assert blamed(twinrun.check(model, with_weight(sound, bias.input[1], scaled(1.01)), args)) == {bias.name}


def test_transposed_layout_is_seen_through():
    w = randn(6, 6)
    plain = graph(
        [
            node("Exp", ["x"], ["a"]),
            node("Tanh", ["a"], ["b"]),
            node("Sin", ["b"], ["c"]),
            node("Mul", ["c", "w"], ["y"]),
        ],
        {"x": [2, 5, 6, 6]},
        constants={"w": w},
    )
    steps = [
        node("Transpose", ["x"], ["t"], perm=[0, 2, 3, 1]),
        node("Exp", ["t"], ["a"]),
        node("Softsign", ["a"], ["b"], "wrong"),
        node("Sin", ["b"], ["c"]),
    ]
    steps += [node("Transpose", ["c"], ["d"], perm=[0, 3, 1, 2]), node("Mul", ["d", "w"], ["y"])]
    assert blamed(twinrun.check(plain, graph(steps, {"x": [2, 5, 6, 6]}, constants={"w": w}))) == {"wrong"}


def holder(kind, op):
    inner = [node(op, ["a" if kind != "Loop" else "state"], ["r"])]
    value = helper.make_tensor_value_info
    constants, functions = {"yes": np.array(True), "three": np.array(3)}, []
    if kind == "If":
        branch = helper.make_graph(inner, "branch", [], [value("r", 1, [8])])
        middle = node("If", ["yes"], ["b"], "holder", then_branch=branch, else_branch=branch)
    elif kind == "Loop":
        inputs = [value("k", 7, []), value("go", 9, []), value("state", 1, [8])]
        body = helper.make_graph(
            [*inner, node("Identity", ["go"], ["on"])], "body", inputs, [value("on", 9, []), value("r", 1, [8])]
        )
        middle = node("Loop", ["three", "yes", "a"], ["b"], "holder", body=body)
    else:
        functions = [helper.make_function("own", "Block", ["a"], ["r"], inner, [helper.make_opsetid("", 20)])]
        middle = node("Block", ["a"], ["b"], "holder", domain="own")
    return graph(
        [node("Sin", ["x"], ["a"]), middle, node("Exp", ["b"], ["y"])],
        {"x": [8]},
        constants=constants,
        functions=functions,
    )


@pytest.mark.parametrize("kind", ["If", "Loop", "function"])
def test_fault_inside_a_subgraph_is_traced_to_its_node(kind):
    assert twinrun.check(holder(kind, "Tanh"), holder(kind, "Tanh")).verdict == "same"
    assert blamed(twinrun.check(holder(kind, "Tanh"), holder(kind, "Softsign"))) == {"holder"}


def test_optimiser_pass_is_named_with_an_option_that_avoids_it():
    import onnxruntime

    (finding,) = faults(twinrun.check(conv_then_norm(), exact=True))
    assert (finding.stage, finding.optimizer_pass) == ("optimizer", "ConvBNFusion")
    assert [culprit.op for culprit in finding.culprits] == ["Conv", "BatchNormalization"]
    options, unoptimized = onnxruntime.SessionOptions(), onnxruntime.SessionOptions()
    unoptimized.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    exec(finding.remedy)
    sessions = (onnxruntime.InferenceSession(conv_then_norm().SerializeToString(), o) for o in (options, unoptimized))
    np.testing.assert_array_equal(*(session.run(None, {"x": finding.inputs[0]})[0] for session in sessions))


def test_compile_names_the_backend_that_brings_a_fault_in():
    @torch._dynamo.register_backend
    def careless(module, _inputs):
        for step in module.graph.nodes:
            step.target = torch.sigmoid if step.target is torch.tanh else step.target
        module.recompile()
        return module

    report = twinrun.check(Apply(lambda x: torch.tanh(x)), "compile:careless", torch.randn(8))
    assert (report.findings[0].stage, report.findings[0].optimizer_pass) == ("optimizer", "careless")
    assert "tanh" in blamed_ops(report)


class TestHalfPrecision:
    def test_rounding_is_the_same_and_layers_are_ranked(self):
        (target,) = twinrun.assert_same(mlp(), half(mlp())).targets
        assert target.precision == "float16"
        assert 50 < target.agreement[0].signal_to_noise < 80
        assert target.layers[0].signal_to_noise <= target.layers[-1].signal_to_noise

    def test_real_fault_is_still_the_one_blamed(self):
        assert blamed(twinrun.check(mlp(), half(with_weight(mlp(), "w2", scaled(1.1))))) == {"gemm2"}

    def test_overflow_is_traced_to_where_it_starts(self):
        nodes = [
            node("Abs", ["x"], ["a"]),
            node("Mul", ["a", "a"], ["s"], "square"),
            node("Relu", ["s"], ["r"]),
            node("Neg", ["r"], ["y"]),
        ]
        model = graph(nodes, {"x": [64]})
        report = twinrun.check(model, half(model, keep_io_types=False), randn(64) * 300)
        assert blamed(report) == {"square"}
        assert "overflows" in report.findings[0].why

        # Between casts, ONNX Runtime's CPU kernels stay in float32. A device that computes in float16 would not.
        (hidden,) = twinrun.check(model, half(model), randn(64) * 300).findings
        assert (hidden.severity, hidden.culprits[0].node) == ("fault", "square")

    def test_bfloat16_module_is_judged_at_its_precision(self):
        model, args = ConvNet(), image()
        narrow = ConvNet()
        narrow.load_state_dict(model.state_dict())
        assert twinrun.assert_same(model, narrow.bfloat16(), args).targets[0].precision == "bfloat16"
        assert twinrun.check(model, narrow, args, precision="float32").verdict == "differs"


class TestReproducer:
    def test_one_convolution_is_small_private_and_fails_until_it_is_fixed(self):
        sound = exported(ConvNet(), image())
        conv = convolutions(sound)[1]
        faulty = with_weight(sound, conv.input[1], scaled(1.001))
        (finding,) = faults(twinrun.check(sound, faulty, reproducer="out"))
        assert "none of your weights or data" in finding.reproducer_note
        assert sum(file.stat().st_size for file in Path("out").iterdir()) < 10_000
        small = onnx.load("out/model.onnx")
        assert [each.op_type for each in small.graph.node] == ["Conv"]
        ours = {value for tensor in faulty.graph.initializer for value in numpy_helper.to_array(tensor).flat}
        assert not ours & {value for tensor in small.graph.initializer for value in numpy_helper.to_array(tensor).flat}
        assert "onnxruntime" in Path("out/report.md").read_text()
        assert reproduce("out").returncode == 1
        onnx.save(with_weight(small, conv.input[1], scaled(1 / 1.001)), "out/model.onnx")
        assert reproduce("out").returncode == 0

    def test_says_when_weights_remain(self):
        faulty = with_weight(mlp(), "w1", lambda weight: weight[::-1])
        assert "part of your weights" in faults(twinrun.check(mlp(), faulty, reproducer="out"))[0].reproducer_note

    def test_leaves_the_users_files_alone(self):
        Path("out").mkdir()
        Path("out/model.onnx").write_text("mine")
        (finding,) = faults(twinrun.check(unary("Tanh"), unary("Erf"), reproducer="out"))
        assert Path("out/model.onnx").read_text() == "mine"
        assert "FAULT" in reproduce(finding.reproducer).stderr

    def test_of_an_exporter_fault(self):
        model = Apply(lambda x, i: torch.zeros(8).index_add(0, i, x.exp()).sin())
        (finding,) = faults(
            twinrun.check(model, "onnx-legacy", (torch.randn(4), torch.tensor([0, 2, 5, 7])), reproducer="out")
        )
        assert reproduce(finding.reproducer).returncode == 1


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: torch.nn.functional.max_pool2d(x, 3), [(1, 2, 6, 6)]),
        (lambda x, at: torch.nn.functional.grid_sample(x, at, padding_mode="border"), [(1, 2, 5, 5), (1, 4, 4, 2)]),
    ],
    ids=["a default stride", "a numbered choice"],
)
def test_setting_that_is_only_written_otherwise_is_not_blamed(function, shapes):
    report = twinrun.check(Apply(function), "onnx-legacy", tuple(torch.randn(shape) for shape in shapes))
    assert report.findings
    assert not any("the reference's is" in finding.why for finding in report.findings)


def test_tensor_that_the_example_gives_twice_is_named_as_the_cause():
    x = torch.randn(4)
    (finding,) = faults(twinrun.check(Apply(lambda a, b, c: a * b - c), "export", (x, torch.randn(4), x)))
    assert 'among "input_0", "input_2"' in finding.why
    branching = Apply(lambda a, b: a + b if b.max() < 30 else a - b)
    report = twinrun.check(branching, "trace", (x, x.clone()))
    assert all("another path" in finding.why for finding in faults(report))
    assert report.verdict == "differs"
