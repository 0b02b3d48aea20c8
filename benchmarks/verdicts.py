"""Measures the verdict itself, on seeded random graphs: false alarms, and faults found and located."""

import io
import os
import random
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import nn

import twinrun

Tensor = torch.Tensor

# Each keeps the shape (batch, channels, length), so that any can follow any.
LAYERS: list[Callable[[int, int], Any]] = [
    lambda c, n: nn.Conv1d(c, c, 3, padding=1),
    lambda c, n: nn.Conv1d(c, c, 1, bias=False),
    lambda c, n: nn.Conv1d(c, c, 3, padding=2, dilation=2, groups=c),
    lambda c, n: nn.ConvTranspose1d(c, c, 3, padding=1),
    lambda c, n: nn.Linear(n, n),
    lambda c, n: nn.BatchNorm1d(c),
    lambda c, n: nn.LayerNorm(n),
    lambda c, n: nn.GroupNorm(2, c),
    lambda c, n: nn.MaxPool1d(3, 1, 1),
    lambda c, n: nn.AvgPool1d(3, 1, 1),
    lambda c, n: nn.PReLU(c),
]
UNARY: list[Callable[[Tensor], Tensor]] = [
    *(F.relu, F.relu6, F.gelu, F.silu, F.elu, F.leaky_relu, F.hardswish, F.hardsigmoid, F.softplus, F.softsign),
    *(torch.tanh, torch.sigmoid, torch.erf, torch.sin, torch.abs, torch.neg, torch.square),
    lambda x: x.softmax(-1),
    lambda x: x.log_softmax(1),
    lambda x: x * 1.7 + 0.3,
    lambda x: x.clamp(-0.5, 2),
    lambda x: (x.abs() + 0.5).log(),
    lambda x: (x * x + 1).rsqrt(),
    lambda x: x - x.mean(-1, keepdim=True),
    lambda x: x - x.amax(1, keepdim=True),
    lambda x: x.cumsum(-1),
    lambda x: x.flip(-1),
    lambda x: torch.cat([x[..., 2:], x[..., :2]], -1),
    lambda x: F.normalize(x, dim=1),
]
BINARY: list[Callable[[Tensor, Tensor], Tensor]] = [
    *(torch.add, torch.sub, torch.mul, torch.maximum),
    lambda x, y: x / (y.abs() + 1),
    lambda x, y: x * y.sigmoid(),
    lambda x, y: torch.where(y > 0.1, x, y),
    lambda x, y: (x @ y.transpose(1, 2) / 4).softmax(-1) @ y,
]
SWAPS = {
    "Relu": "Softplus",
    "Tanh": "Softsign",
    "Sigmoid": "HardSigmoid",
    "Add": "Sub",
    "Sub": "Add",
    "Mul": "Add",
    "Max": "Min",
    "Sin": "Tanh",
    "Erf": "Tanh",
    "Abs": "Relu",
    "ReduceMax": "ReduceMean",
    "Elu": "Selu",
}
SETTINGS = {
    "LeakyRelu": ("alpha", 0.02),
    "Gelu": ("approximate", "tanh"),
    "LayerNormalization": ("epsilon", 1e-3),
    "BatchNormalization": ("epsilon", 1e-3),
    "Softmax": ("axis", 1),
    "LogSoftmax": ("axis", -1),
    "CumSum": ("exclusive", 1),
    "AveragePool": ("count_include_pad", 0),
    "MaxPool": ("pads", [2, 0]),
}


class RandomGraph(nn.Module):
    def __init__(self, seed: int) -> None:
        super().__init__()
        choices = random.Random(seed)
        torch.manual_seed(seed)
        channels, length = choices.choice([4, 6, 16]), choices.choice([8, 13, 32])
        self.example = torch.randn(choices.choice([1, 3]), channels, length)
        self.layers = nn.ModuleList()
        self.steps: list[tuple[Any, list[int]]] = []
        for k in range(choices.randint(3, 12)):
            kind = choices.random()
            if kind < 0.35:
                self.layers.append(choices.choice(LAYERS)(channels, length))
                self.steps.append((len(self.layers) - 1, [k]))
            elif kind < 0.75 or k == 0:
                self.steps.append((choices.choice(UNARY), [k]))
            else:
                self.steps.append((choices.choice(BINARY), [k, choices.randrange(k)]))
        for name, tensor in self.state_dict().items():
            if tensor.dim() == 1:
                tensor.uniform_(*((0.5, 1.5) if name.endswith(("weight", "var")) else (-0.5, 0.5)))
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        values = [x]
        for step, sources in self.steps:
            values.append((self.layers[step] if isinstance(step, int) else step)(*(values[k] for k in sources)))
        return values[-1]


def exported(model: RandomGraph) -> onnx.ModelProto:
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (model.example,), file, dynamo=False, input_names=["x"], opset_version=20)
    return onnx.load_from_string(file.getvalue())


def damage(model: onnx.ModelProto, node: onnx.NodeProto, choices: random.Random) -> bool:
    uses = Counter(name for each in model.graph.node for name in each.input)
    weights = [
        t
        for t in model.graph.initializer
        if t.name in node.input and uses[t.name] == 1 and t.data_type == onnx.TensorProto.FLOAT
    ]
    if node.op_type in SETTINGS:
        name, value = SETTINGS[node.op_type]
        kept = [attribute for attribute in node.attribute if attribute.name != name]
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute(name, value)])
    elif weights:
        weight = choices.choice(weights)
        values = numpy_helper.to_array(weight).copy()
        values.flat[slice(None) if choices.random() < 0.5 else choices.randrange(values.size)] *= choices.choice(
            [1.001, 1.02, -1]
        )
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    elif node.op_type in SWAPS:
        node.op_type = SWAPS[node.op_type]
    else:
        return False
    return True


def planted(model: RandomGraph, seed: int) -> tuple[onnx.ModelProto, str] | None:
    """A copy with one fault, and the faulty node.

    The fault moves the example's output by over 1e-4 of its size, and 100 times as far as the sound export is off.
    """
    choices, sound = random.Random(seed), exported(model).SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4

    def output(content: bytes) -> Any:
        return onnxruntime.InferenceSession(content, options).run(None, {"x": model.example.numpy()})[0]

    wanted = output(sound)
    visible = max(1e-4 * np.abs(wanted).max(), 100 * np.abs(wanted - model(model.example).detach().numpy()).max())
    count = len(onnx.load_from_string(sound).graph.node)
    for number in choices.sample(range(count), count):
        faulty = onnx.load_from_string(sound)
        if (
            damage(faulty, faulty.graph.node[number], choices)
            and not np.abs(output(faulty.SerializeToString()) - wanted).max() <= visible
        ):
            return faulty, faulty.graph.node[number].name
    return None


def correct_case(seed: int) -> tuple[str, str]:
    model = RandomGraph(seed)
    report = twinrun.check(model, exported(model), model.example, seed=seed)
    return report.verdict, str(report)


def faulty_case(seed: int) -> tuple[str, str]:
    """One of "located", "among" (in one finding with other nodes), "found" and "missed"."""
    while not (fault := planted(model := RandomGraph(seed), seed)):
        seed += 1_000_000
    report = twinrun.check(model, fault[0], model.example, seed=seed)
    found = [finding for finding in report.findings if finding.severity == "fault"]
    nodes = {culprit.node for finding in found for culprit in finding.culprits}
    outcome = "located" if nodes == {fault[1]} else "among" if fault[1] in nodes and len(found) == 1 else "found"
    return outcome if found else "missed", f"planted in {fault[1]}\n{report}"


def run() -> None:
    count, first = int(os.environ.get("GRAPHS", "1000")), int(os.environ.get("FIRST_SEED", "0"))
    os.environ["TWINRUN_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for case, seeds, good in (
            (correct_case, range(first, first + count), "same"),
            (faulty_case, range(first + count, first + 2 * count), "located"),
        ):
            outcomes: Counter[str] = Counter()
            for seed, (outcome, words) in zip(seeds, pool.map(case, seeds), strict=True):
                outcomes[outcome] += 1
                if outcome != good:
                    print(f"seed {seed}, {outcome}: {words}\n", flush=True)
            print(f"{case.__name__}: {dict(outcomes)}", flush=True)
