"""Exports PyTorch's tensors to the engine. It is imported only once such a tensor is met."""

from typing import Any

import torch

from ._core import Tensor
from ._environment import USES_CUDA_KERNELS
from ._types import is_dtensor

_export = torch._C._to_dlpack
_STRIDED = torch.strided
_HAS_CUDA = USES_CUDA_KERNELS and torch.version.hip is None  # ROCm's tensors are `is_cuda` too.
_DEFAULT_DISPATCH = torch.Tensor.__torch_dispatch__
_FLOAT4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


def _unpack_float4(tensor: torch.Tensor) -> torch.Tensor:
    """The two values of each byte, along a new last axis."""
    magnitudes = torch.tensor(_FLOAT4_MAGNITUDES, dtype=torch.float32, device=tensor.device)
    packed = tensor.view(torch.uint8)
    return torch.cat([magnitudes, -magnitudes])[torch.stack([packed & 15, packed >> 4], -1).int()]


def _widen_bcomplex32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex64)


# The dtypes that the engine lacks, each with an exact conversion to one that it has.
_WIDENERS = {
    getattr(torch, name): widen
    for name, widen in (("float4_e2m1fn_x2", _unpack_float4), ("bcomplex32", _widen_bcomplex32))
    if hasattr(torch, name)
}


def _owns_elements(tensor: torch.Tensor) -> bool:
    """False for a wrapper of other tensors, a ZeroTensor, and a tensor whose storage was freed."""
    if type(tensor).__torch_dispatch__ is not _DEFAULT_DISPATCH:
        return False
    try:
        return tensor.untyped_storage().data_ptr() != 0 or tensor.numel() == 0
    except RuntimeError:
        return False


def export_plain_tensor(tensor: Any) -> Any:
    """A view of a dense tensor on the CPU or on CUDA, of a dtype that the engine has. NotImplemented for any other."""
    if tensor.layout is not _STRIDED or tensor.is_nested or tensor.is_quantized or tensor.dtype in _WIDENERS:
        return NotImplemented
    is_cpu = tensor.is_cpu
    if not (is_cpu or (_HAS_CUDA and tensor.is_cuda)) or not _owns_elements(tensor):
        return NotImplemented
    if tensor.is_conj() or tensor.is_neg():  # DLPack would drop the two bits.
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if not is_cpu and torch._C._cuda_getCurrentRawStream(index := tensor.get_device()):
        torch.cuda.default_stream(index).wait_stream(torch.cuda.current_stream(index))  # The engine's is the default.
        return Tensor.from_dlpack(_export(tensor))
    return _export(tensor)


def _materialize(tensor: Any) -> Any:
    """The values of a tensor without elements of its own, through PyTorch's dispatcher."""
    functorch = torch._C._functorch
    if functorch.is_gradtrackingtensor(tensor):
        return functorch.get_unwrapped(tensor)
    if is_dtensor(tensor):
        return tensor.full_tensor()
    try:
        is_wrapper = type(tensor).__torch_dispatch__ is not _DEFAULT_DISPATCH or tensor._is_zerotensor()
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        if is_wrapper and _owns_elements(copy) and _owns_elements(result := copy.copy_(tensor.detach())):
            return result
        # A wrapper that takes over the copy can still hand out its values.
        if is_wrapper and _owns_elements(result := torch.tensor(tensor.tolist(), dtype=tensor.dtype)):
            return result.to(tensor.device)
    except Exception as error:
        raise TypeError(f"the values of a {type(tensor)} cannot be read: {error}") from error
    raise TypeError(f"the values of a {type(tensor)} cannot be read: it has no storage")


def adapt_tensor(tensor: Any) -> Any:
    """A view of any tensor's values, or a tensor or list that is one step nearer to one."""
    if (exported := export_plain_tensor(tensor)) is not NotImplemented:
        return exported
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_meta:
        return torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.layout is not _STRIDED:
        return tensor.detach().to_dense()
    if not (tensor.is_cpu or (_HAS_CUDA and tensor.is_cuda)):
        return tensor.detach().cpu()
    return _WIDENERS[tensor.dtype](tensor.detach()) if _owns_elements(tensor) else _materialize(tensor)
