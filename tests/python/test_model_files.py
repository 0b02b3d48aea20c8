"""Model files and directories in the forms in which users have them."""

import importlib.util
import json
import os
import struct
import venv
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file

import twinrun
from support import blamed, graph, mlp, node, randn, refusal, report, run, saved, scaled, unary, with_weight, write


def save_in_hub_cache(model, revision):
    os.makedirs("blobs", exist_ok=True)
    os.makedirs(f"snapshots/{revision}")
    onnx.save(model, "blobs/model.onnx", save_as_external_data=True, location="data", size_threshold=0)
    for name in ("model.onnx", "data"):
        os.rename(f"blobs/{name}", f"blobs/{revision}-{name[0]}")
        os.symlink(f"../../blobs/{revision}-{name[0]}", f"snapshots/{revision}/{name}")
    return f"snapshots/{revision}/model.onnx"


def test_model_in_a_hub_cache_is_checked_and_located():
    paths = save_in_hub_cache(mlp(), "old"), save_in_hub_cache(with_weight(mlp(), "w1", scaled(1.01)), "new")
    assert blamed(twinrun.check(*paths)) == {"gemm1"}


def test_int4_weights_in_a_hub_cache_do_not_stop_locating():
    def make_model(op):
        nodes = [
            node("DequantizeLinear", ["q", "scale"], ["w"]),
            node("Mul", ["x", "w"], ["t"]),
            node(op, ["t"], ["y"], "last"),
        ]
        constants = {"q": np.arange(-4, 4).astype(ml_dtypes.int4), "scale": np.float32(0.25)}
        return graph(nodes, {"x": [8]}, constants=constants, opset=21)

    paths = save_in_hub_cache(make_model("Tanh"), "old"), save_in_hub_cache(make_model("Cos"), "new")
    assert blamed(twinrun.check(*paths, precision="float32")) == {"last"}


@pytest.mark.sanitize
def test_link_in_a_hub_cache_cannot_reach_an_unrelated_file():
    path = save_in_hub_cache(mlp(), "main")
    os.rename("blobs/main-d", "private")
    os.symlink("../private", "blobs/main-d")
    assert "outside its directory" in refusal("check", path)


def test_external_data_entry_counts_only_where_the_location_is_external():
    model = mlp()
    model.graph.initializer[0].external_data.add(key="location", value="gone.bin")
    Path("a.onnx").write_bytes(model.SerializeToString())
    run("check", "a.onnx", status=0)


@pytest.mark.parametrize(
    "attribute", [{"value_int": 50256}, {"value_ints": [50256]}, {"value_float": 77.25}, {"value_floats": [77.25]}]
)
def test_constant_in_any_attribute_steers_the_trials(attribute):
    inputs = {"x": ("int64" if "int" in str(attribute) else "float32", [2, 8])}
    nodes = [node("Constant", [], ["k"], **attribute), node("Equal", ["x", "k"], ["e"])]
    reference = graph([*nodes, node("Neg", ["x"], ["n"]), node("Where", ["e", "n", "x"], ["y"])], inputs)
    assert twinrun.check(reference, graph([node("Identity", ["x"], ["y"])], inputs)).verdict == "differs"


def test_optional_input_and_empty_optional_output():
    element = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [2])
    nodes = [node("OptionalGetElement", ["x"], ["y"]), node("Optional", [], ["nothing"], type=element)]
    model = graph(nodes, {"x": [2]}, ["y", "nothing"])
    model.graph.input[0].type.CopyFrom(onnx.helper.make_optional_type_proto(element))
    twinrun.assert_same(model)


def test_element_types_that_onnxruntime_numbers_differently():
    def cast_to(code):
        model = graph([node("Cast", ["x"], ["y"], to=code)], {"x": [64]}, opset=25)
        model.ir_version = 13
        return saved(model, "a.onnx")

    run("check", cast_to(onnx.TensorProto.FLOAT8E8M0), status=0)
    assert "cannot be compared" in run("check", cast_to(onnx.TensorProto.UINT2), status=3).stdout


def test_openvino_axis_with_bounds_and_virtual_devices():
    import openvino

    model = openvino.Core().read_model(saved(unary("Tanh", ["n", 4]), "a.onnx"))
    model.reshape({"x": openvino.PartialShape([openvino.Dimension(1, 4), 4])})
    openvino.save_model(model, "b.xml", compress_to_fp16=False)
    for device in ("CPU", "AUTO", "HETERO:CPU"):
        run("check", "a.onnx", "b.xml", "--device", device, status=0)
    assert "no device FPGA" in run("check", "a.onnx", "b.xml", "--device", "HETERO:FPGA,CPU", status=3).stdout
    assert "float32[1..4, 4]" in refusal("check", "a.onnx", "b.xml", "--shape", "x=5x4")


def create_layered_environment():
    """A virtual environment that gets this one's packages through a .pth file."""
    venv.create("layered", symlinks=True)
    (packages,) = Path("layered/lib").glob("*/site-packages")
    write(packages / "base.pth", str(Path(importlib.util.find_spec("onnxruntime").origin).parents[1]))
    return packages


def test_runtime_is_found_through_a_pth_file():
    create_layered_environment()
    run("check", saved(mlp(), "a.onnx"), "--candidate-python", "layered/bin/python", status=0)


def test_runtimes_does_not_list_a_target_whose_package_is_broken():
    packages = create_layered_environment()
    for name in ("torch", "paddle"):
        write(packages / f"{name}/__init__.py", "raise OSError('a library is missing')")
    listed = {
        entry["target"]: entry
        for entry in json.loads(run("runtimes", "--json", "--python", "layered/bin/python").stdout)
    }
    assert "a library is missing" in listed["trace"]["why_not"]
    assert listed["onnxruntime"]["available"]


class TestDirectoryDiff:
    @pytest.fixture(autouse=True)
    def _weights(self):
        for directory in "ab":
            os.mkdir(directory)
            save_file({"w": randn(4)}, f"{directory}/model.safetensors")

    def test_side_files_are_listed(self):
        for directory in "ab":
            write(f"{directory}/config.json", '{"limit": Infinity}')
            torch.save(Path(directory), f"{directory}/training_args.bin")
        listed = {each["what"]: each["why"] for each in report("diff", "a", "b", status=0)["not_run"]}
        assert "identical" in listed["config.json"]
        assert "differ" in listed["training_args.bin"]

    @pytest.mark.parametrize("name", ["model.onnx", "weights"])
    @pytest.mark.sanitize
    def test_model_file_must_be_identical(self, name):
        Path("a", name).write_bytes(mlp().SerializeToString())
        assert "on one side only" in run("diff", "a", "b", status=3).stdout
        Path("b", name).write_bytes(with_weight(mlp(), "w1", scaled(2)).SerializeToString())
        assert "twinrun check" in run("diff", "a", "b", status=3).stdout
        Path("b", name).write_bytes(mlp().SerializeToString())
        run("diff", "a", "b", status=0)

    @pytest.mark.sanitize
    def test_tensors_of_other_types_are_compared_by_their_bytes(self):
        header = json.dumps({"q": {"dtype": "F4", "shape": [8], "data_offsets": [0, 4]}}).encode()
        for directory in "ab":
            np.savez(f"{directory}/labels.npz", labels=np.array(["cat", "dog"]))
            Path(directory, "q.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"1111")
        run("diff", "a", "b", status=0)
        np.savez("b/labels.npz", labels=np.array(["cat", "cow"]))
        Path("b/q.safetensors").write_bytes(struct.pack("<Q", len(header)) + header + b"1112")
        (finding,) = report("diff", "a", "b", status=1)["findings"]
        assert [output["name"] for output in finding["outputs"]] == ["labels", "q"]
