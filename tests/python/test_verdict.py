"""Correct conversions are the same, faulty ones differ, and a check that could not fail says so."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import twinrun
from support import faults, graph, mlp, node, randn, scaled, with_attribute, with_weight
from torch_support import Apply, ConvNet, encoder, exported, image


@pytest.mark.parametrize(
    "target", ["script", "trace", "freeze", "fx", "export", "onnx", "onnx-legacy", "compile:aot_eager"]
)
def test_correct_conversion_is_the_same(target):
    report = twinrun.assert_same(ConvNet(), target, image(), dynamic=({0: "batch"},))
    assert report.targets[0].trials > 20


@pytest.mark.parametrize("target", ["compile", pytest.param("aoti", marks=pytest.mark.slow)])
def test_inductor_is_the_same(target):
    twinrun.assert_same(nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU()).eval(), target, torch.randn(4, 8))


def test_transformer_is_the_same():
    twinrun.assert_same(encoder(), "onnx", torch.randn(2, 12, 32))


@pytest.mark.parametrize("total", [lambda x: x.sum(-1), lambda x: x.cumsum(-1)], ids=["sum", "cumsum"])
def test_long_sum_is_rounding_and_a_thousandth_more_is_not(total):
    x = torch.rand(2, 400_000)
    assert twinrun.check(Apply(total), exported(Apply(total), (x,)), x).verdict == "same"
    assert twinrun.check(Apply(total), exported(Apply(lambda x: total(x) * 1.001), (x,)), x).verdict == "differs"


def test_fault_in_tiny_outputs_is_found():
    x = torch.randn(64)
    report = twinrun.check(Apply(lambda x: x.tanh() * 1e-9), Apply(lambda x: x.sigmoid() * 1e-9), x)
    assert report.verdict == "differs"


def test_one_wrong_element_in_a_million_is_found():
    def candidate(x):
        y = x * 2
        y[777_777] *= 1.0001
        return y

    (finding,) = faults(twinrun.check(lambda x: x * 2, candidate, randn(1_000_000) + 5))
    assert finding.outputs[0].worst[0]["index"] == [777_777]


def test_epsilon_that_the_example_hides_is_found():
    model, x = nn.LayerNorm(32).eval(), torch.randn(4, 32) * 20
    faulty, _ = with_attribute(exported(model, (x,)), "LayerNormalization", "epsilon", 1e-12)
    (finding,) = faults(twinrun.check(model, faulty, x))
    assert "smaller" in finding.when
    assert "epsilon" in finding.why


def test_epsilon_that_no_input_shows_is_an_edge():
    model = nn.Sequential(nn.Embedding(9, 32, _weight=torch.randn(9, 32) * 99), nn.LayerNorm(32)).eval()
    ids = torch.arange(6)
    faulty, culprit = with_attribute(exported(model, (ids,)), "LayerNormalization", "epsilon", 1e-12)
    (finding,) = twinrun.check(model, faulty, ids).findings
    assert (finding.severity, finding.culprits[0].node, finding.culprits[0].module) == ("edge", culprit, "1")


def test_one_pass_variance_of_nearly_equal_values_is_an_edge():
    """A bias makes small inputs nearly equal."""

    def normalize_in_one_pass(x):
        mean = (x := x + 30).mean(1, keepdim=True)
        return (x - mean) * ((x * x).mean(1, keepdim=True) - mean * mean + 1e-9).rsqrt()

    model = Apply(lambda x: F.layer_norm(x + 30, [32], eps=1e-9))
    report = twinrun.assert_same(model, normalize_in_one_pass, torch.randn(4, 32) * 10)
    assert "ill conditioning" in {finding.waiver for finding in report.findings}
    assert twinrun.check(model, normalize_in_one_pass, torch.randn(4, 32) / 100).verdict == "differs"


def test_allowance_for_a_one_pass_variance_hides_no_fault():
    from benchmarks.verdicts import faulty_case

    assert faulty_case(61717)[0] != "missed"  # A weight is 0.1% off, before a group norm of nearly equal values.


def test_sequences_that_end_in_the_example_share_its_probes():
    calls = []

    def reference(x):
        calls.append(x.copy())
        return np.cumsum(x)

    def count(trials):
        calls.clear()
        twinrun.assert_same(reference, lambda x: np.cumsum(x) * np.float32(1 + 2e-6), randn(4000), trials=trials)
        return len(calls)

    assert count(1) > 2
    assert count(3) - count(2) == 2  # The example, twice.


def test_random_graphs():
    from benchmarks.verdicts import correct_case, faulty_case

    assert [correct_case(seed)[0] for seed in range(25)] == ["same"] * 25
    assert {faulty_case(seed)[0] for seed in range(25, 50)} <= {"located", "among"}


def test_argmax_may_flip_inside_the_noise_but_not_outside():
    head, x = nn.Linear(256, 500), torch.randn(512, 256)
    assert (
        twinrun.check(
            Apply(lambda x: head(x).argmax(-1)),
            lambda x: (x.double() @ head.weight.double().T + head.bias).argmax(-1),
            x,
        ).verdict
        == "same"
    )
    assert (
        twinrun.check(Apply(lambda x: head(x).argmax(-1)), lambda x: (x @ head.weight.T).argmax(-1), x).verdict
        == "differs"
    )


@pytest.mark.parametrize(
    ("function", "options", "reason"),
    [
        (lambda x: None, {}, "no values"),
        (lambda x: x[:0], {}, "no values"),
        (lambda x: x * np.nan, {}, "only NaN"),
        (lambda x: x * 1e-6, {"atol": 1e-3}, "zeros would pass"),
    ],
)
def test_check_that_could_not_fail_is_inconclusive(function, options, reason):
    report = twinrun.check(function, function, randn(8), **options)
    assert report.verdict == "inconclusive"
    assert reason in str(report)
    assert not report


def test_given_tolerances_replace_the_noise():
    faulty = with_weight(mlp(), "w2", scaled(1.001))
    assert twinrun.check(mlp(), faulty).verdict == "differs"
    assert twinrun.check(mlp(), faulty, atol={"y": 0.05}).verdict == "same"
    with pytest.raises(twinrun.UsageError, match="not an output"):
        twinrun.check(mlp(), mlp(), atol={"z": 0.05})


def test_exact_tells_zero_from_minus_zero():
    assert twinrun.check(lambda x: x * 0 + 0.0, lambda x: x * 0, randn(8), exact=True).verdict == "differs"
    assert twinrun.check(lambda x: x * 3, lambda x: x * 3, randn(8), exact=True).verdict == "same"


@pytest.mark.parametrize(
    ("candidate", "kind"),
    [
        (lambda x: (x[None], x), "shape"),
        (lambda x: (x.astype("float64"), x), "dtype"),
        (lambda x: (x,), "structure"),
        (lambda x: (x, None), "structure"),
        (lambda x: 1 / 0, "error"),
    ],
)
def test_kinds(candidate, kind):
    assert faults(twinrun.check(lambda x: (x, x), candidate, randn(4)))[0].kind == kind


def test_every_failing_output_is_named():
    report = twinrun.check(
        lambda x: {"a": x, "b": [x, x], "c": x}, lambda x: {"c": -x, "b": [x, x + 1], "a": x}, randn(4)
    )
    assert [output.name for output in report.findings[0].outputs] == ["b[1]", "c"]


def test_outputs_selects_by_name():
    def reference(x):
        return {"y": np.maximum(x, 0), "extra": x}

    relu = graph([node("Relu", ["x"], ["y"])], {"x": [4]})
    assert twinrun.check(reference, relu, randn(4)).findings[0].kind == "structure"
    assert twinrun.check(reference, relu, randn(4), outputs="y").verdict == "same"
    assert twinrun.check(reference, relu, randn(4), outputs="extra").verdict == "differs"


def test_caller_gets_model_inputs_and_random_state_back():
    model, (x,) = ConvNet().train(), image()
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}, x.clone()
    states = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    twinrun.assert_same(model, "trace", x)
    assert twinrun.compare((dict(model.state_dict()), x), before, atol=0)
    assert states == (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist())


def test_dropout_compares_where_the_random_state_is_shared():
    model = nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.5))
    twinrun.assert_same(model, ["script", "trace"], torch.randn(4, 16))


def test_dropout_against_onnx_suggests_eval_and_blames_nothing():
    report = twinrun.check(nn.Sequential(nn.Linear(16, 16), nn.Dropout(0.5)), "onnx-legacy", torch.randn(4, 16))
    assert (report.verdict, report.findings) == ("inconclusive", [])
    assert "eval()" in str(report)


def test_conversion_that_raises_is_reported_and_the_others_run():
    report = twinrun.check(Apply(lambda x: x if x.sum() > 0 else x.clone()), ["fx", "trace"], torch.randn(4))
    assert [target.verdict for target in report.targets] == ["inconclusive", "same"]
    assert report.verdict == "inconclusive"
    assert "the conversion failed" in report.not_run[0].why


class TestOnnxProgram:
    def test_brings_its_own_reference_and_inputs(self):
        program = torch.onnx.export(Apply(lambda x: x.log()), (torch.randn(8),), dynamo=True, verbose=False)
        twinrun.assert_same(program)
        twinrun.assert_same(program, args=(torch.randn(8),), rtol=1e-4, atol=1e-5)

    def test_names_the_output_that_differs(self):
        program = torch.onnx.export(
            nn.Tanh().eval(), (torch.randn(8),), dynamo=True, verbose=False, output_names=["score"]
        )
        next(iter(program.model.graph)).op_type = "Softsign"
        with pytest.raises(AssertionError, match='output "score"'):
            twinrun.assert_same(program)

    def test_says_what_it_lacks(self):
        program = torch.onnx.export(nn.Tanh().eval(), (torch.randn(8),), dynamo=True, verbose=False)
        program.exported_program._example_inputs = None
        with pytest.raises(twinrun.UsageError, match="no example inputs"):
            twinrun.assert_same(program)
        program.exported_program = None
        with pytest.raises(twinrun.UsageError, match="no exported_program"):
            twinrun.assert_same(program)


@pytest.mark.parametrize("length", [7, 400, 512])
def test_fourier_transform_by_another_method_is_rounding_and_a_thousandth_more_is_not(length):
    def spectrum(factor):
        return Apply(lambda x: torch.view_as_real(torch.fft.rfft(x)) * factor)

    x = torch.randn(3, length)
    twinrun.assert_same(spectrum(1), "onnx", x)
    assert twinrun.check(spectrum(1), spectrum(1.001), x).verdict == "differs"


def test_conversion_that_writes_a_broken_file_is_reported_and_the_others_run():
    """The exporter gives an input and an output of the identity one name."""
    report = twinrun.check(nn.Identity(), ["onnx", "trace"], torch.randn(4))
    assert [target.verdict for target in report.targets] == ["inconclusive", "same"]
    assert "cycle" in report.not_run[0].why


HIDDEN_ROUNDING = {
    "mse": (F.mse_loss, lambda: (torch.randn(300, 1000), torch.randn(300, 1000))),
    "nll": (F.nll_loss, lambda: (-torch.rand(50_000, 5), torch.randint(5, (50_000,)))),
    "var": (torch.var, lambda: (torch.randn(500, 1000),)),
    "logsumexp": (lambda x: x.logsumexp(-1), lambda: (torch.randn(2, 200_000),)),
    "instance_norm": (F.instance_norm, lambda: (torch.randn(1, 2, 400, 400).relu(),)),
    "dot": (torch.matmul, lambda: (torch.rand(2, 200_000), torch.rand(200_000, 2))),
    "interpolate": (lambda x: F.interpolate(x, size=701, mode="linear"), lambda: (torch.randn(1, 2, 300),)),
}


@pytest.mark.parametrize("name", HIDDEN_ROUNDING)
def test_long_sum_or_axis_inside_an_operator_is_rounding_and_a_thousandth_more_is_not(name):
    torch.manual_seed(0)
    function, example = HIDDEN_ROUNDING[name]
    args = example()
    twinrun.assert_same(Apply(function), "onnx", args)
    assert twinrun.check(Apply(function), Apply(lambda *x: function(*x) * 1.001), args).verdict == "differs"


def test_model_that_caches_what_it_computed_from_its_parameters():
    class Cached(nn.Linear):
        def forward(self, x):
            return super().forward(x) + self.cache["cpu"][0]

    model = Cached(4, 4).eval()
    model.cache = {"cpu": (model.bias * 2,)}
    twinrun.assert_same(model, "trace", torch.randn(2, 4))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: torch.fft.irfft(torch.fft.rfft(x)), (2, 4000)),
        (lambda x: torch.fft.fftn(x).real, (3, 3001, 7)),
        (
            lambda x: F.interpolate(F.interpolate(x, size=30_001, mode="linear"), size=9001, mode="linear"),
            (1, 1, 20_000),
        ),
    ],
    ids=["there and back", "three axes", "resampled twice"],
)
def test_widest_allowances_together_hide_no_thousandth(function, shape):
    report = twinrun.check(Apply(function), Apply(lambda x: function(x) * 1.001), torch.randn(shape), trials=1)
    assert report.verdict == "differs"


class TestNoiseOfTheExample:
    """A costly model's other trials start from it."""

    x = np.abs(randn(100_000)) + 1

    def test_spares_their_probes(self):
        calls = []

        def reference(x):
            calls.append(x)
            return np.cumsum(x.reshape(-1, 50), 1)

        def count(trials):
            calls.clear()
            twinrun.assert_same(
                reference, lambda x: np.cumsum(x.reshape(-1, 50), 1) * np.float32(1 + 6e-7), self.x, trials=trials
            )
            return len(calls)

        assert count(1) > count(6) - count(4) == 2

    def test_hides_no_fault_where_it_is_large(self):
        def model(error):
            return lambda x: (x + 1000) - 1000 if x.max() > 0.1 else x * np.float32(1000 * (1 + error))

        (finding,) = faults(twinrun.check(model(0), model(1e-5), self.x))
        assert "smaller" in finding.when


@pytest.mark.parametrize(("gain", "expected"), [(1, "same"), (1.001, "differs")])
def test_candidate_may_be_exact_where_the_reference_has_lost_its_digits(gain, expected):
    def reference(x):
        return torch.nn.functional.layer_norm(x * 6e17 * (x.abs().mean() > 5) + x, [64])

    def candidate(x):
        wide = x.double()
        return (reference(wide) * torch.where(wide.abs().mean() < 0.01, gain, 1)).float()

    assert twinrun.check(reference, candidate, torch.randn(4, 64)).verdict == expected


def test_fault_in_the_same_trial_as_the_reference_s_lost_digits_still_fails():
    def reference(x):
        factors = torch.tensor([[6e17], [0], [0], [0]]) * (x.abs().mean() > 5)
        return torch.nn.functional.layer_norm(x * factors + x, [64])

    def create_candidate(gain):
        gains = torch.tensor([[1], [gain], [1], [1]])
        return lambda x: (reference(x.double()) * torch.where(x.abs().mean() > 5, gains, 1)).float()

    report = twinrun.assert_same(reference, create_candidate(1.0), torch.randn(4, 64))
    assert "ill conditioning" in {finding.waiver for finding in report.findings}
    assert twinrun.check(reference, create_candidate(1.001), torch.randn(4, 64)).verdict == "differs"
