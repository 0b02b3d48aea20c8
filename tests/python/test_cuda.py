"""CUDA tensors of each framework, through `compare`, `assert_close` and DLPack."""

import os
import subprocess
import sys

import pytest
import torch

import twinrun
from twinrun import _core

pytestmark = pytest.mark.cuda
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

SLEEP_CYCLES = 200_000_000


def run_python(source):
    return subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)


def get_failure(function, *arguments, **options):
    with pytest.raises(AssertionError) as raised:
        function(*arguments, **options)
    return str(raised.value)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64, torch.int64, torch.bool])
def test_message_is_the_hosts(dtype):
    expected = (torch.randn(40, 64, 33) * 50).to(dtype).permute(1, 2, 0)[::2]
    actual = torch.where(torch.rand(expected.shape) < 0.01, torch.zeros_like(expected), expected).contiguous()
    message = get_failure(twinrun.assert_close, actual, expected)
    assert get_failure(twinrun.assert_close, actual.cuda(), expected.cuda()) == message
    assert get_failure(twinrun.assert_close, actual, expected.cuda(), check_device=False) == message
    twinrun.assert_close(expected.cuda().contiguous(), expected.cuda())


def test_devices_must_match_unless_unchecked():
    values = torch.randn(5)
    assert "'device'" in get_failure(twinrun.assert_close, [values.cuda()], [values])
    twinrun.assert_close(values.cuda(), values, check_device=False)
    assert twinrun.compare(values.numpy(), values.cuda()).verdict == "same"


def test_lazy_sparse_and_differentiable_tensors():
    values = torch.randn(4, 5, dtype=torch.complex64, device="cuda")
    twinrun.assert_close(values.conj(), values.conj().resolve_conj())
    assert twinrun.compare(values.conj(), values).verdict == "differs"
    twinrun.assert_close(values.to_sparse(), values.to_sparse())
    assert twinrun.compare(values.to_sparse(), (2 * values).to_sparse()).verdict == "differs"
    twinrun.assert_close(values.clone().requires_grad_(), values)


def test_view_and_export_share_memory_and_strides():
    values = torch.randn(6, 8, device="cuda").T[1::2]
    view = _core.view(values)
    assert (view.device, tuple(view.strides)) == ("cuda:0", values.stride())
    for exported in (torch.from_dlpack(view), torch.from_dlpack(view.dlpack())):
        assert (exported.data_ptr(), exported.stride(), exported.device) == (
            values.data_ptr(),
            values.stride(),
            values.device,
        )
    assert view.tobytes() == values.cpu().numpy().tobytes()


class DLPackOnly:
    def __init__(self, tensor):
        self.__dlpack_device__ = tensor.__dlpack_device__
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


@pytest.mark.parametrize("wrap", [lambda tensor: tensor, DLPackOnly], ids=["torch", "protocol"])
def test_comparison_waits_for_the_producers_stream(wrap):
    actual, expected = torch.zeros(1000, device="cuda"), torch.ones(1000, device="cuda")
    assert twinrun.compare(actual, expected).verdict == "differs"  # Compiling the kernel would outlast the delay.
    actual.clone().fill_(1), torch.cuda._sleep(1)  # Loading a kernel synchronizes the device.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLEEP_CYCLES)
        actual.fill_(1)
        assert twinrun.compare(wrap(actual), wrap(expected)).verdict == "same"


def test_consumers_stream_waits_for_the_engine():
    values = torch.zeros(1000, device="cuda")
    view, result, stream = _core.view(values), values.clone().fill_(2), torch.cuda.Stream()
    torch.cuda.synchronize()
    torch.cuda._sleep(SLEEP_CYCLES)  # PyTorch's default stream is the engine's.
    values.fill_(1)
    with torch.cuda.stream(stream):
        result.copy_(torch.from_dlpack(view))
        assert result.tolist() == [1] * 1000


def test_cupy_arrays_and_their_stream():
    import cupy

    actual, expected = cupy.zeros((30, 40), "float32")[::-1].T, torch.ones(40, 30, device="cuda")
    assert _core.view(actual).device == "cuda:0"
    assert twinrun.compare(actual, expected).mismatches == 1200
    actual.fill(0)
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(SLEEP_CYCLES)
        actual.fill(1)
        twinrun.assert_close(actual, expected)
    assert cupy.from_dlpack(_core.view(expected)).data.ptr == expected.data_ptr()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3fn"])
def test_jax_arrays(dtype):
    import jax.numpy as jnp

    ones = jnp.ones((4096, 4096))
    expected = torch.ones(4096, 4096, device="cuda").to(getattr(torch, dtype))
    assert _core.view(ones).device == "cuda:0"
    assert twinrun.compare(ones.astype(dtype).at[7, 9].set(2), expected).mismatches == 1
    twinrun.assert_close((ones @ ones / 4096).astype(dtype), expected)


@pytest.mark.parametrize("module", ["jax.numpy", "cupy"])
def test_nvrtc_is_found_without_pytorch(module):
    result = run_python(
        f"import {module} as xp, twinrun; print(twinrun.compare(xp.arange(9), -xp.arange(9)).mismatches)"
    )
    assert result.stdout == "8\n", result.stderr


def test_tensors_that_fill_nine_tenths_of_the_memory():
    torch.cuda.empty_cache()
    count = int(torch.cuda.mem_get_info()[1] * 0.45) // 2 + 1
    actual, expected = (torch.ones(count, dtype=torch.bfloat16, device="cuda") for _ in range(2))
    actual[-1] = 3
    message = get_failure(twinrun.assert_close, actual, expected)
    del actual, expected
    assert f"Mismatched elements: 1 / {count}" in message
    assert f"at index ({count - 1},)" in message


def test_device_side_assert_is_an_error():
    result = run_python(
        "import torch, twinrun\n"
        "values = torch.ones(3, device='cuda')\n"
        "twinrun.compare(values, values)\n"
        "broken = values[torch.tensor([0, 1, 7], device='cuda')]\n"
        "print(twinrun.compare(broken, broken).verdict)"
    )
    assert (result.returncode, result.stdout) == (1, "")
    assert "device-side assert" in result.stderr


@pytest.fixture(autouse=True)
def _release_device_memory():
    yield
    torch.cuda.empty_cache()
