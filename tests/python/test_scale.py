"""Large graphs, models and tensors. `./dev bench scale` has the times."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest

import twinrun
from support import graph, node, peak_mib, randn, report, run, saved


def chain(length, wrong=None, shape=(4, 8)):
    def operand(k):
        return "factor" if k % 2 else "other" if k == wrong else "step"

    nodes = [node("Mul" if k % 2 else "Add", [f"v{k}", operand(k)], [f"v{k + 1}"], f"n{k}") for k in range(length)]
    constants = {"factor": np.float32(-1.00001), "step": np.float32(0.25), "other": np.float32(0.75)}
    return graph(nodes, {"v0": list(shape)}, [f"v{length}"], constants)


def culprits(*arguments):
    return [
        culprit["node"]
        for finding in report("check", *arguments, status=1)["findings"]
        for culprit in finding["culprits"]
    ]


@pytest.mark.slow
def test_chain_of_fifty_thousand_nodes():
    run("check", saved(chain(50_000), "a.onnx"), "a.onnx", status=0)
    assert culprits("a.onnx", saved(chain(50_000, 31_416), "b.onnx")) == ["n31416"]


@pytest.mark.parametrize("width", [700, pytest.param(5000, marks=pytest.mark.slow)])
def test_parallel_branches(width):
    def wide(wrong):
        nodes = [node("Mul", ["x", f"c{k}"], [f"m{k}"]) for k in range(width)]
        nodes += [node("Erf" if k == wrong else "Tanh", [f"m{k}"], [f"t{k}"], f"n{k}") for k in range(width)]
        constants = {f"c{k}": randn(8, seed=k) for k in range(width)}
        return graph(
            [*nodes, node("Concat", [f"t{k}" for k in range(width)], ["y"], axis=0)], {"x": [2, 8]}, constants=constants
        )

    assert set(culprits(saved(wide(None), "a.onnx"), saved(wide(width - 23), "b.onnx"))) == {f"n{width - 23}"}


def test_locating_does_not_hold_every_value():
    def peak(length):
        files = (
            saved(chain(length, shape=(256, 1024)), "a.onnx"),
            saved(chain(length, length - 20, (256, 1024)), "b.onnx"),
        )
        mib = peak_mib("check", *files, "--json", "out.json", "--trials", 1, status=1)
        assert f'"node": "n{length - 20}"' in Path("out.json").read_text()
        return mib

    assert peak(600) - peak(200) < 50  # The further values come to 400 MiB on each side.


@pytest.mark.slow
def test_model_over_two_gigabytes():
    width, depth = 8192, 9
    weight = randn(width, width) / np.float32(width**0.5)
    with open("weights", "wb") as file:
        for k in range(depth + 1):
            (np.roll(weight, k, 0) if k < depth else np.roll(weight, 5, 0) * np.float32(1.01)).tofile(file)
    assert os.path.getsize("weights") > 2**31

    def model(places):
        result = graph(
            [node("MatMul", [f"v{k}", f"w{k}"], [f"v{k + 1}"], f"n{k}") for k in range(depth)],
            {"v0": [1, width]},
            [f"v{depth}"],
        )
        for k, place in enumerate(places):
            tensor = result.graph.initializer.add(
                name=f"w{k}", data_type=1, dims=weight.shape, data_location=onnx.TensorProto.EXTERNAL
            )
            for key, value in {"location": "weights", "offset": place * weight.nbytes, "length": weight.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
        return result

    run("check", saved(model(range(depth)), "a.onnx"), "--trials", 3, status=0)
    assert culprits("a.onnx", saved(model([*range(5), depth, *range(6, depth)]), "b.onnx")) == ["n5"]


@pytest.mark.slow
def test_tensor_of_over_two_billion_elements():
    size = 2**31 + 1000
    expected, actual = (np.lib.format.open_memmap(name, "w+", np.float16, (size,)) for name in ("a.npy", "b.npy"))
    expected[0] = actual[0] = 1
    actual[size - 7] = 1
    assert twinrun.compare(actual, expected).differences[0].worst[0]["index"] == [size - 7]
    assert report("diff", "a.npy", "b.npy", status=1)["findings"][0]["outputs"][0]["worst"][0]["index"] == [size - 7]
