"""Writes some recorded operators as the source of a model of their own."""

import io
import itertools
import linecache
import math
import sys
import types
from typing import Any

import numpy
import torch

from ..._core import Tensor
from ..._example import Example
from .recording import Operand, Recording

_SOURCE = """from pathlib import Path

import numpy as np
import torch

DEVICE = {device!r}


def arrays():
    return np.load(Path(__file__).with_name("model.npz"))


class Subgraph(torch.nn.Module):
    def __init__(self, values):
        super().__init__()
        for name in {constants!r}:
            self.register_buffer(name, torch.from_numpy(values[name]).to(DEVICE))

    def forward(self, {inputs}):
{body}
        return {outputs}


def model():
    return Subgraph(arrays()).eval()


def example():
    return tuple(torch.from_numpy(arrays()[name]).to(DEVICE) for name in {names!r})
"""

_numbers = itertools.count()


def _literal(value: Any, operands: list[str]) -> str:
    if isinstance(value, Operand):
        return operands[value.number] + (".clone()" if value.is_written else "")
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(_literal(item, operands) for item in value)}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return f"torch.device({str(value)!r})" if isinstance(value, torch.device) else repr(value)


def write_subgraph(
    recording: Recording,
    nodes: list[int],
    inputs: list[int],
    outputs: list[int],
    constants: list[tuple[int, Tensor]],
    example: list[Tensor],
) -> tuple[torch.nn.Module, Example, dict[str, bytes]]:
    """The module, its example, and the files that define it."""
    given = {
        value_id: torch.from_dlpack(tensor.dlpack()).to(recording.device, copy=True)
        for value_id, tensor in (*constants, *zip(inputs, example, strict=True))
    }
    names = {value_id: f"x{k}" for k, value_id in enumerate(inputs)}
    values = {names[value_id]: given[value_id] for value_id in inputs}
    body = []
    for number in nodes:
        node, action = recording.nodes[number], recording.actions[number]
        for value_id in (value_id for value_id in node["inputs"] if value_id not in names):
            names[value_id] = f"self.c{len(values)}"
            values[f"c{len(values)}"] = given[value_id] if value_id in given else recording.values.kept[value_id]
        operands = [names[value_id] for value_id in node["inputs"]]
        arguments = [_literal(value, operands) for value in action.args]
        arguments += [f"{key}={_literal(value, operands)}" for key, value in action.kwargs.items()]
        names |= {value_id: f"v{len(names) + k}" for k, value_id in enumerate(node["outputs"])}
        operator: Any = action.function
        returns_list = any("List" in str(result.type) for result in operator._schema.returns)
        results = ", ".join(names[value_id] for value_id in node["outputs"]) + ("," if returns_list else "") or "_"
        body.append(f"        {results} = torch.ops.{operator.overloadpacket}({', '.join(arguments)})")

    input_names = [names[value_id] for value_id in inputs]
    source = _SOURCE.format(
        device=str(recording.device),
        constants=[name for name in values if name not in input_names],
        inputs=", ".join(input_names),
        body="\n".join(body),
        outputs=", ".join(names[value_id] for value_id in outputs) + ",",
        names=input_names,
    )
    arrays: dict[str, Any] = {name: tensor.numpy(force=True).copy() for name, tensor in values.items()}
    archive = io.BytesIO()
    numpy.savez(archive, **arrays)

    # TorchScript and Dynamo read a model's source and globals, so both must be findable.
    module = types.ModuleType(f"twinrun_subgraph_{next(_numbers)}")
    module.__file__ = f"<{module.__name__}>"
    sys.modules[module.__name__] = module
    linecache.cache[module.__file__] = len(source), None, source.splitlines(keepends=True), module.__file__
    setting = recording.model.setting
    setting.cleanup.callback(sys.modules.pop, module.__name__)
    exec(compile(source, module.__file__, "exec"), vars(module))
    files = {"model.py": source.encode(), "model.npz": archive.getvalue()}
    return module.Subgraph(arrays).eval(), Example([given[value_id] for value_id in inputs]), files
