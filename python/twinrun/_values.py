"""Brings each library's objects one step nearer to what the engine reads: plain containers, DLPack and buffers."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._core import Tensor
from ._environment import USES_CUDA_KERNELS
from ._types import is_subclass

Adapter = Callable[[Any], Any]

_CUDA_DEVICE_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged.
_LEGACY_DEFAULT_STREAM = 1


def is_tensor(value: object) -> bool:
    kind = type(value)
    return hasattr(kind, "__dlpack__") or (hasattr(kind, "__array__") and not is_subclass(kind, "numpy", "generic"))


def fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def to_numpy(tensor: Tensor) -> Any:
    """A copy."""
    import numpy

    if not hasattr(numpy, tensor.dtype):
        import ml_dtypes  # noqa: F401  It registers bfloat16 and float8 with NumPy.
    return numpy.frombuffer(tensor.tobytes(), tensor.dtype).reshape(tensor.shape)


@functools.cache
def _dtype_name(dtype: Any) -> str:
    return str(dtype.name)


def _from_numpy(array: Any) -> Any:
    dtype = array.dtype
    if dtype.kind in "OUS":
        return array.tolist()
    return Tensor(array if dtype.isnative else array.astype(dtype.newbyteorder("=")), _dtype_name(dtype))


def _through_numpy(value: Any) -> Any:
    import numpy

    return numpy.asarray(value)


def _copy_to_host(value: Any) -> Tensor:
    return Tensor.from_dlpack(value.__dlpack__(max_version=(1, 0), dl_device=(1, 0), copy=True))


def _from_dlpack(value: Any) -> Any:
    """The producer orders the legacy default stream, which the engine uses, after its own."""
    try:
        is_cuda = value.__dlpack_device__()[0] in _CUDA_DEVICE_TYPES
    except (AttributeError, BufferError):  # BufferError is for an array that spans several devices.
        is_cuda = False
    if not is_cuda and hasattr(value, "__array__"):  # NumPy takes more dtypes and devices, and copies no host memory.
        return _through_numpy(value)
    if is_cuda and not USES_CUDA_KERNELS:
        try:
            return _through_numpy(value) if hasattr(value, "__array__") else _copy_to_host(value)
        except TypeError:  # CuPy refuses an implicit copy.
            return _copy_to_host(value)
    options = {"stream": _LEGACY_DEFAULT_STREAM} if is_cuda else {}
    try:
        capsule = value.__dlpack__(**options, max_version=(1, 0))
    except TypeError:  # The producer predates versioned capsules.
        capsule = value.__dlpack__(**options)
    return Tensor.from_dlpack(capsule)


def _from_paddle(tensor: Any) -> Any:
    array = (tensor.to_dense() if tensor.is_sparse() else tensor).numpy()
    dtype = str(tensor.dtype).removeprefix("paddle.")
    return Tensor(array, dtype) if array.dtype.kind in "iu" else array  # Integers also hold narrow floats' bits.


def _get_adapter(kind: type) -> Adapter:
    if is_subclass(kind, "torch", "Tensor"):
        from ._torch_values import adapt_tensor

        return adapt_tensor
    if is_subclass(kind, "paddle", "Tensor"):
        return _from_paddle
    if is_subclass(kind, "mindspore", "Tensor"):
        return lambda value: value.asnumpy()
    if hasattr(kind, "toarray"):  # SciPy's sparse arrays.
        return lambda value: value.toarray()
    if is_subclass(kind, "numpy", "ndarray"):
        return _from_numpy
    if hasattr(kind, "__dlpack__"):
        return _from_dlpack
    if issubclass(kind, (bytes, bytearray)):
        return lambda value: Tensor(value, "uint8")
    if issubclass(kind, Mapping):
        return lambda value: dict(value.items())
    if dataclasses.is_dataclass(kind):
        return fields_of
    if issubclass(kind, enum.Enum):
        return repr
    if hasattr(kind, "__array__") or issubclass(kind, complex):
        return _through_numpy
    if issubclass(kind, Sequence):
        return list
    raise TypeError(f"No comparison pair was able to handle inputs of type {kind}")


def _get_plain_adapter(kind: type) -> Adapter:
    """An adapter that returns NotImplemented for a value that `assert_close` must see beside its counterpart."""
    if is_subclass(kind, "torch", "Tensor"):
        from ._torch_values import export_plain_tensor

        return export_plain_tensor
    if dataclasses.is_dataclass(kind) or issubclass(kind, complex) or is_subclass(kind, "numpy", "generic"):
        return lambda value: NotImplemented
    return _get_adapter(kind)


class _AdapterTable(dict[type, Adapter]):
    def __init__(self, get_adapter: Callable[[type], Adapter]) -> None:
        self._get_adapter = get_adapter

    def __missing__(self, kind: type) -> Adapter:
        adapter = self[kind] = self._get_adapter(kind)
        return adapter


adapters = _AdapterTable(_get_adapter)
plain_adapters = _AdapterTable(_get_plain_adapter)
