import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from onnxruntime.transformers.float16 import convert_float_to_float16
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import twinrun
from support import ROOT, graph, mlp, node, randn, refusal, report, run, saved, scaled, with_weight
from torch_support import Apply, ConvNet, exported, image


def test_same_verdict_with_no_python():
    model, args = ConvNet(), image()
    sound = exported(model, args)
    weight = next(each for each in sound.graph.node if each.op_type == "Conv").input[1]
    trials = twinrun.record(model, "net.safetensors", args)
    library = twinrun.check(mlp()).reference.location
    bare = {"PATH": str(Path(twinrun.__file__).with_name("bin")), "TWINRUN_ONNXRUNTIME": library}
    assert (
        report("check", "net.safetensors", saved(sound, "a.onnx"), env=bare, status=0)["targets"][0]["trials"] == trials
    )
    run("check", "net.safetensors", saved(with_weight(sound, weight, scaled(1.001)), "b.onnx"), env=bare, status=1)


def test_allowance_covers_a_long_sum_and_no_more():
    x = torch.rand(2, 200_000)
    twinrun.record(Apply(lambda x: x.sum(-1)), "sum.safetensors", x)
    assert twinrun.check("sum.safetensors", exported(Apply(lambda x: x.sum(-1)), (x,))).verdict == "same"
    assert twinrun.check("sum.safetensors", exported(Apply(lambda x: x.sum(-1) * 1.001), (x,))).verdict == "differs"


def test_trees_complex_numbers_and_changed_inputs_survive():
    def function(x):
        x += 1
        return {"z": (x * 1j).astype(np.complex128), 3: [float(x[0]), None, "word", 7]}

    twinrun.record(function, "tree.safetensors", randn(4))
    assert twinrun.check("tree.safetensors", function).verdict == "same"
    assert twinrun.check("tree.safetensors", lambda x: function(x.copy())).findings[0].kind == "mutation"


@pytest.mark.sanitize
def test_half_precision_needs_its_own_allowances():
    narrow = saved(convert_float_to_float16(mlp(), keep_io_types=True), "half.onnx")
    run("record", saved(mlp(), "a.onnx"), "-o", "a.safetensors", status=0)
    assert "--precision float16" in run("check", "a.safetensors", narrow, status=3).stdout
    run("record", "a.onnx", "-o", "a.safetensors", "--precision", "float16", status=0)
    run("check", "a.safetensors", narrow, status=0)
    run("check", "a.safetensors", "a.onnx", status=0)


@pytest.mark.parametrize("extension", ["npy", "raw"])
@pytest.mark.sanitize
def test_round_trip_through_a_device(extension):
    run("record", saved(mlp(), "a.onnx"), "-o", "a.safetensors", "--write-inputs", "device", status=0)
    assert "holds no outputs" in refusal("check", "a.safetensors", "device")

    def run_device(model):
        session = onnxruntime.InferenceSession(model.SerializeToString())
        for directory in Path("device").iterdir():
            x = np.load(directory / "input_0.npy")
            assert x.tobytes() == (directory / "input_0.raw").read_bytes()
            (y,) = session.run(None, {"x": x})
            np.save(directory / "out.npy", y) if extension == "npy" else y.tofile(directory / "out.raw")

    run_device(mlp())
    run("check", "a.safetensors", "device", status=0)
    run_device(with_weight(mlp(), "w3", scaled(1.001)))
    run("check", "a.safetensors", "device", status=1)
    assert "not empty" in refusal("record", "a.safetensors", "--write-inputs", "device")


@pytest.mark.sanitize
def test_only_a_recording_is_ever_replaced():
    save_file({"w": randn(4)}, "weights.safetensors")
    assert "left alone" in refusal("record", saved(mlp(), "a.onnx"), "-o", "weights.safetensors")
    assert list(load_file("weights.safetensors")) == ["w"]
    assert "not a recording" in refusal("check", "weights.safetensors", "a.onnx")
    assert sorted(os.listdir()) == ["a.onnx", "weights.safetensors"]


@pytest.mark.parametrize("version", [1, 2])
def test_file_of_each_format_still_opens_whole(version):
    path = ROOT / f"tests/data/recording-v{version}.safetensors"

    def model(op):
        return graph(
            [node(op, ["x"], ["t"]), node("ReduceSum", ["t", "axis"], ["y"])],
            {"x": ["n", 4]},
            ["y", "t"],
            {"axis": np.array([1])},
        )

    result = twinrun.check(path, model("Tanh"))
    assert (result.verdict, result.targets[0].trials) == ("same", 12)
    assert twinrun.check(path, model("Erf")).verdict == "differs"


def test_later_format_is_refused_by_number():
    twinrun.record(mlp(), "a.safetensors", trials=1)
    with safe_open("a.safetensors", "numpy") as file:
        index = json.loads(file.metadata()["twinrun"])
    assert index["format"] == 2
    save_file(load_file("a.safetensors"), "b.safetensors", {"twinrun": json.dumps(index | {"format": 3})})
    assert "format 3" in refusal("check", "b.safetensors", saved(mlp(), "a.onnx"))
