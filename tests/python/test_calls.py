"""Calls as users make them: objects, scalars, strides, state and compilers."""

import collections
import copy

import pytest
import torch
from torch import nn

import twinrun
from support import faults


class Slots:
    __slots__ = ("values",)

    def __init__(self, values):
        self.values = values


class Cache:
    def __init__(self):
        self.layers = [Slots(torch.randn(2, 4))]


class Encoding(collections.UserDict):
    def get_values(self):
        return self["values"]


@pytest.mark.parametrize(
    ("argument", "read"),
    [
        (Slots(torch.randn(8)), lambda argument: argument.values),
        (Cache(), lambda argument: argument.layers[0].values),
        (Encoding(values=torch.randn(8)), lambda argument: argument.get_values()),
    ],
)
def test_tensors_inside_objects_are_varied_and_compared(argument, read):
    def reference(argument):
        return Slots(read(argument).relu())

    assert twinrun.check(reference, lambda given: Slots(read(given).clamp(min=0)), (argument,)).verdict == "same"
    assert twinrun.check(reference, lambda given: Slots(read(given).clamp(0, 6)), (argument,)).verdict == "differs"


def test_each_call_gets_its_own_copy_of_an_object():
    def decode(x, cache):
        cache.layers.append(Slots(x))
        return x * len(cache.layers) + cache.layers[0].values

    cache = Cache()
    assert twinrun.check(decode, decode, (torch.randn(2, 4), cache)).verdict == "same"
    assert len(cache.layers) == 1


def test_each_sample_keeps_its_scalars():
    x = torch.randn(4)
    report = twinrun.check(lambda x, scale: x * scale, lambda x, scale: x * 2, (x, 2), inputs=[(x, 3)])
    assert report.verdict == "differs"
    with pytest.raises(twinrun.UsageError, match="other arguments"):
        twinrun.record(lambda x, scale: x * scale, "r.safetensors", (x, 2), inputs=[(x, 3)])


def test_generator_is_read_to_its_end():
    def create_stream(last_scale):
        return lambda x: (x * scale for scale in (1, last_scale))

    assert twinrun.check(create_stream(2), create_stream(2), torch.randn(4)).verdict == "same"
    assert twinrun.check(create_stream(2), create_stream(3), torch.randn(4)).verdict == "differs"


def test_candidate_that_ignores_strides_differs():
    def ignore_strides(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2

    report = twinrun.check(lambda x: x * 2, ignore_strides, torch.randn(4, 6))
    assert report.verdict == "differs"
    assert twinrun.check(lambda x: x * 2, ignore_strides, torch.randn(6, 4).t(), trials=1).verdict == "differs"


def create_kernel(written_count):
    """Writes through a pointer, as a Triton or C++ kernel does."""

    def double(x):
        result = torch.empty(x.shape)
        count = written_count(x.numel())
        with torch._C._DisableTorchDispatch():
            if result.untyped_storage().nbytes() >= 4 * (result.storage_offset() + count):
                result.as_strided([count], [1]).copy_(torch.cat([x * 2, x])[:count])
        return result

    return double


def test_unwritten_elements_and_writes_past_the_end_are_faults():
    def check_kernel(written_count):
        return twinrun.check(lambda x: x * 2, create_kernel(written_count), torch.randn(64), dynamic=({0: "n"},))

    assert check_kernel(lambda count: count).verdict == "same"
    assert faults(check_kernel(lambda count: count // 32 * 32))[0].kind == "value"
    assert faults(check_kernel(lambda count: count + (count % 2)))[0].kind == "memory"


def test_buffers_are_compared_after_the_call():
    reference = nn.BatchNorm1d(4)
    report = twinrun.check(reference, nn.BatchNorm1d(4, momentum=0.11), torch.randn(8, 4))
    assert faults(report)[0].kind == "state"
    assert "running_" in faults(report)[0].message
    assert twinrun.check(reference, copy.deepcopy(reference), torch.randn(8, 4)).verdict == "same"
    assert reference.num_batches_tracked == 0


def create_training_step(**options):
    torch.manual_seed(0)
    model = nn.Linear(300, 300)
    optimizer = torch.optim.Adam(model.parameters(), **options)

    @torch.enable_grad()
    def run_step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return run_step, model, optimizer


@pytest.mark.parametrize(("options", "expected"), [({}, "same"), ({"betas": (0.9, 0.99)}, "differs")])
def test_optimizer_state_is_compared_and_restored(options, expected):
    reference, model, optimizer = create_training_step()
    weight = model.weight.detach().clone()
    assert twinrun.check(reference, create_training_step(**options)[0], torch.randn(4, 300)).verdict == expected
    assert torch.equal(model.weight, weight)
    assert model.weight.grad is None
    assert not optimizer.state


def test_module_compiled_in_place_runs_compiled():
    reference = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    candidate = copy.deepcopy(reference)
    candidate.compile(backend=lambda graph, example: lambda *inputs: [y + 1 for y in graph(*inputs)])
    assert twinrun.check(reference, candidate, torch.randn(2, 4), trials=2).verdict == "differs"


def test_compiler_that_never_runs_is_inconclusive():
    def double(x):
        return x * 2

    with torch.compiler.set_stance("force_eager"):
        report = twinrun.check(double, torch.compile(double, backend="eager"), torch.randn(4))
    assert report.verdict == "inconclusive"
    assert "ran eagerly" in str(report)


def test_running_out_of_memory_is_no_fault_of_the_model():
    def candidate(x):
        if len(x) > 4:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return x.tanh()

    report = twinrun.check(torch.tanh, candidate, torch.randn(4), dynamic=({0: "n"},))
    assert report.verdict == "inconclusive"
    assert not report.findings


@pytest.mark.parametrize("axis", [("n", 3, 9), torch.export.Dim("n", min=3, max=9)])
def test_trials_stay_inside_a_declared_range_and_reach_its_ends(axis):
    sizes = set()

    def observe(x):
        sizes.add(len(x))
        return x.tanh()

    assert twinrun.check(torch.tanh, observe, torch.randn(4), dynamic=({0: axis},)).verdict == "same"
    assert (min(sizes), max(sizes)) == (3, 9)
