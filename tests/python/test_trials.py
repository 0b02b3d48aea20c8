"""Faults that the example hides, each of another kind."""

import dataclasses
import pickle
from collections import namedtuple

import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.nn.functional as F
from torch import nn

import twinrun
from support import blamed_ops, faults, graph, node, randn
from torch_support import Apply

TABLE = torch.arange(400.0).reshape(100, 4)

# name: (reference, a port with a fault, example)
PORTS = {
    "remainder's sign": (lambda x: x % 3, lambda x: x.fmod(3), lambda: torch.rand(16) * 9),
    "rounding half up": (lambda x: x.round(), lambda x: (x + 0.5).floor(), lambda: torch.rand(16) * 9),
    "missing upper clip": (F.relu6, F.relu, lambda: torch.randn(16)),
    "strict threshold": (lambda x: (x >= 0.75).float(), lambda x: (x > 0.75).float(), lambda: torch.rand(16)),
    "unstable softmax": (
        lambda x: x.softmax(-1),
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        lambda: torch.randn(2, 8),
    ),
    "missing epsilon": (lambda x: F.normalize(x), lambda x: x / x.norm(dim=1, keepdim=True), lambda: torch.randn(3, 8)),
    "truncating division": (lambda n: n // 4, lambda n: n.div(4, rounding_mode="trunc"), lambda: torch.arange(12)),
    "integers through floats": (lambda n: n + 1, lambda n: (n.float() + 1).long(), lambda: torch.arange(12)),
    "short table": (lambda ids: TABLE[ids], lambda ids: TABLE[ids.clamp(max=90)], lambda: torch.tensor([[1, 5, 7, 2]])),
    "ignored mask": (
        lambda x, mask: (x * mask).sum(-1) / mask.sum(-1).clamp(min=1),
        lambda x, mask: x.mean(-1),
        lambda: (torch.randn(2, 6), torch.ones(2, 6, dtype=torch.long)),
    ),
    "lost duplicates": (
        lambda x, i: torch.zeros(8).index_add(0, i, x),
        lambda x, i: torch.zeros(8).index_copy(0, i, x),
        lambda: (torch.randn(4), torch.tensor([0, 2, 5, 7])),
    ),
    "sign of zero": (torch.sign, lambda x: torch.where(x < 0, -1.0, 1.0), lambda: torch.randn(16)),
}


@pytest.mark.parametrize("name", PORTS)
def test_hidden_fault_is_found_with_a_true_witness(name):
    reference, candidate, example = PORTS[name]
    args = example()
    args = args if isinstance(args, tuple) else (args,)
    torch.testing.assert_close(candidate(*args), reference(*args))
    report = twinrun.check(Apply(reference), Apply(candidate), args)
    assert report.verdict == "differs"
    finding = faults(report)[0]
    assert "the example passes" in finding.when
    assert not torch.equal(candidate(*finding.inputs), reference(*finding.inputs))


def test_traced_branch_names_the_line_that_decides():
    def function(x):
        if x.max() > 40:
            return x / 2
        return x * 2

    (finding,) = faults(twinrun.check(Apply(function), "trace", torch.randn(8)))
    assert finding.stage == "capture"
    assert finding.culprits[0].source == f"{__file__}:{function.__code__.co_firstlineno + 1}"


def test_traced_size_is_found_only_where_the_axis_is_dynamic():
    model, x = Apply(lambda x: x.sum(0) / len(x)), torch.randn(4, 3)
    assert twinrun.check(model, "trace", x).verdict == "same"
    (finding,) = faults(twinrun.check(model, "trace", x, dynamic=({0: "batch"},)))
    assert 'axis "batch"' in finding.when
    assert "div" in finding.culprits[0].op


def test_dynamic_axes_come_from_the_candidate_and_stay_equal():
    model = graph([node("Add", ["a", "b"], ["y"])], {"a": ["n", 2], "b": ["n", 2]})
    sizes = set()

    def reference(a, b):
        sizes.add((len(a), len(b)))
        return a + b

    twinrun.assert_same(reference, model, (randn(3, 2), randn(3, 2, seed=1)))
    assert {(0, 0), (1, 1), (4, 4), (9, 9)} <= sizes
    assert all(a == b for a, b in sizes)


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += x
        return x + self.total


def test_state_that_one_side_keeps_is_one_finding():
    (finding,) = faults(twinrun.check(Counter().eval(), "onnx", torch.randn(4)))
    assert finding.kind == "state"


def test_input_changed_by_one_side():
    assert faults(twinrun.check(Apply(torch.relu), Apply(torch.relu_), torch.rand(8)))[0].kind == "mutation"


def test_output_overwritten_by_a_later_call():
    buffer = np.zeros(4, np.float32)
    (finding,) = faults(twinrun.check(lambda x: x * 2, lambda x: np.multiply(x, 2, out=buffer), randn(4)))
    assert (finding.kind, len(finding.earlier_calls)) == ("state", 2)


def test_candidate_that_is_not_repeatable():
    generator = np.random.default_rng(0)
    (finding,) = faults(twinrun.check(lambda x: x, lambda x: x + generator.random(4, np.float32), randn(4)))
    assert "not repeatable" in finding.why


def test_difference_on_nan_alone_is_an_edge():
    arguments = Apply(lambda x: x.clamp(min=0)), Apply(lambda x: torch.fmax(x, torch.zeros(()))), torch.randn(8)
    report = twinrun.check(*arguments)
    assert (report.verdict, [finding.severity for finding in report.findings]) == ("same", ["edge"])
    assert twinrun.check(*arguments, strict=True).verdict == "differs"
    assert twinrun.check(*arguments[:2], torch.tensor([1.0, torch.nan])).verdict == "differs"


def test_range_keeps_trials_inside_it():
    arguments = lambda x: np.abs(x), lambda x: x, np.abs(randn(8))
    assert twinrun.check(*arguments).verdict == "differs"
    assert twinrun.check(*arguments, range={"x": (0, 255)}).verdict == "same"


def test_every_real_sample_is_used():
    samples = [(np.full(4, value, np.float32),) for value in (1, 2, 12345)]
    report = twinrun.check(lambda x: x, lambda x: np.where(x == 12345, 0, x), inputs=samples)
    assert "sample 3" in faults(report)[0].when


def test_seed_fixes_the_trials_and_a_trial_replays():
    arguments = Apply(F.relu6), Apply(F.relu), torch.randn(16)
    first, other = (faults(twinrun.check(*arguments, seed=seed))[0] for seed in (3, 4))
    again = twinrun.check(*arguments, seed=3, trial=first.trial)
    assert again.targets[0].trials == 2
    assert torch.equal(again.findings[0].inputs[0], first.inputs[0])
    assert not torch.equal(other.inputs[0], first.inputs[0])


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    extra: torch.Tensor | None = None


torch.export.register_dataclass(Scores, serialized_type_name="tests.Scores")
Pair = namedtuple("Pair", "low high")


class Keywords(nn.Module):
    def forward(self, x, scale=1.0, *, parts, mode="sum"):
        total = x * scale + parts["a"] + parts["b"][0]
        return Scores(total), Pair(total.min(), total.max()), None


@pytest.mark.parametrize("target", ["export", "onnx", "compile:eager"])
def test_keywords_plain_arguments_and_nested_outputs(target):
    kwargs = {"parts": {"a": torch.randn(4), "b": [torch.randn(4)]}, "mode": "sum"}
    twinrun.assert_same(Keywords().eval(), target, (torch.randn(4), 2.0), kwargs)


def test_fault_behind_a_keyword_gives_its_witness_as_keywords():
    report = twinrun.check(
        lambda x, *, bias: x + bias.abs(), lambda x, *, bias: x + bias, torch.randn(4), {"bias": torch.rand(4)}
    )
    assert report.findings[0].kwargs["bias"].min() < 0
    assert "abs" in blamed_ops(report)


def test_earlier_call_that_the_reference_rejects_is_not_held_against_the_candidate():
    model = graph([node("Resize", ["x", "", "scales"], ["y"], mode="cubic")], {"x": [1, 1, 4, 4], "scales": [4]})
    twinrun.assert_same(model, args=(randn(1, 1, 4, 4), np.float32([1, 1, 2, 2])))


@pytest.mark.parametrize("size", [np.int64(10), np.float32(10)])
def test_input_that_is_a_size_stays_small(size):
    steps = [node("Cast", ["n"], ["end"], to=1), node("Range", ["start", "end", "step"], ["y"])]
    model = graph(steps, {"n": (size.dtype, [])}, constants={"start": np.float32(0), "step": np.float32(1)})
    twinrun.record(model, "r.safetensors", np.asarray(size))
    assert max(tensor.size for tensor in safetensors.numpy.load_file("r.safetensors").values()) < 100


def test_list_of_outputs_that_grows_with_the_batch():
    twinrun.assert_same(lambda x: list(x), lambda x: list(x + 0), randn(2, 3), dynamic=({0: "batch"},))


def test_output_that_is_empty_on_inputs_like_the_example_shows_nothing():
    def model(x):
        return x, x[x > 20]

    assert twinrun.check(model, model, randn(16)).verdict == "inconclusive"


LIMITS = {"window": 300, "area": 4096}

# name: (a model with a path that only a distant size takes, its example, its dynamic axes)
DISTANT_SIZES = {
    "from a setting": (lambda x: x[: LIMITS["window"]] if x.shape[0] > LIMITS["window"] else x * 1, (9, 2), {0: "n"}),
    "through min": (lambda x: x[: min(x.size(0), LIMITS["window"])], (9, 2), {0: "n"}),
    "downwards": (lambda x: -x if 20 < x.shape[0] < LIMITS["window"] else x, (900, 2), {0: "n"}),
    "after a stride": (lambda x: -x if x[::4].shape[0] > LIMITS["window"] else x, (16, 2), {0: "n"}),
    "in a tensor": (lambda x: -x if torch.arange(x.shape[0]).max() + 1 > LIMITS["window"] else x, (9, 2), {0: "n"}),
    "an area": (lambda x: -x if x.shape[0] * x.shape[1] > LIMITS["area"] else x, (8, 8), {0: "h", 1: "w"}),
}


@pytest.mark.parametrize("name", DISTANT_SIZES)
def test_size_that_python_compares_is_crossed(name):
    function, shape, axes = DISTANT_SIZES[name]
    report = twinrun.check(Apply(function), "trace", torch.randn(shape), dynamic=(axes,))
    assert faults(report)[0].stage == "capture"
    assert "arange" not in faults(report)[0].why


def test_costly_model_crosses_a_near_size_and_says_which_it_leaves():
    class Windowed(nn.Embedding):
        def forward(self, ids):
            return super().forward(ids[-self.window :] if ids.shape[0] > self.window else ids).sum(0)

    def check(window, **options):
        model = Windowed(100_000, 64).eval()
        model.window = window
        return twinrun.check(model, "trace", torch.arange(8), dynamic=({0: "length"},), **options)

    assert check(512).verdict == "differs"
    assert 'trace, axis "length" past 131072' in [item.what for item in check(131_072).not_run]
    assert check(131_072, inputs=[(torch.arange(200_000) % 9,)]).verdict == "differs"


@pytest.mark.parametrize(
    "condition", [lambda x: x.sum() > 2000, lambda x: 290 < x[0].item() < LIMITS["window"] + 4], ids=["sum", "item"]
)
def test_value_that_python_compares_is_crossed(condition):
    report = twinrun.check(Apply(lambda x: -x if condition(x) else x), "trace", torch.linspace(-1, 1, 8))
    assert blamed_ops(report).startswith(("bool(gt(sum", "item("))


def test_watched_sizes_act_and_pickle_as_plain_numbers():
    seen = []

    def model(x):
        seen.append(x.shape[0] * 2)
        return x.new_full((x.shape[0] + 1, x.numel() // 2), x.size(1) ** -0.5), x.shape[0]

    twinrun.assert_same(model, model, torch.randn(4, 6), dynamic=({0: "n"},))
    assert {type(size) for size in pickle.loads(pickle.dumps(seen))} == {int}


def test_call_that_raises_is_its_own_witness():
    model = Apply(lambda x: torch.cat([part.softmax(0) for part in x.split(16)]))
    finding = faults(twinrun.check(model, "trace", torch.randn(12), dynamic=({0: "n"},)))[0]
    assert (len(finding.inputs[0]) > 16, finding.earlier_calls) == (True, [])


def test_candidate_that_keeps_a_scratch_tensor_names_the_write():
    kept = torch.zeros(4)

    def reference(x):
        return torch.zeros(4).add_(x) * 2

    (finding,) = faults(twinrun.check(reference, lambda x: kept.add_(x) * 2, torch.randn(4)))
    assert finding.culprits[0].source == f"{__file__}:{reference.__code__.co_firstlineno + 1}"


def test_long_sum_of_equal_terms_is_an_edge_where_the_steps_are_hidden():
    def candidate(x):
        return x.cumsum(1)[:, -1] if x.min() == x.max() else x.sum(1)

    report = twinrun.assert_same(lambda x: x.sum(1), candidate, np.abs(randn(4, 20_000)))
    assert [finding.severity for finding in report.findings] == ["edge"]


@pytest.mark.parametrize(
    ("dtype", "error", "options"),
    [("float32", 1e-4, {}), ("float64", 1e-7, {}), ("float32", 2e-7, {"exact": True})],
    ids=["few terms", "float64", "exact"],
)
def test_hidden_steps_excuse_no_more_than_they_could_round(dtype, error, options):
    def candidate(x):
        return x * (1 + error) if x.std() < 1e-6 else x

    assert twinrun.check(lambda x: x, candidate, randn(16).astype(dtype), **options).verdict == "differs"
