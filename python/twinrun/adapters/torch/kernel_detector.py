"""Finds out whether a call runs a kernel that PyTorch's dispatcher does not show."""

from collections.abc import Sequence
from typing import Any

import torch

from .memory import ALLOCATORS, INITIALIZERS, is_custom_operator
from .values import is_plain, list_tensors


def _get_bytes(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous().view(-1).view(torch.uint8)


def _get_key(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class KernelDetector:
    """Such a kernel writes to an input, or to a tensor made for its result, and no operator accounts for that."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        self._is_detected = False
        # By storage: a tensor, and a copy of its bytes unless it is uninitialized.
        self._watched: dict[int, tuple[torch.Tensor, torch.Tensor | None]] = {}
        for tensor in inputs:
            self._watch(tensor, is_initialized=True)
        self._input_keys = set(self._watched)

    def observe(self, func: Any, args: Sequence[Any], returned: Any, written: Sequence[torch.Tensor]) -> None:
        op = func.overloadpacket.__name__
        # Triton's interpreter reaches its arguments through their storages.
        self._is_detected |= is_custom_operator(func) or (
            op == "set_" and func._overloadname.startswith("source_Storage")
        )
        for tensor in filter(is_plain, written if torch.Tag.inplace_view not in func.tags else ()):
            self._watched.pop(_get_key(tensor), None)
        for tensor in filter(is_plain, () if func.is_view else list_tensors(args)):
            key = _get_key(tensor)
            if key in self._watched and key not in self._input_keys and self._watched[key][1] is not None:
                self._is_detected |= self._has_changed(*self._watched.pop(key))
        if (op in ALLOCATORS or op in INITIALIZERS or op == "clone") and isinstance(returned, torch.Tensor):
            self._watch(returned, is_initialized=op not in ALLOCATORS)

    def conclude(self) -> bool:
        watched, self._watched = self._watched, {}
        return self._is_detected or any(self._has_changed(*entry) for entry in watched.values())

    def _watch(self, tensor: torch.Tensor, is_initialized: bool) -> None:
        if is_plain(tensor) and tensor.numel() > 0 and not self._is_detected:
            alias = tensor.detach()
            self._watched[_get_key(tensor)] = alias, _get_bytes(alias).clone() if is_initialized else None

    @staticmethod
    def _has_changed(tensor: torch.Tensor, content: torch.Tensor | None) -> bool:
        return content is None or not torch.equal(_get_bytes(tensor), content)
