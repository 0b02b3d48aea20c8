import numpy as np
import openvino
import pytest
import torch
from torch import nn

import twinrun
from support import blamed, faults, graph, mlp, node, reproduce, run, saved, scaled, with_weight
from torch_support import Apply, ConvNet, encoder, image


def as_ir(model, path, compress=False):
    openvino.save_model(openvino.Core().read_model(model.SerializeToString()), path, compress_to_fp16=compress)
    return path


def test_from_onnx():
    assert "openvino 20" in run("check", saved(mlp(), "a.onnx"), "--as", "openvino", status=0).stdout


def test_from_pytorch():
    twinrun.assert_same(ConvNet(), "openvino", image(), dynamic=({0: "batch"},))
    twinrun.assert_same(encoder(), "openvino", torch.randn(2, 12, 32))


@pytest.mark.sanitize
def test_its_own_format_on_either_side():
    run("check", saved(mlp(), "a.onnx"), as_ir(mlp(), "a.xml"), status=0)
    run("check", "a.xml", "a.onnx", status=0)


def test_planted_fault_is_located_and_reproduced():
    faulty = as_ir(with_weight(mlp(), "w2", scaled(1.001)), "b.xml")
    for reference in (mlp(), as_ir(mlp(), "a.xml")):
        report = twinrun.check(reference, faulty, reproducer="out")
        assert {name.partition("/")[0] for name in blamed(report) if "gemm" in name} == {"gemm2"}
        assert reproduce(report.findings[0].reproducer).returncode == 1


def test_compressed_weights_are_judged_at_float16():
    assert twinrun.assert_same(mlp(), as_ir(mlp(), "a.xml", compress=True)).targets[0].precision == "float16"


def test_baked_logic_is_blamed_on_the_capture():
    model = nn.Sequential(nn.Linear(4, 4), Apply(lambda x: x * float(x.max()))).eval()
    assert faults(twinrun.check(model, "openvino", torch.randn(2, 4)))[0].stage == "capture"


def test_real_fault_int64_is_computed_in_32_bits():
    nodes = [node("Abs", ["x"], ["a"], "abs"), node("Add", ["a", "one"], ["y"], "add")]
    model = graph(nodes, {"x": ("int64", [4])}, constants={"one": np.array(1)})
    found = faults(twinrun.check(model, "openvino", np.array([1, 2, 3, 2**40])))
    assert [(finding.stage, [culprit.node for culprit in finding.culprits]) for finding in found] == [
        ("runtime", ["abs"]),
        ("runtime", ["add"]),
    ]


def test_missing_device_is_not_run():
    assert (
        "no device NPU" in run("check", saved(mlp(), "a.onnx"), "--as", "openvino", "--device", "npu", status=3).stdout
    )


def test_scalars_go_in_and_come_out():
    model = Apply(lambda x, factor: (x.sum() * factor, x.argmax(), x.amax() > 0))
    twinrun.assert_same(model, "openvino", (torch.randn(3, 4), torch.tensor(2.0)))


class Total(nn.Module):
    def __init__(self, decay):
        super().__init__()
        self.decay = decay
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total = self.total * self.decay + x
        return self.total


def test_stateful_model_starts_each_trial_anew():
    ops = openvino.opset13
    x = ops.parameter([4], np.float32, name="x")
    info = openvino.op.util.VariableInfo()
    info.data_shape, info.data_type, info.variable_id = openvino.PartialShape([4]), openvino.Type.f32, "total"
    variable = openvino.op.util.Variable(info)
    total = ops.add(ops.read_value(ops.constant(np.zeros(4, np.float32)), variable), x)
    model = openvino.Model([ops.result(total)], [ops.assign(total, variable)], [x])
    openvino.save_model(model, "total.xml", compress_to_fp16=False)
    twinrun.assert_same(Total(1).eval(), "total.xml", torch.randn(4))
    assert faults(twinrun.check(Total(0.9).eval(), "total.xml", torch.randn(4)))[0].kind == "state"
