"""The example call of a model: its arguments, their names and their dynamic axes."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ._core import UsageError
from ._trees import Path, map_results, map_tensors
from ._values import is_tensor


class DynamicAxis(NamedTuple):
    name: str  # Empty if it has none.
    minimum: int = -1  # Negative if not declared.
    maximum: int = -1


class Example:
    """How a model is called: its example arguments, among which the engine sees only the tensors."""

    def __init__(
        self,
        args: Any,
        kwargs: Mapping[str, Any] | None = None,
        dynamic: Any = None,
        language_model: dict[str, Any] | None = None,
    ) -> None:
        self.args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
        self.kwargs = dict(kwargs or {})
        self.dynamic = dynamic
        self.language_model = language_model  # If set, the arguments are those of a generation trial.
        found: list[tuple[Path, Any]] = []
        map_tensors(lambda path, tensor: found.append((path[1:], tensor)), (self.args, self.kwargs))
        self.paths = [path for path, _ in found]
        self.tensors = [tensor for _, tensor in found]
        self.parameters: list[str] = []

    @property
    def is_flat(self) -> bool:
        return not self.kwargs and all(map(is_tensor, self.args))

    @property
    def infers_axes(self) -> bool:
        if isinstance(self.dynamic, str) and self.dynamic != "all":
            raise UsageError(f'dynamic is {self.dynamic!r}. Write "all", or name the axes as in ({{0: "batch"}},)')
        return isinstance(self.dynamic, str)

    def name_after(self, function: Any) -> None:
        """Takes the names of positional arguments from the function that they are for."""
        if self.language_model:
            return
        try:
            parameters = inspect.signature(function).parameters.values()
        except (TypeError, ValueError):
            return
        self.parameters = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]

    def _argument_name(self, key: int | str) -> str:
        if isinstance(key, str):
            return key
        return self.parameters[key] if key < len(self.parameters) else f"input_{key}"

    def names(self) -> list[str]:
        return [".".join([self._argument_name(first), *map(str, rest)]) for first, *rest in self.paths]

    def fill(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments with other tensors."""
        remaining = iter(tensors)
        args, kwargs = map_tensors(lambda _path, _tensor: next(remaining), (self.args, self.kwargs))
        return args, kwargs

    def with_tensors(self, tensors: Sequence[Any]) -> "Example":
        other = Example(*self.fill(tensors), self.dynamic, self.language_model)
        other.parameters = self.parameters
        return other

    def flat(self) -> "Example":
        """The same tensors, under the same names, as positional arguments."""
        other = Example(self.tensors)
        other.parameters = self.names()
        return other

    def list_other_arguments(self) -> Any:
        """The arguments, with None in place of each tensor."""
        return map_results(lambda leaf: None if is_tensor(leaf) else leaf, (self.args, self.kwargs))

    def axis_names(self) -> list[dict[int, str]]:
        return [{index: axis.name for index, axis in axes.items()} for axes in self.dynamic_axes()]

    def dynamic_axes(self) -> list[dict[int, DynamicAxis]]:
        """For each tensor, its dynamic axes by index."""
        arguments = [*range(len(self.args)), *self.kwargs]
        given = {} if self.infers_axes else self.dynamic or {}
        if isinstance(given, Mapping):
            known = {*map(self._argument_name, arguments), *self.names()}
            if unknown := [key for key in given if key not in known]:
                raise UsageError(
                    f"dynamic names {unknown[0]!r}, which is not an input. The inputs are: {', '.join(self.names())}"
                )
        elif len(given) > len(arguments):
            raise UsageError(f"dynamic has {len(given)} entries, but there are {len(arguments)} arguments")
        else:
            given = dict(zip(map(self._argument_name, arguments), given, strict=False))

        result = []
        for name, (first, *rest), tensor in zip(self.names(), self.paths, self.tensors, strict=True):
            axes = given.get(name) or given.get(self._argument_name(first))
            for key in rest if name not in given else ():
                axes = axes and (axes.get(key) if isinstance(axes, Mapping) else axes[key])
            result.append(_read_axes(name, axes or {}, len(tensor.shape)))
        return result


def _read_axes(name: str, axes: Any, rank: int) -> dict[int, DynamicAxis]:
    found = {}
    for axis, label in axes.items() if isinstance(axes, Mapping) else enumerate(axes):
        if not isinstance(axis, int) or not -rank <= axis < rank:
            raise UsageError(f'input "{name}" has no axis {axis!r}. Write dynamic axes as in ({{0: "batch"}},)')
        if isinstance(label, str):
            found[axis % rank] = DynamicAxis(label)
        elif isinstance(label, (tuple, list)):
            match label:
                case [str(axis_name), int(minimum), int(maximum)] if 0 <= minimum <= maximum:
                    found[axis % rank] = DynamicAxis(axis_name, minimum, maximum)
                case _:
                    raise UsageError(f'axis {axis} of "{name}" is {label!r}. Write a range as in ("length", 1, 512)')
        elif label is not None and not isinstance(label, int) and "STATIC" not in repr(label):
            # A torch.export.Dim, whose default minimum of 0 declares nothing.
            limits = (getattr(label, key, None) for key in ("min", "max"))
            declared = (limit if isinstance(limit, int) and 0 < limit < 2**62 else -1 for limit in limits)
            found[axis % rank] = DynamicAxis(getattr(label, "__name__", ""), *declared)
    return found
