"""One adapter for each framework. A framework is imported only once one of its models is met."""

import importlib
import sys
from pathlib import Path
from typing import Any, NamedTuple

from .._core import UsageError
from .._example import Example
from .._types import is_subclass
from .base import Model, NativeModel, Setting, require
from .references import referred_to


class Framework(NamedTuple):
    package: str
    layer: str  # The name of its models' base class in `package.nn`.
    extensions: tuple[str, ...]  # Of its saved models.

    def adapter(self) -> Any:
        """A module with `adapt(subject, setting)`, and `load(path, setting)` if there are saved models."""
        require(self.package)
        return importlib.import_module(f"{__name__}.{self.package}")


FRAMEWORKS = (
    Framework("torch", "Module", (".pt", ".pth", ".pt2")),
    Framework("paddle", "Layer", (".json", ".pdmodel")),
    Framework("mindspore", "Cell", ()),
)


def adapter_for(subject: Any, setting: Setting, example: Example | None) -> Model:
    """A plain callable belongs to the framework whose layers it uses, or else to that of the example's tensors."""
    if isinstance(subject, Model):
        return subject
    if is_subclass(type(subject), "onnx", "ModelProto"):
        return NativeModel(setting, onnx=subject.SerializeToString())
    if is_subclass(type(subject), "torch.export", "ExportedProgram"):
        return FRAMEWORKS[0].adapter().adapt(subject, setting)  # type: ignore[no-any-return]
    if not callable(subject):
        raise UsageError(f"a {type(subject).__name__} is not a model. Give a framework's model, a callable, or a path")
    loaded = [
        (framework, sys.modules[framework.package]) for framework in FRAMEWORKS if framework.package in sys.modules
    ]
    tensors = example.tensors if example else []
    fitting = [f for f, package in loaded if referred_to(subject, getattr(package.nn, f.layer))]
    fitting += [f for f, package in loaded if any(isinstance(tensor, package.Tensor) for tensor in tensors)]
    return fitting[0].adapter().adapt(subject, setting) if fitting else Model(subject, setting)


def load_saved(path: Path, setting: Setting) -> tuple[Any, Example | None]:
    """A saved model, and the example that it was saved with."""
    (framework,) = (framework for framework in FRAMEWORKS if path.suffix.lower() in framework.extensions)
    return framework.adapter().load(path, setting)  # type: ignore[no-any-return]
