"""Reads PyTorch's saved models, and saves converted ones for reproducers."""

import dataclasses
import inspect
import io
import pickle
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.jit import _script, _serialization

from ..._core import UsageError
from ..._example import Example
from ..base import Setting
from . import targets

_RUN = """
DEVICE = {device!r}


def run(inputs):
    tensors = [torch.from_numpy(array).to(DEVICE) for array in inputs]
    torch.manual_seed(SEED)
    with torch.no_grad():
        outputs = torch.utils._pytree.tree_leaves(candidate(*tensors))
    leaves = [leaf.cpu() if isinstance(leaf, torch.Tensor) else leaf for leaf in outputs + tensors]
    return [np.asarray(leaf) for leaf in leaves if leaf is not None and not isinstance(leaf, str)]
"""

_LOAD_TORCHSCRIPT = """import torch
from torch.jit._serialization import load

candidate = load(HERE / "model.pt")
"""

_CONVERT = """import torch

import model
from conversion import convert

torch.manual_seed(0)
reference = model.model()
torch.manual_seed(1)
example = model.example()
example = tuple(example) if isinstance(example, (tuple, list)) else (example,)
candidate = convert({target!r}, reference, example, {names!r}, {axes!r})
if isinstance(candidate, torch.export.ExportedProgram):
    candidate = candidate.module()
"""


_IMPORT = """import sys

import torch

sys.path.insert(0, str(HERE))
import candidate_source

"""

_MAKE_MODEL = """torch.manual_seed(0)
candidate = candidate_source.model()
"""

_MAKE_SOLUTION = """init_inputs, weights = torch.load(HERE / "problem.pt", weights_only=False)
candidate = candidate_source.ModelNew(*init_inputs).to({device!r})
candidate.load_state_dict(weights)
"""


@dataclasses.dataclass
class Recipe:
    """The source of a model, in the form that the command line reads, and how it was converted."""

    files: dict[str, bytes]
    target: str
    names: list[str]
    axes: targets.Axes


def load(path: Path, setting: Setting) -> tuple[Any, Example | None]:
    if not zipfile.is_zipfile(path):
        raise UsageError(f"cannot read {path}: it is truncated, or is neither TorchScript nor from torch.export.save")
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
    if any(name.endswith("/constants.pkl") for name in members):
        with warnings.catch_warnings(action="ignore"):
            return _serialization.load(path, map_location=None if torch.cuda.is_available() else "cpu"), None
    if path.suffix.lower() != ".pt2":
        raise UsageError(
            f"{path} is a checkpoint from torch.save, not TorchScript. Write a .py file whose model() loads it"
        )
    if any("/aotinductor/" in name for name in members):
        from torch._inductor import aoti_load_package

        return _Package(aoti_load_package(str(path))), None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.export.load(path)
    return program, Example(*program.example_inputs) if program.example_inputs else None


def read_checkpoint(path: str) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise UsageError("it holds objects other than tensors, which are never unpickled. Save a state_dict") from None


class _Package(torch.nn.Module):
    def __init__(self, compiled: Any) -> None:
        super().__init__()
        self.forward = lambda *args, **kwargs: compiled(*args, **kwargs)  # A function is shared where a copy is made.
        self.training = False


def _saved(device: str, files: dict[str, bytes], loader: str) -> dict[str, Any]:
    return {"files": files, "loader": loader + _RUN.format(device=device), "python": sys.executable}


def from_recipe(recipe: Recipe, device: str) -> dict[str, Any]:
    files = recipe.files | {"conversion.py": inspect.getsource(targets).encode()}
    return _saved(device, files, _CONVERT.format(target=recipe.target, names=recipe.names, axes=recipe.axes))


def from_source(model: Any, source: Path | None, problem: Any, device: str) -> dict[str, Any] | None:
    """A model that only its own source file can make again: that of a .py candidate, or of a function in a module."""
    files = {}
    if source and problem is not None:
        init_inputs, _ = torch.load(
            io.BytesIO(problem if isinstance(problem, bytes) else problem.tobytes()), weights_only=False
        )
        torch.save((init_inputs, model.state_dict()), file := io.BytesIO())
        files["problem.pt"], maker = file.getvalue(), _MAKE_SOLUTION.format(device=device)
    elif source:
        maker = _MAKE_MODEL
    elif inspect.isfunction(model) and model.__qualname__.isidentifier() and model.__module__ != "__main__":
        source, maker = Path(model.__code__.co_filename), f"candidate = candidate_source.{model.__name__}\n"
    else:
        return None
    return _saved(device, files | {"candidate_source.py": source.read_bytes()}, _IMPORT + maker)


def from_object(model: Any, device: str) -> dict[str, Any] | None:
    file = io.BytesIO()
    if isinstance(model, torch.fx.GraphModule):
        with warnings.catch_warnings(action="ignore"):
            model = _script.script(model)
    if isinstance(model, torch.export.ExportedProgram):
        torch.export.save(model, file)
        return _saved(
            device,
            {"model.pt2": file.getvalue()},
            'import torch\n\ncandidate = torch.export.load(HERE / "model.pt2").module()\n',
        )
    if isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction)):
        with warnings.catch_warnings(action="ignore"):
            _serialization.save(model, file)
        return _saved(device, {"model.pt": file.getvalue()}, _LOAD_TORCHSCRIPT)
    return None
