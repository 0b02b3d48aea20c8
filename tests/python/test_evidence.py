"""`same` needs evidence: coverage goals, and waivers that cover only the elements which their witness moves."""

import copy
import re
import shlex

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import twinrun
from support import faults, run, write
from torch_support import Apply

BATCH = ({0: "batch"},)


def list_unmet(report):
    return [goal.name for goal in report.coverage if goal.is_required and not goal.is_met]


class Padded(nn.Module):
    """A model with a weight that no call uses."""

    def __init__(self, function, unused_size):
        super().__init__()
        self.function = function
        self.unused = nn.Parameter(torch.zeros(unused_size))
        self.eval()

    def forward(self, x):
        return self.function(x)


TRIGGERS = {
    "correct": lambda x: x.tanh().cumsum(0),
    "value": lambda x: torch.where(x > 37, 0, x).tanh().cumsum(0),
    "slice": lambda x: x[-300:].tanh().cumsum(0),
    "size branch": lambda x: x.tanh().cumsum(0) * (2 if x.shape[0] > 700 else 1),
    "value branch": lambda x: x.tanh().cumsum(0) * (2 if (x < -55).any() else 1),
}


@pytest.mark.parametrize("unused_size", [1, 30_000_000])
@pytest.mark.parametrize("trigger", TRIGGERS)
def test_unused_weight_changes_no_verdict(trigger, unused_size):
    models = (Padded(TRIGGERS[name], unused_size) for name in ("correct", trigger))
    report = twinrun.check(*models, torch.randn(6, 4), dynamic=BATCH)
    assert report.verdict == ("same" if trigger == "correct" else "differs"), report


@pytest.mark.parametrize("trigger", ["correct", "value", "slice", "value branch"])
def test_recording_gives_the_live_verdict(trigger):
    reference, x = Apply(TRIGGERS[trigger]), torch.randn(6, 4)
    twinrun.record(reference, "reference.safetensors", x, dynamic=BATCH)
    for candidate in (Apply(TRIGGERS["correct"]), reference):
        live = twinrun.check(reference, candidate, x, dynamic=BATCH)
        assert twinrun.check("reference.safetensors", candidate, x).verdict == live.verdict
        assert (live.verdict == "same") == (candidate is reference or trigger == "correct")


def test_budget_that_skips_a_trial_is_inconclusive():
    report = twinrun.check(torch.tanh, torch.tanh, torch.randn(4), budget=1e-9)
    assert report.verdict == "inconclusive"
    assert "--budget" in str(report)


def test_every_again_line_reproduces_its_finding():
    source = """
        import torch
        def model(): return lambda x: {}
        def example(): return (torch.randn(4, 3),)
        DYNAMIC = ({{0: "batch"}},)
    """
    write("a.py", source.format("(x.relu(), x.sum(0))"))
    write("b.py", source.format("(x.clamp(0, 6), x[:7].sum(0))"))
    printed = run("check", "a.py", "b.py", status=1).stdout
    pairs = re.findall(r"fault: (.*)\n(?:.*\n)*?\s+again\s+twinrun (.*)", printed)
    assert pairs
    for message, command in pairs:
        assert message in run(*shlex.split(command), status=1).stdout


def test_branch_that_no_trial_takes_is_an_unmet_goal():
    def gate(x):
        return x * 2 if (x.sin().sum() - x.cos().sum() - 0.123).abs() < 1e-5 else x + 1

    report = twinrun.check(gate, lambda x: x + 1, torch.randn(16))
    assert report.verdict == "inconclusive"
    (name,) = list_unmet(report)
    assert name.startswith("the branch at")
    assert twinrun.check(gate, lambda x: x + 1, torch.randn(16), allow_unmet="the branch at*").verdict == "same"


def test_branch_on_positions_is_no_goal_at_a_fixed_size():
    def scale(x):
        return x * 2 if torch.arange(len(x)).max() > 100 else x + 1

    assert twinrun.check(scale, scale, torch.randn(16)).verdict == "same"


def test_output_that_never_varies_is_an_unmet_goal():
    def detect(x):
        return (x.sin().sum(1) > 1e3).float()

    report = twinrun.check(detect, lambda x: torch.zeros(len(x)), torch.randn(2, 16))
    assert report.verdict == "inconclusive"
    assert list_unmet(report) == ['output "0"']


def reverse_ties(x):
    return x.shape[1] - 1 - x.flip(1).topk(3).indices


def one_pass_norm(x, epsilon=1e-5):
    mean = x.mean(1, keepdim=True)
    return (x - mean) * ((x * x).mean(1, keepdim=True) - mean * mean + epsilon).rsqrt()


# The reference, a candidate that only a waiver accepts, and that candidate with a fault in the same trials.
WAIVERS = {
    "tie": (lambda x: x.topk(3).indices, reverse_ties, lambda x: reverse_ties(x.clamp(max=30))),
    "non-finite reference": (
        lambda x: x.log(),
        lambda x: x.abs().log(),
        lambda x: torch.cat([x[:, :1].clamp(max=30), x[:, 1:]], 1).abs().log(),
    ),
    "unspecified NaN": (
        lambda x: x.argmax(1),
        lambda x: x.nan_to_num(-torch.inf, torch.inf, -torch.inf).argmax(1),
        lambda x: x.argmax(1) * ~x.isnan().any(),
    ),
    "ill conditioning": (lambda x: F.layer_norm(x, [8]), one_pass_norm, lambda x: one_pass_norm(x, 1e-4)),
    "empty input": (
        lambda x: x.exp(),
        lambda x: x.exp().view(len(x), -1),
        lambda x: x.exp().squeeze(0).view(len(x), -1)[:9],
    ),
}


@pytest.mark.parametrize("kind", WAIVERS)
def test_fault_beside_a_waiver_still_fails(kind):
    reference, waived, faulty = WAIVERS[kind]
    x = torch.rand(4, 8) + 0.1
    report = twinrun.check(reference, waived, x, dynamic=BATCH)
    assert report.verdict == "same", report
    assert {finding.severity for finding in report.findings} == {"edge"}
    assert twinrun.check(reference, waived, x, dynamic=BATCH, strict=True).verdict == "differs"
    assert faults(twinrun.check(reference, faulty, x, dynamic=BATCH))


@pytest.mark.parametrize("neighbor", [-1e9, -torch.inf, torch.nan])
def test_masked_logit_or_nan_hides_nothing_beside_it(neighbor):
    def pad(x):
        return F.pad(x, (0, 1), value=neighbor)

    x = torch.randn(4, 8)
    assert twinrun.check(lambda x: pad(x.sigmoid()), lambda x: pad(1 / (1 + (-x).exp())), x).verdict == "same"
    assert twinrun.check(lambda x: pad(x.tanh()), lambda x: pad(x.tanh() * 1.001), x).verdict == "differs"


def test_rare_embedding_row_is_looked_up():
    reference = nn.Embedding(50_000, 8)
    candidate = copy.deepcopy(reference)
    candidate.weight.data[31_337] = 0
    report = twinrun.check(reference, candidate, torch.tensor([[1, 2, 3]]))
    assert report.verdict == "differs"
    assert 31_337 in faults(report)[0].inputs[0]


def test_report_states_the_tested_domain():
    report = twinrun.check(torch.tanh, torch.tanh, torch.randn(4, 3), dynamic=({0: ("batch", 2, 50)},))
    assert report.verdict == "same"
    assert re.search(r"batch\D+2\D+50", report.targets[0].domain)
    assert report.targets[0].domain in str(report)


@pytest.mark.parametrize("candidate", [lambda x: x[-100:].sum(0), lambda x: np.where(x == 37, 0, x).sum(0)])
def test_literals_of_a_model_without_a_graph_are_tried(candidate):
    assert twinrun.check(lambda x: x.sum(0), candidate, np.arange(8).reshape(4, 2), dynamic=BATCH).verdict == "differs"


class RingBuffer(nn.Module):
    def __init__(self, capacity):
        super().__init__()
        self.register_buffer("history", torch.zeros(capacity, 4), persistent=False)
        self.call_count = 0

    def forward(self, x):
        self.history[self.call_count % len(self.history)] = x
        self.call_count += 1
        return self.history.sum(0)


@pytest.mark.parametrize(("capacity", "expected"), [(64, "same"), (32, "differs")])
def test_sequence_is_longer_than_a_buffer(capacity, expected):
    assert twinrun.check(RingBuffer(64), RingBuffer(capacity), torch.randn(4)).verdict == expected


def test_distances_by_a_product_are_rounding_and_a_thousandth_more_is_not():
    def expand_square(x):
        squares = x.square().sum(1)
        return (squares[:, None] + squares - 2 * x @ x.T).clamp(min=0).sqrt()

    x = torch.randn(30, 8)
    assert twinrun.check(lambda x: torch.cdist(x, x), expand_square, x).verdict == "same"
    assert twinrun.check(lambda x: torch.cdist(x, x), lambda x: expand_square(x) * 1.001, x).verdict == "differs"


def test_structured_input_is_varied_by_scaling():
    x = torch.randn(4, 4)
    twinrun.assert_same(Apply(torch.linalg.cholesky), "trace", x @ x.T + torch.eye(4))


def create_attention(masked_score):
    def attend(x, mask):
        scores = (x @ x.mT / 2).masked_fill(mask[:, None] == 0, masked_score)
        return scores.softmax(-1) @ x

    return attend


def test_wholly_masked_sequence_is_waived_but_nan_or_a_fault_beside_it_is_not():
    def reference(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask[:, None] != 0)

    def harm_neighbors(x, mask):
        return create_attention(-1e30)(x, mask) * torch.where(mask.any(1).all(), 1.0, 1.01)

    arguments = torch.randn(2, 6, 4), torch.tensor([[1] * 6, [1] * 4 + [0] * 2])
    limits = {"x": (-3, 3)}
    report = twinrun.check(reference, create_attention(-1e30), arguments, range=limits)
    assert report.verdict == "same", report
    assert "empty input" in {finding.waiver for finding in report.findings}
    for faulty in (create_attention(-torch.inf), harm_neighbors):
        assert twinrun.check(reference, faulty, arguments, range=limits).verdict == "differs"


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: (-F.max_pool1d(x.sigmoid(), 2)).relu(), "same"),
        (lambda x: F.leaky_relu(y := x.softmax(1)) - y, "same"),
        (lambda x: (x.tanh() - 2).clamp(min=-0.5), "same"),
        (lambda x: (x.sum().sin() * 1e-30 - 1).relu().expand(4), "inconclusive"),
    ],
)
def test_ranges_prove_an_output_constant_and_nothing_else_does(function, expected):
    assert twinrun.check(function, function, torch.randn(2, 8)).verdict == expected


def test_output_that_is_provably_constant_need_not_vary():
    def cancel(x):
        return (x - x.amax(1, keepdim=True)).relu() + 1

    assert twinrun.check(cancel, cancel, torch.randn(2, 8)).verdict == "same"
    assert twinrun.check(cancel, lambda x: cancel(x) + (x > 50), torch.randn(2, 8)).verdict == "differs"
