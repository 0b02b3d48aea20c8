"""How the time grows with a graph's nodes and a tensor's elements."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

import twinrun

from .timing import cost, duration, seconds


def save_chain(path: str, length: int, wrong: int | None = None) -> None:
    nodes = [
        helper.make_node(
            "Mul" if k % 2 else "Add",
            [f"v{k}", "factor" if k % 2 else "other" if k == wrong else "step"],
            [f"v{k + 1}"],
        )
        for k in range(length)
    ]
    values = {"factor": -1.00001, "step": 0.25, "other": 0.75}
    constants = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in values.items()]
    ports = [[helper.make_tensor_value_info(f"v{k}", onnx.TensorProto.FLOAT, [4, 8])] for k in (0, length)]
    graph = helper.make_graph(nodes, "chain", *ports, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


def locating(nodes: int) -> float:
    save_chain("a.onnx", nodes)
    save_chain("b.onnx", nodes, nodes // 4 * 2)
    return cost("twinrun check a.onnx b.onnx", 1, runs=1).wall


def comparing(elements: int) -> float:
    expected = np.ones(elements, np.float32)
    actual = expected.copy()
    return seconds(lambda: twinrun.assert_close(actual, expected))


def run() -> None:
    print("| job | small | ten times that | ratio |\n|---|---|---|---|")
    for job, measure, size in (
        ("locating, 1,000 nodes", locating, 1000),
        ("locating, 5,000 nodes", locating, 5000),
        ("comparing, 50 million elements", comparing, 50_000_000),
    ):
        small, large = measure(size), measure(10 * size)
        print(f"| {job} | {duration(small)} | {duration(large)} | {large / small:.1f}x |", flush=True)
