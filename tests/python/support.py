"""What the tests share: running the command, and building and damaging small ONNX models."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = Path(os.environ["TWINRUN_ENV"])
MINDSPORE_PYTHON = ENVIRONMENTS / "mindspore/bin/python"
OLDEST_PYTHON = ENVIRONMENTS / "oldest/bin/python"
node = helper.make_node


def run(*arguments, status=None, **options):
    result = subprocess.run(
        ["twinrun", *map(str, arguments)], capture_output=True, text=True, errors="replace", **options
    )
    assert status is None or result.returncode == status, (
        f"{result.returncode}\n{result.stdout}\n{result.stderr[-3000:]}"
    )
    return result


def report(*arguments, status=None, **options):
    return json.loads(run(*arguments, "--json", "-", status=status, **options).stdout)


def refusal(*arguments, **options):
    """The message of a command that must end as bad usage."""
    result = run(*arguments, status=2, **options)
    assert result.stdout == ""
    return result.stderr


def reproduce(directory):
    """Runs a reproducer from elsewhere, and without twinrun."""
    return subprocess.run(
        [sys.executable, Path(directory, "reproduce.py").resolve()], capture_output=True, text=True, cwd="/", env={}
    )


def peak_mib(*arguments, status=0):
    """The most memory that the command's own process held."""
    process = subprocess.Popen(["twinrun", *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.002)
    assert process.returncode == status
    return peak / 1024


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(textwrap.dedent(content), encoding="utf-8")
    return str(path)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def faults(result):
    return [finding for finding in result.findings if finding.severity == "fault"]


def blamed(result):
    return {culprit.node for finding in faults(result) for culprit in finding.culprits}


def blamed_ops(result):
    return " ".join(culprit.op.lower() for finding in faults(result) for culprit in finding.culprits)


def graph(nodes, inputs, outputs=("y",), constants=None, opset=20, functions=()):
    """A model. `inputs` maps each name to a shape of float32, or to (dtype, shape)."""

    def port(name, form):
        dtype, shape = form if isinstance(form, tuple) else ("float32", form)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)

    weights = [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()]
    body = helper.make_graph(
        nodes,
        "test",
        [port(*item) for item in inputs.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        weights,
    )
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(function.domain, 1) for function in functions)]
    return helper.make_model(body, opset_imports=opsets, ir_version=10, functions=functions)


def saved(model, path):
    onnx.save(model, path)
    return str(path)


def randn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def mlp(depth=4, width=32):
    nodes, constants, last = [], {}, "x"
    for k in range(depth):
        constants |= {
            f"w{k}": randn(width, width, seed=k) / np.float32(width**0.5),
            f"b{k}": randn(width, seed=100 + k),
        }
        nodes += [
            node("Gemm", [last, f"w{k}", f"b{k}"], [f"g{k}"], f"gemm{k}"),
            node("Tanh", [f"g{k}"], [last := f"t{k}" if k + 1 < depth else "y"], f"tanh{k}"),
        ]
    return graph(nodes, {"x": ["batch", width]}, constants=constants)


def pad_then_pool():
    """ONNX Runtime's Pad_Fusion in version 1.24 gets this wrong where a border window holds only negative values."""
    nodes = [
        node("Pad", ["x", "pads"], ["p"], "pad"),
        node("MaxPool", ["p"], ["y"], "pool", kernel_shape=[3, 3], strides=[2, 2]),
    ]
    return graph(nodes, {"x": [1, 1, 5, 5]}, constants={"pads": np.array([0, 0, 1, 1, 0, 0, 1, 1])})


def conv_then_norm():
    """ONNX Runtime's ConvBNFusion rounds differently, which is a fault for an exact check in every version."""
    nodes = [
        node("Conv", ["x", "w"], ["c"], "conv"),
        node("BatchNormalization", ["c", "scale", "bias", "mean", "variance"], ["y"], "norm"),
    ]
    constants = {name: np.exp(randn(4, seed=k)) for k, name in enumerate(["scale", "bias", "mean", "variance"])}
    return graph(nodes, {"x": [1, 1, 25]}, constants=constants | {"w": randn(4, 1, 3)})


def unary(op, shape=(4,)):
    return graph([node(op, ["x"], ["y"], op.lower())], {"x": list(shape)})


def with_weight(model, name, change):
    model = onnx.load_from_string(model.SerializeToString())
    (weight,) = (tensor for tensor in model.graph.initializer if tensor.name == name)
    weight.CopyFrom(numpy_helper.from_array(np.asarray(change(numpy_helper.to_array(weight))), name))
    return model


def with_attribute(model, op, name, value, number=0):
    """A copy in which one node of a kind has another attribute, and that node's name."""
    model = onnx.load_from_string(model.SerializeToString())
    chosen = [each for each in model.graph.node if each.op_type == op][number]
    kept = [attribute for attribute in chosen.attribute if attribute.name != name]
    del chosen.attribute[:]
    chosen.attribute.extend([*kept, helper.make_attribute(name, value)])
    return model, chosen.name


def scaled(factor):
    return lambda weight: weight * weight.dtype.type(factor)
