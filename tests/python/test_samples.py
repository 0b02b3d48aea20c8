"""Every sample of --inputs is run, or refused with the cause."""

import base64
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest

from support import graph, node, refusal, report, run, saved, write

SMALL, LARGE = np.float32([1, 2, 3, 4]), np.float32([1e9, 2, 3, 4])


def save_models(*inputs):
    """They differ only where the first input is over 1e8."""
    limit = {"limit": np.float32(1e8)}
    shapes = {name: [4] for name in inputs}
    reference = graph([node("Sum", list(inputs), ["y"])], shapes)
    nodes = [node("Min", [inputs[0], "limit"], ["t"]), node("Sum", ["t", *inputs[1:]], ["y"])]
    return saved(reference, "a.onnx"), saved(graph(nodes, shapes, constants=limit), "b.onnx")


def save_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npz"):
            np.savez(name, **content)
        elif name.endswith(".npy"):
            np.save(name, content)
        else:
            write(name, json.dumps({key: encode_for_polygraphy(array) for key, array in content.items()}))


def encode_for_polygraphy(array):
    np.save(file := io.BytesIO(), array)
    return {"array": base64.b64encode(file.getvalue()).decode(), "polygraphy_class": "ndarray"}


@pytest.mark.parametrize(
    ("inputs", "files"),
    [
        ("x", {"in/x.npy": SMALL, "in/x_2.npy": LARGE}),
        ("x", {"in/0/x.npy": SMALL, "in/0/output.npy": SMALL[:1], "in/1/x.npy": LARGE}),
        ("x m", {"in/a.npz": {"x": SMALL, "m": SMALL}, "in/b.npz": {"m": SMALL, "x": LARGE}}),
        ("x m", {"in/a/x.npy": SMALL, "in/a/m.npy": SMALL, "in/b/x.npy": LARGE, "in/b/m.npy": SMALL}),
        ("x m", {"in/0000000000.json": {"x": SMALL, "m": SMALL}, "in/0000000001.json": {"x": LARGE, "m": SMALL}}),
    ],
)
@pytest.mark.sanitize
def test_each_sample_of_a_directory_runs(inputs, files):
    save_files(files)
    result = report("check", *save_models(*inputs.split()), "--inputs", "in", "--trials", 1, status=1)
    assert "sample 2" in result["findings"][0]["when"]


@pytest.mark.parametrize(
    "files",
    [
        {"a.npz": {"x": SMALL}, "b.npz": {"x": LARGE, "m": SMALL}},
        {"a.npz": {"x": SMALL, "m": SMALL, "x_2": LARGE}},
        {"x.npy": SMALL, "m.npy": SMALL, "other.npy": LARGE},
    ],
)
@pytest.mark.sanitize
def test_incomplete_sample_is_refused(files):
    save_files(files)
    options = [word for name in files for word in ("--inputs", name)]
    assert "the model takes [x, m]" in refusal("check", *save_models("x", "m"), *options)


def test_what_is_no_input_is_listed():
    save_files({"in/a.npz": {"x": SMALL, "label": np.array(["cat"])}})
    write("in/notes.txt", "notes")
    os.mkdir("empty")
    reference, _ = save_models("x")
    assert [each["what"] for each in report("check", reference, "--inputs", "in", status=0)["not_run"]] == [
        "notes.txt",
        "label",
    ]
    assert "empty holds no tensor" in refusal("check", reference, "--inputs", "in", "--inputs", "empty")


def test_value_for_an_input_with_a_default_reaches_both_sides():
    def save_model(op, constants):
        model = graph([node(op, ["x", "s"], ["y"])], {"x": [4], "s": []}, constants=constants)
        return saved(model, f"{op}{len(constants)}.onnx")

    default = {"s": np.float32(1)}
    save_files({"in/a.npz": {"x": SMALL}, "in/b.npz": {"x": SMALL, "s": np.float32(3)}})
    run("check", save_model("Mul", default), save_model("Div", default), status=0)
    result = report("check", "Mul1.onnx", "Div1.onnx", "--inputs", "in", "--trials", 1, status=1)
    assert "sample 2" in result["findings"][0]["when"]
    run("check", save_model("Mul", {}), "Mul1.onnx", status=0)
