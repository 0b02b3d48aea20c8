"""Notes what a model's Python code compares its tensors' sizes and items with. A capture keeps one outcome of each."""

import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from .values import list_tensors

_DECISIONS = ("bool", "item", "equal", "allclose", "is_nonzero", "contains")
_FORWARDING_FILES = ("torch/overrides.py", "torch/_tensor.py")
_SIZES = (torch.Tensor.shape.__get__, torch.Tensor.size, torch.Tensor.numel)  # type: ignore[attr-defined]
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("add", "radd", "sub", "rsub", "mul", "rmul", "floordiv", "truediv", "pow")


class Branches(TorchFunctionMode):
    """Hands out sizes and items as numbers that report each comparison, also after arithmetic.

    The first decision on a value at `inverted_source` goes the other way.
    """

    def __init__(self, inputs: list[torch.Tensor], inverted_source: str = "") -> None:
        super().__init__()
        self.found: dict[tuple[Any, ...], dict[str, Any]] = {}
        self._inverted_source = inverted_source
        self._data = WeakIdKeyDictionary()  # The tensors that depend on the values of the inputs.
        self._mark_as_data(inputs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _SIZES:
            if isinstance(result, torch.Size):
                return torch.Size([self.watched(size, True) for size in result])
            return self.watched(result, True)
        name = getattr(func, "__name__", "").strip("_")
        caller = sys._getframe(1)
        is_data = not _ignores_values(name) and any(
            t in self._data for t in list_tensors([args, [*(kwargs or {}).values()]])
        )
        if is_data:
            self._mark_as_data([args[0], args[0]._base] if name == "setitem" else result)
        # A length is often kept in a tensor, as the greatest of the positions is.
        if name in _COMPARISONS and len(args) == 2 and isinstance(args[1], int) and _is_count(args[0]):
            self.note(name, args[0].item(), args[1], True, bool(result), caller)
        if name == "getitem":
            for size, limit in _list_slice_limits(args[0].shape, args[1]):
                self.note("gt", size, limit, True, False, caller)
        if is_data and name in _DECISIONS and isinstance(result, bool):
            return self.note("ne", result, 0, False, result, caller)
        return self.watched(result, not is_data) if name == "item" and (is_data or isinstance(result, int)) else result

    def _mark_as_data(self, tree: Any) -> None:
        for tensor in list_tensors(tree):
            self._data[tensor] = True

    def note(
        self, comparison: str, value: float, bound: float, is_size: bool, is_taken: bool, caller: FrameType
    ) -> bool:
        """Returns the way that the caller goes."""
        while caller.f_back and caller.f_code.co_filename.endswith(_FORWARDING_FILES):
            caller = caller.f_back
        branch = {
            "value": float(value),
            "bound": float(bound),
            "is_size": is_size,
            "is_order": comparison not in ("eq", "ne"),
            "source": f"{caller.f_code.co_filename}:{caller.f_lineno}",
            "is_taken": is_taken,
        }
        self.found[tuple(branch.values())] = branch
        if is_size or branch["source"] != self._inverted_source:
            return is_taken
        self._inverted_source = ""
        return not is_taken

    def watched(self, number: Any, is_size: bool) -> Any:
        if type(number) not in (int, float):
            return number
        watched = (_Int if isinstance(number, int) else _Float)(number)
        watched.watch = self, is_size
        return watched


def _ignores_values(function_name: str) -> bool:
    return function_name.endswith("_like") or function_name.startswith("new_")


def _list_slice_limits(shape: torch.Size, index: Any) -> Iterator[tuple[int, int]]:
    """The size and the limit of each slice that cuts nothing yet. PyTorch runs no operator for such a slice."""
    items = [item for item in (index if isinstance(index, tuple) else (index,)) if item is not None]
    ellipsis = next((k for k, item in enumerate(items) if item is Ellipsis), len(items))
    for k, item in enumerate(items):
        axis = k if k < ellipsis else k - len(items)
        for limit in (item.start, item.stop) if isinstance(item, slice) and -len(shape) <= axis < len(shape) else ():
            if type(limit) is int and shape[axis] <= abs(limit) < 2**31:
                yield shape[axis], abs(limit)


def _is_count(tensor: torch.Tensor) -> bool:
    return tensor.numel() == 1 and tensor.dtype in (torch.int32, torch.int64)


class _Watched:
    real: Any  # The plain number.
    watch: tuple[Branches, bool]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self.real), (self.real,)

    def __hash__(self) -> int:
        return hash(self.real)


def _operator(name: str) -> Callable[[_Watched, Any], Any]:
    def apply(self: _Watched, other: Any) -> Any:
        branches, is_size = self.watch
        is_size &= not isinstance(other, _Watched) or other.watch[1]
        result = getattr(float(self.real) if isinstance(other, float) else self.real, f"__{name}__")(other)
        if name in _COMPARISONS and result is not NotImplemented:
            return branches.note(name, self.real, other, is_size, result, sys._getframe(1))
        return branches.watched(result, is_size)

    return apply


for _name in (*_COMPARISONS, *_ARITHMETIC):
    setattr(_Watched, f"__{_name}__", _operator(_name))


class _Int(_Watched, int):
    pass


class _Float(_Watched, float):
    pass
