"""The main targets, on the oldest torch and ONNX Runtime that are supported."""

import pytest

from support import OLDEST_PYTHON, ROOT, pad_then_pool, report, saved, write
from torch_support import NET_FILE

pytestmark = pytest.mark.slow

OLDEST = ("--reference-python", OLDEST_PYTHON, "--candidate-python", OLDEST_PYTHON)


def test_main_targets():
    targets = "script,trace,freeze,fx,export,compile:aot_eager,onnx,onnx-legacy"
    result = report("check", write("net.py", NET_FILE), "--as", targets, *OLDEST, status=0)
    assert result["reference"]["version"].startswith("2.11")
    assert result["targets"][-1]["version"].startswith("1.24")


def test_fault_of_an_export_is_located():
    (finding,) = report("check", ROOT / "examples/model.py", "--as", "onnx", *OLDEST, status=1)["findings"]
    assert finding["culprits"][0]["op"] == "Relu"


def test_fault_of_the_optimizer_is_named():
    (finding,) = report("check", saved(pad_then_pool(), "a.onnx"), *OLDEST, status=1)["findings"]
    assert finding["optimizer_pass"] == "Pad_Fusion"
