"""Reads which numeric formats a model's weights have."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch


def _list_weight_bits(module: torch.nn.Module) -> Iterator[int]:
    if type(module).__module__.startswith("torch.ao.nn.") and ".quantized" in type(module).__module__:
        yield 4 if getattr(module, "dtype", None) is torch.quint4x2 else 8
    for parameter in module.parameters(recurse=False):
        kind = type(parameter)
        if kind.__module__.startswith("torchao."):
            target = str(getattr(parameter, "target_dtype", kind.__name__)).lower()
            yield 5 if "float8" in target else next((bits for bits in range(1, 8) if f"int{bits}" in target), 8)


def describe_formats(roots: Sequence[torch.nn.Module]) -> dict[str, Any]:
    bits = [bits for root in roots for module in root.modules() for bits in _list_weight_bits(module)]
    if bits:
        return {"precision": "int8", "weight_bits": min(bits)}
    dtypes = {str(parameter.dtype).removeprefix("torch.") for root in roots for parameter in root.parameters()}
    return {"precision": min(dtypes & {"float16", "bfloat16"}, default=None)}
