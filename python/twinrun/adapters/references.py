"""Finds the objects that a callable refers to, such as the modules that a lambda calls."""

import collections
import functools
import inspect
import sysconfig
import types
from collections.abc import Iterable, Iterator
from typing import Any

_MAX_DEPTH = 5
_MAX_CONTAINER_SIZE = 256
_LIBRARY_DIRECTORIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


def _is_bound(cell: types.CellType) -> bool:
    return cell > types.CellType()  # type: ignore[operator, no-any-return]  # An empty cell sorts before any other.


def _list_neighbors(subject: Any, is_root: bool) -> list[Any]:
    if isinstance(subject, functools.partial):
        return [subject.func, *subject.args, *subject.keywords.values()]
    if inspect.ismethod(subject):
        return [subject.__self__, *getattr(subject.__self__, "__dict__", {}).values()]
    if inspect.isfunction(subject):
        cells = [cell for cell in subject.__closure__ or () if _is_bound(cell)]
        code = subject.__code__
        # The globals of a library's decorator are its own business.
        names = code.co_names if is_root or not code.co_filename.startswith(_LIBRARY_DIRECTORIES) else ()
        variables = [subject.__globals__[name] for name in names if name in subject.__globals__]
        return [*(cell.cell_contents for cell in cells), *variables, *(subject.__defaults__ or ())]
    if isinstance(subject, (list, tuple, dict)) and len(subject) <= _MAX_CONTAINER_SIZE:
        items = subject.values() if isinstance(subject, dict) else subject
        # Tensors in a container are as often a log of results as they are weights.
        return [item for item in items if callable(item)]
    return list(getattr(subject, "__dict__", {}).values()) if is_root else []


def list_referents(subject: Any, leaf_type: type | tuple[()]) -> list[Any]:
    """A callable and all that it refers to, nearest first. The search does not enter objects of `leaf_type`."""
    owner = getattr(subject, "__self__", subject)
    found = {id(owner): owner}
    level = [] if isinstance(owner, leaf_type) else [subject]
    for depth in range(_MAX_DEPTH):
        neighbors = {id(item): item for node in level for item in _list_neighbors(node, depth == 0)}
        level = [item for key, item in neighbors.items() if key not in found]
        level = [getattr(item, "__self__", item) if _is_method_of(item, leaf_type) else item for item in level]
        found |= {id(item): item for item in level}
    return list(found.values())


def _is_method_of(value: Any, owner_type: type | tuple[()]) -> bool:
    return inspect.ismethod(value) and isinstance(value.__self__, owner_type)


def referred_to(subject: Any, kind: type) -> list[Any]:
    """The objects of a type that a callable is, belongs to or refers to."""
    return [value for value in list_referents(subject, kind) if isinstance(value, kind)]


def _list_contents(value: Any, depth: int) -> Iterator[Any]:
    yield value
    items: Iterable[Any] = ()
    if isinstance(value, types.CodeType):
        items = value.co_consts
    elif inspect.isfunction(value):
        items = () if value.__code__.co_filename.startswith(_LIBRARY_DIRECTORIES) else (value.__code__,)
    elif isinstance(value, collections.deque):
        items = (value.maxlen,)
    elif isinstance(value, tuple):
        items = value[:4]
    elif depth == 0 and not isinstance(value, (types.ModuleType, type)):
        methods = (getattr(type(value), name, None) for name in ("forward", "__call__"))
        items = (*getattr(value, "__dict__", {}).values(), *methods)
    for item in items if depth < _MAX_DEPTH else ():
        yield from _list_contents(item, depth + 1)


def list_numbers(objects: Iterable[Any]) -> list[float]:
    """The distinct numbers that these objects are, or hold in their code and attributes."""
    values = (value for item in objects for value in _list_contents(item, 0))
    return list(dict.fromkeys(float(value) for value in values if type(value) in (int, float) and abs(value) < 1e18))
