"""Recognizes the types of a library without importing it."""

import sys


def is_subclass(kind: type, module: str, name: str) -> bool:
    """Whether a type is a library's, without importing that library."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def is_dtensor(value: object) -> bool:
    return is_subclass(type(value), "torch.distributed.tensor", "DTensor")
