"""Whole commands beside the tools that people use for the same job."""

import logging
import time
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
import torch.onnx.verification
import torchvision
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

import twinrun
from twinrun._host import Host

from .timing import cost, duration, header, mib, row

ALLCLOSE = """
import sys, numpy as np
from safetensors.numpy import load_file
load = np.load if sys.argv[1].endswith("npz") else load_file
a, b = load(sys.argv[1]), load(sys.argv[2])
sys.exit(not all(np.allclose(b[name], a[name], rtol=1.3e-6, atol=1e-5) for name in a))
"""


def one_node(path: str, size: int) -> None:
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, size])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "one", *ports)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


def network(name: str) -> tuple[torch.nn.Module, tuple[torch.Tensor]]:
    torch.manual_seed(0)
    if name != "transformer":
        return torchvision.models.get_model(name).eval(), (torch.randn(1, 3, 224, 224),)
    layers = (torch.nn.TransformerEncoderLayer(384, 6, 1536, activation="gelu", batch_first=True) for _ in range(12))
    return torch.nn.Sequential(*layers).eval(), (torch.randn(1, 128, 384),)


def export_with_fault(name: str) -> None:
    """Writes sound.onnx, and faulty.onnx with one weight two thirds of the way in 1% too large."""
    model = torch.onnx.export(*network(name), dynamo=True, verbose=False).model_proto
    onnx.save(model, "sound.onnx")
    weights = {tensor.name: tensor for tensor in model.graph.initializer}
    products = [node for node in model.graph.node if node.op_type in ("Conv", "MatMul") and node.input[1] in weights]
    weight = weights[products[len(products) * 2 // 3].input[1]]
    weight.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weight) * np.float32(1.01), weight.name))
    onnx.save(model, "faulty.onnx")


def diff() -> None:
    header("peer")
    Path("allclose.py").write_text(ALLCLOSE)
    block = np.random.default_rng(0).standard_normal(1 << 23, dtype=np.float32)
    jobs = {
        "safetensors, 512 MiB": (".safetensors", save_file, {f"t{k}": block for k in range(16)}),
        "safetensors, 5,000 small tensors": (
            ".safetensors",
            save_file,
            {f"t{k}": block[k : k + 1000] for k in range(5000)},
        ),
        "npz, 128 MiB": (".npz", lambda t, path: np.savez(path, **t), {f"t{k}": block for k in range(4)}),
        "compressed npz, 64 MiB": (
            ".npz",
            lambda t, path: np.savez_compressed(path, **t),
            {f"t{k}": block for k in range(2)},
        ),
    }
    for job, (suffix, save, tensors) in jobs.items():
        for name in "ab":
            save(tensors, name + suffix)
        ours = cost(f"twinrun diff a{suffix} b{suffix}", memory=True)
        theirs = cost(f"python allclose.py a{suffix} b{suffix}", is_peer=True, memory=True)
        row(f"{job}, against `numpy.allclose`", ours.wall, theirs.wall)
        if "512" in job:
            row("the same, peak memory", ours.mib, theirs.mib, mib)

    one_node("wide.onnx", 5_800_000)
    for name in "ab":
        cost(f"polygraphy run wide.onnx --onnxrt --save-outputs {name}.json", is_peer=True, runs=1)
    row(
        "two 31 MB Polygraphy files, against Polygraphy",
        cost("twinrun diff a.json b.json").wall,
        cost("polygraphy run --load-outputs a.json b.json", is_peer=True).wall,
    )

    for name in "ab":
        save_file({f"t{k}": block for k in range(160)}, f"{name}.safetensors")
    large = cost("twinrun diff a.safetensors b.safetensors", runs=1, memory=True)
    print(f"\nTwo 5 GiB safetensors files: {large.wall:.2f} s and {mib(large.mib)}.")


def check() -> None:
    header("Polygraphy")
    one_node("one.onnx", 1000)
    row(
        "one node: all trials, against one input",
        cost("twinrun check one.onnx").wall,
        cost("polygraphy run one.onnx --onnxrt", is_peer=True).wall,
    )
    names = [f"one{k}.onnx" for k in range(10)]
    for k, name in enumerate(names):
        one_node(name, 10 << k)
    Path("twinrun.toml").write_text("".join(f'[[model]]\nreference = "{name}"\n' for name in names))
    row(
        "a suite of 10 such files, one at a time",
        cost("twinrun suite").wall,
        cost(" && ".join(f"polygraphy run {name} --onnxrt" for name in names), is_peer=True, runs=3).wall,
    )
    for name in ("resnet18", "transformer"):
        export_with_fault(name)
        count = twinrun.check("sound.onnx", "sound.onnx").targets[0].trials
        run = f"polygraphy run sound.onnx --onnxrt --iterations {count}"
        saving, loading = (
            cost(f"{run} --{verb}-inputs in.json --{verb}-outputs out.json", is_peer=True, runs=3).wall
            for verb in ("save", "load")
        )
        row(
            f"{name}, two files on {count} inputs",
            cost("twinrun check sound.onnx sound.onnx", runs=3).wall,
            saving + loading,
        )
        row("the same, recording one", cost("twinrun record sound.onnx -o r.safetensors", runs=3).wall, saving)
        row("the same, against that recording", cost("twinrun check r.safetensors sound.onnx", runs=3).wall, loading)


def locate() -> None:
    header("Polygraphy")
    golden = "polygraphy run sound.onnx --onnxrt --onnx-outputs mark all --save-inputs in.json --save-outputs gold.json"
    mark_all = (
        f"{golden} && "
        "polygraphy run faulty.onnx --onnxrt --onnx-outputs mark all --load-inputs in.json --load-outputs gold.json"
    )
    reduce = (
        f"{golden} && polygraphy data to-input in.json gold.json -o layers.json && "
        "polygraphy debug reduce faulty.onnx -o small.onnx --mode=bisect --load-inputs layers.json "
        "--check polygraphy run polygraphy_debug.onnx --onnxrt --load-inputs layers.json --load-outputs gold.json"
    )
    for name in ("densenet121", "transformer"):
        export_with_fault(name)
        ours = cost("twinrun check sound.onnx faulty.onnx --reproducer out", 1, runs=3, memory=True)
        marked = cost(mark_all, 1, is_peer=True, runs=3, memory=True)
        row(f"{name}, CPU time against the reduce recipe", ours.cpu, cost(reduce, is_peer=True, runs=1).cpu)
        row(f"{name}, CPU time against marking all outputs", ours.cpu, marked.cpu)
        row(f"{name}, peak memory against that", ours.mib, marked.mib, mib)


def export() -> None:
    header("torch.onnx.verification")
    logging.disable(logging.WARNING)
    model, args = network("resnet18")
    program = torch.onnx.export(model, args, dynamo=True, verbose=False)
    start = time.perf_counter()
    torch.onnx.verification.verify_onnx_program(program, compare_intermediates=True)
    theirs = time.perf_counter() - start
    export_with_fault("resnet18")
    start = time.perf_counter()
    report = twinrun.check(model, "faulty.onnx", args)
    ours = time.perf_counter() - start
    assert report.findings[0].culprits
    row("resnet18, locating a fault in its export", ours, theirs)

    # With both sides in this process, what is not spent answering the engine is the engine's own.
    answer, answering = Host.answer, []

    def timed(*arguments: Any) -> Any:
        start = time.perf_counter()
        reply = answer(*arguments)
        answering.append(time.perf_counter() - start)
        return reply

    with mock.patch.object(Host, "answer", timed):
        start = time.perf_counter()
        twinrun.check(model, "trace", args)
        total = time.perf_counter() - start
    print(f"\nresnet18 against its trace: the engine takes {1 - sum(answering) / total:.1%} of {duration(total)}.")
