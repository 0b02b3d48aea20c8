"""Numbers the tensors of a running model, so that in-place code reads as a graph in SSA form."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

# A constant up to this size goes to the engine with the graph. It asks for a larger one if it needs it.
_SMALL = 64


class Geometry(NamedTuple):
    """Where a view lies in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: torch.dtype

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Geometry":
        return cls(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()), tensor.dtype)

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


def write_through(base: Geometry, view: Geometry) -> Callable[[torch.Tensor, torch.Tensor], torch.Tensor]:
    """A function from the old values of one view, and the new ones of another, to the new values of the first."""

    def write(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        storage = old.new_empty(max(base.end, view.end))
        for geometry, values in ((base, old), (view, new)):
            places = torch.arange(len(storage), device=old.device).as_strided(*geometry[:3])
            storage[places] = values
        return storage.as_strided(*base[:3])

    return write


def list_tensors(value: Any) -> list[torch.Tensor]:
    """The tensors in nested lists and tuples."""
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in list_tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the engine can hold a tensor and give it back."""
    is_wrapper = hasattr(tensor, "__tensor_flatten__")  # Such as a quantized weight of torchao.
    return tensor.layout is torch.strided and not (
        tensor.is_nested or tensor.is_quantized or tensor.is_meta or is_wrapper
    )


class _Storage:
    def __init__(self, tensor: torch.Tensor) -> None:
        self.pin = StorageWeakRef(tensor.untyped_storage())  # Keeps its address from being used again, not its memory.
        self.views: dict[Geometry, tuple[int, int]] = {}  # Each view's value, and how many writes that has seen.
        self.writes: list[tuple[Geometry, int, dict[str, Any]]] = []


class ValueTable:
    def __init__(self, names: dict[int, str], add_node: Callable[..., None]) -> None:
        self.value_infos: list[dict[str, Any]] = []
        self.kept: dict[int, torch.Tensor] = {}  # Constants, and values that the engine cannot hold.
        self._names = names
        self._add_node = add_node
        self._storages: dict[int, _Storage] = {}
        self._others: dict[int, int] = {}

    def new(self, tensor: torch.Tensor) -> int:
        """A value for what a tensor holds now."""
        number = len(self.value_infos)
        self.value_infos.append(
            {"name": "", "dtype": str(tensor.dtype)[6:], "shape": None if tensor.is_nested else list(tensor.shape)}
        )
        if is_plain(tensor):
            storage = self._storage(tensor)
            storage.views[Geometry.of(tensor)] = number, len(storage.writes)
        else:
            self._others[id(tensor)] = number
            self.kept[number] = tensor
        return number

    def constant(self, value: Any) -> int:
        self.value_infos.append({"name": "", "constant": value})
        return len(self.value_infos) - 1

    def written(self, tensor: torch.Tensor, origin: dict[str, Any]) -> int:
        """A value for a tensor that has just been changed in place."""
        if is_plain(tensor):
            self._storage(tensor).writes.append((Geometry.of(tensor), len(self.value_infos), origin))
        return self.new(tensor)

    def read(self, tensor: torch.Tensor) -> int:
        """The value of a tensor. One that no node made is a constant."""
        if not is_plain(tensor):
            return self._others[id(tensor)] if id(tensor) in self._others else self.new(tensor)
        storage, geometry = self._storage(tensor), Geometry.of(tensor)
        if geometry not in storage.views:
            return self._first_sight(tensor)
        number, seen = storage.views[geometry]
        for view, source, origin in storage.writes[seen:]:
            if view.dtype is geometry.dtype and view.offset < geometry.end and geometry.offset < view.end:
                old, number = number, self.new(tensor)
                self._add_node(write_through(geometry, view), tensor.device, [old, source], [number], origin)
        storage.views[geometry] = number, len(storage.writes)
        return number

    def _first_sight(self, tensor: torch.Tensor) -> int:
        number = self.new(tensor)
        is_weight = isinstance(tensor, torch.nn.Parameter) and tensor.numel() > _SMALL
        self.kept[number] = tensor.detach() if is_weight else tensor.detach().clone()
        self.value_infos[number]["name"] = self._names.get(id(tensor), "")
        if tensor.numel() <= _SMALL:
            self.value_infos[number]["constant"] = self.kept[number]
        return number

    def _storage(self, tensor: torch.Tensor) -> _Storage:
        key = tensor.untyped_storage()._cdata
        if key not in self._storages:
            self._storages[key] = _Storage(tensor)
        return self._storages[key]
