"""Checks of models on a CUDA device."""

import copy

import pytest
import torch
from torch import nn

import twinrun
from support import blamed_ops, faults, reproduce, run, write
from torch_support import Apply, ConvNet, image

pytestmark = pytest.mark.cuda
BATCH = ({0: "batch"},)


def test_seed_gives_the_same_inputs_as_on_the_host():
    def list_inputs(device):
        seen = []

        def observe(x):
            seen.append(x.cpu())
            return x * 2

        x = torch.linspace(-2, 3, 512).view(8, 64).to(device)
        assert twinrun.check(lambda x: x * 2, observe, x, dynamic=BATCH).verdict == "same"
        return seen

    torch.testing.assert_close(list_inputs("cuda"), list_inputs("cpu"), rtol=0, atol=0, equal_nan=True)


def test_settings_and_random_state_come_back_unchanged():
    model = nn.Sequential(nn.Linear(256, 256), nn.Dropout()).cuda()
    x = torch.randn(64, 256, device="cuda")
    torch.set_float32_matmul_precision("high")
    try:
        state = torch.cuda.get_rng_state()
        assert twinrun.check(model, copy.deepcopy(model), x).verdict == "same"
        assert twinrun.check(copy.deepcopy(model).eval().cpu(), model.eval(), x.cpu()).verdict == "same"
        assert torch.equal(torch.cuda.get_rng_state(), state)
        assert torch.get_float32_matmul_precision() == "high"
        assert torch.backends.cudnn.allow_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


def test_candidate_that_enables_tf32_passes_only_at_that_precision():
    def multiply_in_tf32(a, b):
        torch.set_float32_matmul_precision("high")
        try:
            return a @ b
        finally:
            torch.set_float32_matmul_precision("highest")

    arguments = torch.randn(2, 256, 256, device="cuda").unbind()
    assert twinrun.check(torch.matmul, multiply_in_tf32, arguments).verdict == "differs"
    report = twinrun.check(torch.matmul, multiply_in_tf32, arguments, precision="float16")
    assert report.verdict == "same", report


def test_work_on_another_stream_is_awaited():
    stream = torch.cuda.Stream()

    def double_late(x):
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            torch.cuda._sleep(2_000_000)
            return x * 2

    assert twinrun.check(lambda x: x * 2, double_late, torch.randn(1024, device="cuda")).verdict == "same"


def test_running_out_of_device_memory_leaves_a_goal_unmet():
    def allocate(x):
        torch.zeros(1 << (40 if len(x) > 4 else 4), device="cuda")
        return x.tanh()

    report = twinrun.check(torch.tanh, allocate, torch.randn(4, device="cuda"), dynamic=BATCH)
    assert report.verdict == "inconclusive"
    assert not report.findings


@pytest.mark.parametrize("target", ["trace", "export", "compile", "aoti"])
def test_conversion_is_the_same(target):
    report = twinrun.check(ConvNet().cuda(), target, image()[0].cuda(), dynamic=BATCH)
    assert report.verdict == "same", report


def test_fault_is_located():
    reference = ConvNet().cuda()
    candidate = copy.deepcopy(reference)
    candidate.block[2] = nn.LeakyReLU()
    assert "leaky_relu" in blamed_ops(twinrun.check(reference, candidate, image()[0].cuda()))


def test_reproducer_runs_on_the_device():
    model = Apply(lambda x: x * 2 if x.max() > 8 else x + 1)
    report = twinrun.check(model, "trace", torch.randn(16, device="cuda"), reproducer="out")
    assert reproduce(faults(report)[0].reproducer).returncode == 1


def test_random_weights_on_the_device_are_the_same_in_each_worker():
    source = """
        import torch
        def model(): return torch.nn.Linear(8, 8, device="cuda")
        def example(): return (torch.randn(2, 8, device="cuda"),)
    """
    for name in ("a.py", "b.py"):
        write(name, source)
    run("check", "a.py", "b.py", status=0)


@pytest.mark.parametrize(("limit", "kind"), [("count", None), ("count / 4 * 4", "value"), ("count + 1", "memory")])
def test_cuda_cpp_kernel(limit, kind):
    import cupy

    source = f"""extern "C" __global__ void twice(const float* x, float* y, int count) {{
        int index = blockIdx.x * blockDim.x + threadIdx.x;
        if (index < {limit}) y[index] = 2 * x[index];
    }}"""
    kernel = cupy.RawKernel(source, "twice")

    def double(x):
        x = x.contiguous()
        y = torch.empty_like(x)
        kernel((len(x) // 128 + 1,), (128,), (x.data_ptr(), y.data_ptr(), cupy.int32(len(x))))
        return y

    report = twinrun.check(lambda x: x * 2, double, torch.randn(256, device="cuda"), dynamic=BATCH)
    assert report.verdict == ("differs" if kind else "same"), report
    assert {finding.kind for finding in faults(report)} == {kind} - {None}
