"""What a call on a CUDA device needs around it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch


def _read_legacy_flag(read: Callable[[], Any], default: Any) -> Any:
    """The older getters raise once `fp32_precision` disagrees with them, and then they still hold their default."""
    try:
        return read()
    except RuntimeError:
        return default


@contextlib.contextmanager
def disable_tf32() -> Iterator[None]:
    """By default cuDNN convolves float32 with 10 bits, which is no property of a conversion.

    The older setters are used, because they keep both of PyTorch's interfaces readable.
    """
    backends: Any = torch.backends
    with contextlib.ExitStack() as stack:

        def save_precisions(*operators: Any) -> None:
            for operator in operators:
                stack.callback(setattr, operator, "fp32_precision", operator.fp32_precision)

        cudnn = backends.cudnn
        if "tf32" in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision):
            save_precisions(cudnn.conv, cudnn.rnn)
            stack.callback(setattr, cudnn, "allow_tf32", _read_legacy_flag(lambda: cudnn.allow_tf32, True))
            cudnn.allow_tf32 = False
        if backends.cuda.matmul.fp32_precision == "tf32":
            save_precisions(backends.cuda.matmul, backends.mkldnn.matmul)
            stack.callback(
                torch.set_float32_matmul_precision, _read_legacy_flag(torch.get_float32_matmul_precision, "highest")
            )
            torch.set_float32_matmul_precision("highest")
        yield


@contextlib.contextmanager
def run_on_device() -> Iterator[None]:
    """Waits for every stream at the end, so that the results are complete and an error belongs to its own call."""
    if not torch.cuda.is_initialized():
        yield
        return
    with disable_tf32():
        yield
        torch.cuda.synchronize()


def get_random_state(device: torch.device) -> torch.Tensor:
    return torch.cuda.get_rng_state(device) if device.type == "cuda" else torch.get_rng_state()


def set_random_state(state: torch.Tensor, device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_rng_state(state, device)
    else:
        torch.set_rng_state(state)
