"""Reads kernel benchmarks' files: a problem with `Model` and its inputs, and a solution with `ModelNew`."""

import io
import types
from pathlib import Path
from typing import Any

import torch

from ..._core import UsageError
from ..._example import Example
from ..._trees import map_tensors
from ..base import Setting


def _copy_weights(weights: dict[str, torch.Tensor], solution: torch.nn.Module) -> None:
    """By name, and the rest in order. A weight that has no counterpart keeps what the same seed gave it."""
    own = solution.state_dict()
    pairs = [(own[name], weights[name]) for name in own if name in weights]
    unpaired = [tensor for name, tensor in own.items() if name not in weights]
    unused = [tensor for name, tensor in weights.items() if name not in own]
    if [tensor.shape for tensor in unpaired] == [tensor.shape for tensor in unused]:
        pairs += zip(unpaired, unused, strict=True)
    for target, source in pairs:
        if target.shape == source.shape:
            target.copy_(source)


def load_problem_or_solution(
    module: types.ModuleType, setting: Setting, problem: Any
) -> tuple[Any, Example | None, Any]:
    """The model, its example, and what a solution needs of a problem. `problem` is that, once one has been loaded."""
    members, file_name = vars(module), Path(module.__file__ or "").name
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if problem is not None:
        content = problem if isinstance(problem, bytes) else problem.tobytes()
        init_inputs, weights = torch.load(io.BytesIO(content), weights_only=False)
        setting.seed(0)
        solution = members["ModelNew" if "ModelNew" in members else "Model"](*init_inputs)
        _copy_weights(weights, solution)
        return solution.to(device), None, problem
    for name in ("Model", "get_inputs"):
        if name not in members:
            raise UsageError(
                f"{file_name} does not define {name}. The problem's file goes first, and then the solution's"
            )
    setting.seed(0)
    init_inputs = list(members.get("get_init_inputs", list)())
    setting.seed(0)
    model = members["Model"](*init_inputs)
    torch.save((init_inputs, model.state_dict()), saved := io.BytesIO())
    setting.seed(1)
    inputs = map_tensors(lambda _path, tensor: tensor.to(device), list(members["get_inputs"]()))
    return model.to(device), Example(inputs, None, members.get("DYNAMIC")), saved.getvalue()
