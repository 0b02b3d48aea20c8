"""Gives a hand-written kernel memory in which its mistakes show: unwritten elements, and accesses past the end."""

from collections.abc import Sequence
from typing import Any

import torch

from .modes import DispatchMode
from .values import list_tensors

_GUARD_BYTES = 4096
ALLOCATORS = frozenset(("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"))
INITIALIZERS = frozenset(
    ("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones", "full", "full_like", "new_full")
)
_LIBRARY_NAMESPACES = frozenset(
    (
        "aten",
        "prim",
        "prims",
        "profiler",
        "quantized",
        "_quantized",
        "quantized_decomposed",
        "mkldnn",
        "onednn",
        "torchvision",
        "torchao",
        "c10d",
        "_c10d_functional",
    )
)
_BACKEND_KEYS = torch.DispatchKeySet(torch.DispatchKey.CPU).add(torch.DispatchKey.CUDA)
# As floats of any width these bytes are a NaN. As integers they are -1.
_POISON = 0xFF


def allocate_poisoned(
    like: torch.Tensor, strides: Sequence[int], offset: int
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """A tensor between two guard bands, and those bands. It has room for a kernel that takes it for contiguous."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(like.shape, strides, strict=True))
    byte_count = (offset + max(span, like.numel())) * like.element_size()
    storage = torch.empty(byte_count + 2 * _GUARD_BYTES, dtype=torch.uint8, device=like.device)
    bands = [storage[:_GUARD_BYTES], storage[-_GUARD_BYTES:]]
    # Filling the gaps between rows that are gigabytes apart would make them take memory.
    for part in [storage] if span <= 64 * like.numel() + _GUARD_BYTES else bands:
        part.fill_(_POISON)
    tensor = like.new_empty(0).set_(
        storage.untyped_storage(), _GUARD_BYTES // like.element_size() + offset, like.shape, strides
    )
    return tensor, bands


def copy_with_layout(
    source: torch.Tensor, strides: Sequence[int], offset: int
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    tensor, guards = allocate_poisoned(source, strides, offset)
    distinct = tuple(slice(None if stride else 1) for stride in strides)
    tensor[distinct] = source[distinct]
    return tensor, guards


def copy_like(tensor: torch.Tensor) -> torch.Tensor:
    """A differentiable copy that keeps the gaps which clone() closes."""
    copy = tensor.clone()
    if copy.stride() == tensor.stride() or 0 in tensor.stride():
        return copy
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def imitate_layout(gradient: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    """An incoming gradient that is expanded, transposed or sliced as the input `model` is."""
    if gradient.dim() == 0 or gradient.numel() == 0:
        return gradient
    if 0 in model.stride():
        return gradient.flatten()[0].expand(gradient.shape)  # As sum() gives it.
    if model.dim() > 1 and model.stride(-1) != 1 and gradient.dim() > 1:
        return gradient.mT.contiguous().mT
    return (
        torch.cat([gradient, gradient], -1)[..., : gradient.shape[-1]]
        if gradient.dim() > 1
        else gradient.repeat_interleave(2)[::2]
    )


def is_custom_operator(func: Any) -> bool:
    """Whether a user has defined it, through torch.library or TORCH_LIBRARY."""
    return func.namespace not in _LIBRARY_NAMESPACES


class GuardedMemory:
    """The guard bands of one call."""

    def __init__(self) -> None:
        self._guards: list[tuple[str, torch.Tensor]] = []

    def create_mode(self) -> DispatchMode:
        return DispatchMode(self._allocate)

    def guard_input(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.numel() == 0 or tensor.storage_offset() > 0:
            return tensor
        guarded, guards = copy_with_layout(tensor, tensor.stride(), 0)
        self._add_guards(guarded, guards)
        return guarded

    def find_error(self) -> str:
        guards, self._guards = self._guards, []
        if not guards:
            return ""
        is_intact = torch.stack([band.to(guards[0][1].device) for _, band in guards]).eq(_POISON).all(1).tolist()
        return next((message for (message, _), intact in zip(guards, is_intact, strict=True) if not intact), "")

    def _add_guards(self, tensor: torch.Tensor, guards: list[torch.Tensor]) -> None:
        for side, band in zip(("before the start", "past the end"), guards, strict=True):
            self._guards.append((f"writes {side} of a tensor of shape {list(tensor.shape)}", band))

    def _allocate(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if is_custom_operator(func) and (tensors := list_tensors(args)):
            # Past the Python key, and in this mode again, so that the kernel's own allocations come here.
            with self.create_mode():
                return func.redispatch(torch._C._dispatch_keys(tensors[0]) & _BACKEND_KEYS, *args, **kwargs)
        result = func(*args, **kwargs)
        op = func.overloadpacket.__name__
        if (op not in ALLOCATORS and op not in INITIALIZERS) or "out" in kwargs:
            return result
        if result.layout is not torch.strided or result.is_meta or result.is_quantized or result.numel() == 0:
            return result
        if op in ALLOCATORS:
            tensor, guards = allocate_poisoned(result, result.stride(), 0)
        else:
            tensor, guards = copy_with_layout(result, result.stride(), 0)
        self._add_guards(tensor, guards)
        return tensor
