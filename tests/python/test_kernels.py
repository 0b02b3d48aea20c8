"""Hand-written kernels: in Triton's interpreter, as a C++ extension, and as a problem and a solution file."""

import copy
import subprocess
import sys

import pytest
import torch
from torch import nn

import twinrun
from support import faults, refusal, report, run, write

TRITON_FILE = """
    import os

    os.environ["TRITON_INTERPRET"] = "1"
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def scale_rows(x, y, row_stride, column_stride, column_count, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        for block in range({block_count}):
            columns = block * BLOCK + tl.arange(0, BLOCK)
            values = tl.load(x + row * row_stride + columns * {column_stride}, mask=columns < column_count)
            tl.store(y + row * column_count + columns, 3 * values, mask=columns < column_count)

    def triple(x):
        y = x.new_empty(x.shape)
        scale_rows[(len(x),)](x, y, *x.stride(), x.shape[1], 128)
        return y

    def model():
        return triple
"""
REFERENCE_FILE = """
    import torch
    def model(): return lambda x: 3 * x
    def example(): return (torch.randn(2, 256),)
    DYNAMIC = ({1: "columns"},)
"""


def check_triton_kernel(*options, status, block_count="tl.cdiv(column_count, BLOCK)", column_stride="column_stride"):
    kernel = write("kernel.py", TRITON_FILE.format(block_count=block_count, column_stride=column_stride))
    return report("check", write("reference.py", REFERENCE_FILE), kernel, *options, status=status)


def run_pytest(directory):
    return subprocess.run([sys.executable, "-m", "pytest", "-q", directory], capture_output=True, text=True)


def test_triton_kernel_is_the_same():
    assert "4097" in check_triton_kernel(status=0)["targets"][0]["domain"]


def test_dropped_tail_is_described_and_its_test_passes_once_it_is_fixed():
    (finding,) = check_triton_kernel("--reproducer", "out", block_count="column_count // BLOCK", status=1)["findings"]
    assert "the last column of each row is NaN" in finding["why"]
    assert 'axis "columns" passes at multiples of 128' in finding["why"]
    assert "float32[2, 1]" in finding["why"]
    assert "1 failed" in run_pytest(finding["reproducer"]).stdout
    fixed = TRITON_FILE.format(block_count="tl.cdiv(column_count, BLOCK)", column_stride="column_stride")
    write("out/candidate_source.py", fixed)
    assert "1 passed" in run_pytest(finding["reproducer"]).stdout


def test_ignored_stride_is_named():
    (finding,) = check_triton_kernel("--reproducer", "out", column_stride=1, status=1)["findings"]
    assert 'passes if "x" is contiguous' in finding["why"]
    assert "1 failed" in run_pytest(finding["reproducer"]).stdout


EXTENSION = """
#include <ATen/ops/empty_like.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

at::Tensor twice(const at::Tensor& given, int64_t rounding) {
  const at::Tensor x = given.contiguous();
  at::Tensor y = at::empty_like(x);
  const int64_t count = rounding < 0 ? x.numel() : (x.numel() + rounding) / 8 * 8;
  for (int64_t k = 0; k < count; ++k) y.data_ptr<float>()[k] = k < x.numel() ? 2 * x.data_ptr<float>()[k] : 0;
  return y;
}

TORCH_LIBRARY(test_kernels, library) { library.def("twice(Tensor x, int rounding) -> Tensor"); }
TORCH_LIBRARY_IMPL(test_kernels, CPU, library) { library.impl("twice", twice); }
"""


def test_cpp_extension_with_a_tail_bug_or_a_write_past_the_end(tmp_path):
    from torch.utils.cpp_extension import load

    source = write("twice.cpp", EXTENSION)
    load("twice", [source], build_directory=str(tmp_path), is_python_module=False, extra_cflags=["-O0"])

    def check_kernel(rounding):
        def candidate(x):
            return torch.ops.test_kernels.twice(x, rounding)

        return twinrun.check(lambda x: 2 * x, candidate, torch.randn(64), dynamic="all")

    assert check_kernel(-1).verdict == "same"
    assert "multiples of 8" in faults(check_kernel(0))[0].why
    assert faults(check_kernel(7))[0].kind == "memory"


def hide_operators(function):
    """Makes a function look as a kernel does: it fills a new tensor, and no operator is seen doing so."""

    def run_kernel(*inputs):
        with torch._C._DisableTorchDispatch():
            values = function(*inputs)
        result = torch.empty(values.shape, dtype=values.dtype)
        with torch._C._DisableTorchDispatch():
            return result.copy_(values)

    return run_kernel


def truncate_to_tf32(x):
    return (x.contiguous().view(torch.int32) + 0x1000 & -0x2000).view(torch.float32)


def accumulate_in_half(a, b):
    total = a.new_zeros(len(a), b.shape[1])
    for left, right in zip(a.split(16, 1), b.split(16), strict=True):
        total += (left.float() @ right.float()).half()
    return total


@pytest.mark.parametrize(
    ("function", "dtype", "words"),
    [
        (lambda a, b: truncate_to_tf32(a) @ truncate_to_tf32(b), torch.float32, "TF32"),
        (lambda a, b: a.bfloat16().float() @ b.bfloat16().float(), torch.float32, "precision of bfloat16"),
        (accumulate_in_half, torch.float16, "float16 accumulator"),
    ],
)
def test_lost_accuracy_is_named(function, dtype, words):
    arguments = torch.randn(32, 2048, dtype=dtype), torch.randn(2048, 32, dtype=dtype)
    assert words in faults(twinrun.check(torch.matmul, hide_operators(function), arguments))[0].why


def test_reference_that_computes_in_numpy():
    def normalize(x):
        values = x.numpy().astype("float64")
        return torch.from_numpy(values / ((values**2).mean(-1, keepdims=True) + 1e-6) ** 0.5).float()

    def create_kernel(epsilon):
        return hide_operators(lambda x: x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt())

    twinrun.assert_same(normalize, create_kernel(1e-6), torch.randn(4, 64))
    assert twinrun.check(normalize, create_kernel(1e-5), torch.randn(4, 64)).verdict == "differs"


@pytest.mark.parametrize(("mode", "expected"), [("constant", "same"), ("replicate", "differs")])
def test_convolution_that_multiplies_its_padding(mode, expected):
    def reference(x, weight):
        return nn.functional.conv1d(x, weight, padding=1, groups=4)

    def convolve(x, weight):
        return (nn.functional.pad(x, (1, 1), mode).unfold(2, 3, 1) * weight).sum(-1)

    arguments = torch.randn(2, 4, 64), torch.randn(4, 1, 3)
    assert twinrun.check(reference, hide_operators(convolve), arguments).verdict == expected


@pytest.mark.parametrize(("floor", "expected"), [(0, "same"), (1e-5, "differs")])
def test_tanh_from_a_sigmoid(floor, expected):
    kernel = hide_operators(lambda x: (2 * (2 * x).sigmoid() - 1) * (x.abs() >= floor))
    assert twinrun.check(torch.tanh, kernel, torch.randn(4, 256)).verdict == expected


def test_all_infers_which_axes_vary_together():
    shapes = set()

    def observe(a, b):
        shapes.add((*a.shape, *b.shape))
        return a @ b

    twinrun.assert_same(torch.matmul, observe, (torch.randn(8, 8), torch.randn(8, 8)), dynamic="all")
    assert {(9, 8, 8, 8), (8, 9, 9, 8), (8, 8, 8, 9)} <= shapes
    assert all(inner == other for _, inner, other, _ in shapes)
    assert "fixed shapes" in str(twinrun.check(torch.matmul, observe, (torch.randn(8, 8), torch.randn(8, 8))))


def test_inferred_size_may_be_rejected_but_not_computed_wrong():
    def reject(x):
        assert len(x) % 8 == 0, "the length must be a multiple of 8"
        return x.cumsum(0)

    result = twinrun.assert_same(lambda x: x.cumsum(0), reject, torch.randn(16), dynamic="all")
    assert "multiple of 8" in str(result)
    assert not twinrun.check(lambda x: x.sum(), lambda x: x[: len(x) // 8 * 8].sum(), torch.randn(16), dynamic="all")


def test_offsets_past_32_bits_on_request():
    def wrap_offsets(x):
        return x * (torch.arange(len(x)) * x.stride(0) < 2**31)[:, None]

    x = torch.randn(4, 8).half()
    twinrun.assert_same(lambda x: x * 1, wrap_offsets, x)
    assert twinrun.check(lambda x: x * 1, wrap_offsets, x, large_offsets=True).verdict == "differs"


@pytest.mark.parametrize("is_cumulative", [False, True])
def test_empty_groups_keep_their_sum(is_cumulative):
    def create_group_sums(skips_empty):
        def sum_groups(x, groups):
            sizes = groups.diff() if is_cumulative else groups
            sums = [part.sum(0) for part in x.split(sizes.tolist()) if len(part) or not skips_empty]
            return torch.stack(sums + [x.new_zeros(4)] * (len(sizes) - len(sums)))

        return sum_groups

    arguments = torch.randn(12, 4), torch.tensor([0, 3, 7, 12] if is_cumulative else [3, 4, 5])
    twinrun.assert_same(create_group_sums(False), create_group_sums(False), arguments, dynamic=({0: "rows"},))
    assert "empty" in faults(twinrun.check(create_group_sums(False), create_group_sums(True), arguments))[0].when


def create_square(read_gradient):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, gradient):
            return 2 * context.saved_tensors[0] * read_gradient(gradient)

    return lambda x: Square.apply(x)


def test_backward_that_ignores_the_strides_of_its_gradient_differs():
    def assume_contiguous(gradient):
        return gradient.as_strided(gradient.shape, (gradient.shape[1], 1))

    x = torch.randn(4, 6)
    twinrun.assert_same(torch.square, create_square(torch.Tensor.contiguous), x, gradients=True)
    assert twinrun.check(torch.square, create_square(assume_contiguous), x, gradients=True).verdict == "differs"


@pytest.mark.parametrize(("factor", "expected"), [(3, "same"), (2, "differs")])
def test_gradient_of_a_library_operator(factor, expected):
    @torch.library.custom_op(f"test_kernels::cube_{factor}", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    cube.register_autograd(
        lambda ctx, gradient: factor * ctx.saved_tensors[0] ** 2 * gradient,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    assert twinrun.check(lambda x: x**3, lambda x: cube(x), torch.randn(8), gradients=True).verdict == expected


@pytest.mark.parametrize(("momentum", "expected"), [(0.9, "same"), (0.8, "differs")])
def test_compiled_training_step(momentum, expected):
    def create_step(model, momentum):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=momentum)

        @torch.enable_grad()
        def run_step(x):
            optimizer.zero_grad()
            loss = model(x).tanh().square().mean()
            loss.backward()
            optimizer.step()
            return loss.detach()

        return run_step

    model = nn.Linear(8, 8)
    compiled = torch.compile(create_step(copy.deepcopy(model), momentum), backend="aot_eager")
    assert twinrun.check(create_step(model, 0.9), compiled, torch.randn(4, 8)).verdict == expected


PROBLEM = """
    import torch
    from torch import nn

    class Model(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear = nn.Linear(width, width)

        def forward(self, x):
            return self.linear(x).relu()

    def get_inputs(): return [torch.randn(4, 16)]
    def get_init_inputs(): return [16]
"""
SOLUTION = """
    import os
    import torch
    from torch import nn

    class ModelNew(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.matrix, self.offset = nn.Parameter(torch.zeros(width, width)), nn.Parameter(torch.zeros(width))

        def forward(self, x):
            y = x @ self.matrix.T + self.offset
            return {}
"""


def test_problem_and_solution_files_share_their_weights():
    write("problem.py", PROBLEM)
    run("check", "problem.py", write("solution.py", SOLUTION.format("y.clamp(min=0)")), status=0)
    assert "goes first" in refusal("check", "solution.py", "problem.py")


def test_suite_screens_solutions_and_a_crash_costs_one_cell():
    bodies = {"right": "y.clamp(min=0)", "crashing": "os.abort()", "wrong": "y.clamp(0, 6)"}
    targets = [write(f"{name}.py", SOLUTION.format(body)) for name, body in bodies.items()]
    suite = write("suite.toml", f'[[model]]\nreference = "{write("problem.py", PROBLEM)}"\ntargets = {targets}')
    assert [cell["status"] for cell in report("suite", suite, status=1)["cells"]] == ["same", "differs", "differs"]


@pytest.mark.parametrize("create_result", [torch.zeros_like, torch.clone, lambda x: x], ids=["zeros", "clone", "input"])
@pytest.mark.parametrize(("limit", "expected"), [(None, "same"), (2048, "differs")])
def test_kernel_that_writes_to_an_initialized_tensor_gets_large_sizes(create_result, limit, expected):
    def create_kernel(count):
        def run_kernel(x):
            result = create_result(x)
            with torch._C._DisableTorchDispatch():
                result[:count] = 2 * x[:count]
            return result + 0

        return run_kernel

    def reference(x):
        return create_result(x).copy_(2 * x) + 0

    # The limit is no literal of the function, so only a kernel's sizes reach it.
    count = limit and torch.tensor(limit).numpy()
    assert twinrun.check(reference, create_kernel(count), torch.randn(16), dynamic=({0: "n"},)).verdict == expected
