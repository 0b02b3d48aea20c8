"""MindSpore runs in its own environment, so each test is a command or a script."""

import os
import subprocess

import pytest

from support import MINDSPORE_PYTHON, ROOT, report, run, write

THERE = ("--reference-python", MINDSPORE_PYTHON, "--candidate-python", MINDSPORE_PYTHON)
NET = """
    import mindspore as ms
    import numpy as np
    from mindspore import nn

    class Gate(nn.Cell):
        def construct(self, x):
            return x + (1.0 if ms.ops.isconstant(x) else {when_compiled}) * x * x

    def model():
        return nn.SequentialCell(nn.Dense(8, 8), nn.ReLU(), Gate(), nn.LayerNorm((8,)), nn.Dense(8, 3))

    def example():
        return (ms.Tensor(np.random.randn(4, 8).astype("float32")),)
"""


def test_graph_mode_at_both_levels():
    result = report(
        "check", write("net.py", NET.format(when_compiled=1.0)), "--as", "mindspore-graph", *THERE, status=0
    )
    assert "each trial ran under 2 settings of the runtime" in result["targets"][0]["notes"]
    assert os.listdir() == ["net.py"]


def test_planted_fault_is_traced_to_its_cell():
    path = write("net.py", NET.format(when_compiled=1.1))
    (culprit,) = report("check", path, "--as", "mindspore-graph", *THERE, status=1)["findings"][0]["culprits"]
    assert (culprit["op"], culprit["module"]) == ("Gate", "2")


def test_global_context_stays_as_it_was():
    script = """
        import mindspore as ms, net, twinrun

        keys = "mode", "device_target", "jit_config"
        before = [ms.get_context(key) for key in keys]
        twinrun.assert_same(net.model(), "mindspore-graph", net.example(), trials=3)
        assert before == [ms.get_context(key) for key in keys]
    """
    write("net.py", NET.format(when_compiled=1.0))
    subprocess.run([MINDSPORE_PYTHON, write("script.py", script)], check=True)


@pytest.mark.parametrize("device", ["Ascend", "GPU"])
def test_missing_device_is_not_run(device):
    result = run(
        "check",
        write("net.py", NET.format(when_compiled=1.0)),
        "--as",
        "mindspore-graph",
        "--device",
        device,
        *THERE,
        status=3,
    )
    assert f"cannot use the device {device}" in result.stdout


def test_mixed_run_against_pytorch_catches_three_per_cent():
    reference, port = ROOT / "examples/mixed_reference.py", ROOT / "examples/mixed_mindspore.py"
    run("check", reference, port, "--candidate-python", MINDSPORE_PYTHON, "--range", "indices=2:3", status=0)
    faulty = write("faulty.py", port.read_text().replace("return ops.sinc(", "return 1.03 * ops.sinc("))
    (finding,) = report(
        "check", reference, faulty, "--candidate-python", MINDSPORE_PYTHON, "--range", "indices=2:3", status=1
    )["findings"]
    assert finding["trial"] == 0
    assert finding["culprits"][0]["node"] == "graph"
