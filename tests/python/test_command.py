"""The native command: its files, its options, and what it says about bad input."""

import json
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file
from torch.jit._script import script

import twinrun
from support import (
    MINDSPORE_PYTHON,
    conv_then_norm,
    graph,
    mlp,
    node,
    randn,
    refusal,
    report,
    run,
    saved,
    scaled,
    with_weight,
    write,
)
from torch_support import NET_FILE, ConvNet, image


@pytest.mark.sanitize
def test_python_file_against_conversions():
    result = report("check", write("net.py", NET_FILE), "--as", "onnx-legacy,trace", status=0)
    assert [(target["name"], target["verdict"]) for target in result["targets"]] == [
        ("onnx-legacy", "same"),
        ("trace", "same"),
    ]
    assert os.listdir() == ["net.py"]


def test_onnx_files_start_no_python():
    library = report("check", saved(mlp(), "a.onnx"), status=0)["reference"]["location"]
    command = Path(twinrun.__file__).with_name("bin") / "twinrun"
    faulty = saved(with_weight(mlp(), "w1", scaled(1.001)), "b.onnx")
    result = subprocess.run(
        [command, "check", "a.onnx", faulty],
        env={"PATH": "/nowhere", "TWINRUN_ONNXRUNTIME": library},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert 'Gemm "gemm1"' in result.stdout


def test_saved_torch_models():
    model, args = ConvNet(), image()
    torch.export.save(torch.export.export(model, args), "net.pt2")
    script(model).save("net.pt")
    run("check", "net.pt2", "net.pt", status=0)
    model.head.bias.data += 0.01
    script(model).save("other.pt")
    assert "addmm" in json.dumps(
        report("check", "net.pt", "other.pt", "--shape", "x=2x3x16x16", status=1)["findings"][0]["culprits"]
    )


@pytest.mark.sanitize
def test_replay_command_shows_the_finding_whatever_the_file_is_called():
    name = saved(conv_then_norm(), "-it's $(touch x) é.onnx")
    np.save("in put.npy", np.ones((1, 1, 25), np.float32))
    (finding,) = report("check", "./" + name, "--inputs", "in put.npy", "--seed", 5, "--exact", status=1)["findings"]
    again = subprocess.run(finding["replay"] + " --json -", shell=True, capture_output=True, text=True)
    assert json.loads(again.stdout)["findings"][0]["message"] == finding["message"]
    assert shlex.split(finding["replay"])[2] == "./" + name
    assert not Path("x").exists()


def test_command_and_python_agree_on_trials_and_keys():
    path = saved(conv_then_norm(), "a.onnx")
    ours, theirs = twinrun.check(path, seed=9, exact=True).to_dict(), report("check", path, "--seed", 9, "--exact")
    for result in (ours, theirs):
        result["findings"][0].pop("replay")
    assert ours == theirs


@pytest.mark.parametrize("form", ["npz", "npy files", "test data sets", "safetensors", "raw", "checkpoint"])
@pytest.mark.sanitize
def test_inputs_in_each_format(form):
    model = saved(graph([node("Sub", ["a", "b"], ["y"])], {"a": ["n", 2], "b": ["n", 2]}), "sub.onnx")
    other = saved(graph([node("Sub", ["b", "a"], ["y"])], {"a": ["n", 2], "b": ["n", 2]}), "other.onnx")
    tensors = {"b": np.full((3, 2), 1, np.float32), "a": np.full((3, 2), 8, np.float32)}
    files = {
        "npz": ["in.npz"],
        "npy files": ["b.npy", "a.npy"],
        "raw": ["b.bin", "a.bin"],
        "safetensors": ["in.safetensors"],
        "checkpoint": ["in.pt"],
    }
    np.savez("in.npz", **tensors)
    torch.save({name: torch.from_numpy(value) for name, value in tensors.items()}, "in.pt")
    save_file(tensors, "in.safetensors")
    for k, name in enumerate("ab"):
        np.save(name, tensors[name])
        tensors[name].tofile(f"{name}.bin")
        for directory in ("sets/test_data_set_0", "sets/test_data_set_1"):
            os.makedirs(directory, exist_ok=True)
            onnx.save_tensor(onnx.numpy_helper.from_array(tensors[name]), f"{directory}/input_{k}.pb")
            onnx.save_tensor(onnx.numpy_helper.from_array(tensors[name]), f"{directory}/output_0.pb")
    options = [word for file in files.get(form, ["sets"]) for word in ("--inputs", file)]
    worst = report("check", model, other, *options, "--trials", 1, status=1)["findings"][0]["outputs"][0]["worst"][0]
    assert (worst["expected"], worst["actual"]) == (7, -7)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("missing.onnx", "missing.onnx: No such file"),
        ("empty.onnx", "it is empty"),
        ("cut.onnx", "truncated"),
        ("pointer.onnx", "git lfs pull"),
        ("pointer.pt --as trace", "git lfs pull"),
        ("notes.txt", "must end in"),
        ("a.onnx onnxruntime", "--as onnxruntime"),
        ("a.onnx --as tensorrt", "The targets are"),
        ("a.onnx --as trace", "Its targets are: onnxruntime"),
        ("a.onnx --shape z=1x2", "The inputs are: x"),
        ("a.onnx --shape x=1by2", "NAME=1x3x224x224"),
        ("a.onnx --range x=5:1", "low end first"),
        ("a.onnx --rtol -1", "zero or more"),
        ("a.onnx --trials many", "Write it as N"),
        ("a.onnx --precision half", "float16"),
        ("a.onnx --inputs wide.npy", "float32[batch, 32]"),
        ("a.onnx conv.onnx", "float32[1, 1, 25]"),
        ("a.onnx odd.onnx", "cannot load odd.onnx"),
        ("odd.onnx a.onnx", "cannot load odd.onnx"),
        ("a.onnx --candidate-python nowhere/python", "no Python at"),
        ("a.onnx --json a.onnx", "is an input"),
        ("a.onnx --json conv.onnx", "looks like an input"),
        ("a.onnx --gradients", "no gradients"),
        ("raises.py a.onnx", "ZeroDivisionError at raises.py:2"),
        ("bare.py a.onnx", "does not define model()"),
        ("weights.pt a.onnx", "checkpoint from torch.save"),
        ("cut.xml a.onnx", "not whole XML"),
    ],
)
@pytest.mark.sanitize
def test_bad_input_names_its_cause(arguments, words):
    content = Path(saved(mlp(), "a.onnx")).read_bytes()
    saved(conv_then_norm(), "conv.onnx")
    saved(graph([node("Unheard", ["x"], ["y"])], {"x": [2, 32]}), "odd.onnx")
    Path("cut.onnx").write_bytes(content[: len(content) // 2])
    np.save("wide.npy", randn(2, 33))
    torch.save({}, "weights.pt")
    for name, text in {
        "empty.onnx": "",
        "notes.txt": "x",
        "raises.py": "def model():\n    1 / 0",
        "bare.py": "x = 1",
        "cut.xml": "<net><layers>",
    }.items():
        write(name, text)
    for pointer in ("pointer.onnx", "pointer.pt"):
        write(pointer, "version https://git-lfs.github.com/spec/v1\n")
    assert words in refusal("check", *arguments.split())
    assert Path("a.onnx").read_bytes() == content


@pytest.mark.sanitize
def test_external_data_may_not_leave_the_directory():
    os.mkdir("inner")
    onnx.save(mlp(), "inner/a.onnx", save_as_external_data=True, location="data", size_threshold=0)
    run("check", "inner/a.onnx", status=0)
    os.rename("inner/data", "data")
    os.symlink("../data", "inner/data")
    assert "outside its directory" in refusal("check", "inner/a.onnx")
    model = onnx.load("inner/a.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../data"
    Path("inner/b.onnx").write_bytes(model.SerializeToString())
    assert '"../data", which is outside' in refusal("check", "inner/b.onnx")


def test_python_file_as_windows_saves_it():
    Path("net.py").write_bytes(b"\xef\xbb\xbf" + Path(write("net.py", NET_FILE)).read_bytes().replace(b"\n", b"\r\n"))
    run("check", "net.py", "--as", "fx", status=0)


def test_missing_runtime_is_never_a_pass():
    result = run("check", saved(mlp(), "a.onnx"), env=os.environ | {"TWINRUN_ONNXRUNTIME": "/nowhere.so"}, status=3)
    assert "pip install onnxruntime" in result.stdout
    assert (
        "pip install torch"
        in run(
            "check", write("net.py", NET_FILE), "--as", "trace", "--reference-python", MINDSPORE_PYTHON, status=3
        ).stdout
    )


def test_candidate_environment_is_never_ignored():
    result = twinrun.check(ConvNet(), "onnx-legacy", image(), candidate_python=MINDSPORE_PYTHON)
    assert "pip install onnxruntime" in result.not_run[0].why
    with pytest.raises(twinrun.UsageError, match="cannot move"):
        twinrun.check(ConvNet(), "trace", image(), candidate_python=MINDSPORE_PYTHON)


def test_runtimes_gives_a_version_or_a_way_to_get_it():
    listed = {entry["target"]: entry for entry in json.loads(run("runtimes", "--json", status=0).stdout)}
    assert torch.__version__.partition("+")[0] in listed["trace"]["version"]
    assert listed["static-runtime"]["available"]
    assert "pip install mindspore" in listed["mindspore-graph"]["why_not"]
    assert listed["data-parallel-trace"]["available"] == torch.cuda.is_available()
    assert "mindspore 2." in run("runtimes", "--python", MINDSPORE_PYTHON).stdout


def test_version_and_help():
    assert run("--version", status=0).stdout == f"twinrun {twinrun.__version__}\n"
    for command in ("check", "diff", "record", "suite", "runtimes"):
        assert f"  twinrun {command}" in run(command, "--help", status=0).stdout.partition("Example")[2]


def on_terminal(*arguments, **environment):
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        ["twinrun", *arguments], stdout=theirs, stderr=theirs, env=os.environ | {"NO_COLOR": ""} | environment
    )
    os.close(theirs)
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            shown += terminal.read(4096)
    process.wait()
    return shown


def test_colour_and_progress_only_on_a_terminal():
    path = saved(mlp(), "a.onnx")
    assert b"\x1b[1;32msame" in on_terminal("check", path)
    assert b"trial 2 of" in on_terminal("check", path)
    assert b"\x1b[1;" not in on_terminal("check", path, NO_COLOR="1")
    piped = run("check", path)
    assert "\x1b" not in piped.stdout
    assert piped.stderr == ""


@pytest.mark.sanitize
def test_names_cannot_drive_the_terminal():
    model = graph([node("Relu", ["x"], ["y\x1b[2J\nsame"])], {"x": [4]}, ["y\x1b[2J\nsame"])
    other = graph([node("Abs", ["x"], ["y\x1b[2J\nsame"])], {"x": [4]}, ["y\x1b[2J\nsame"])
    assert "y\\x1b[2J\\x0asame" in run("check", saved(model, "a.onnx"), saved(other, "b.onnx"), status=1).stdout


def test_importing_twinrun_imports_no_framework():
    code = "import sys, twinrun; assert not {'torch', 'numpy', 'onnx', 'paddle'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_misspelt_keyword():
    with pytest.raises(twinrun.UsageError, match='Did you mean "trials"'):
        twinrun.check(mlp(), trails=3)
