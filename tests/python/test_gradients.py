"""Gradients, and attributions through Captum."""

import pytest
import torch
from captum import attr
from torch import nn

import twinrun
from support import blamed_ops, faults
from torch_support import Apply, ConvNet, image


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.act, self.second = nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)
        self.eval()

    def forward(self, x, shift):
        return self.second(self.act(self.first(x) + shift)).tanh()


def example():
    return torch.randn(4, 6), torch.randn(1)


@pytest.mark.parametrize("target", ["script", "trace", "fx", "export", "compile:aot_eager"])
def test_gradients_of_a_correct_conversion(target):
    model = ConvNet()
    twinrun.assert_same(model, target, image(), gradients=True)
    assert all(parameter.grad is None for parameter in model.parameters())


class Careless(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].cos() * 1.01


def test_wrong_backward_pass_is_found_only_with_gradients():
    arguments = Apply(torch.sin), Apply(Careless.apply), torch.randn(16)
    assert twinrun.check(*arguments).verdict == "same"
    report = twinrun.check(*arguments, gradients=True)
    assert report.findings[0].outputs[0].name.startswith("input_gradients")
    assert "mul" in blamed_ops(report)


def test_parameter_gradients_are_compared_behind_a_softmax():
    class Holder(nn.Module):
        def __init__(self, leak):
            super().__init__()
            torch.manual_seed(1)
            self.layer, self.leak = nn.Linear(4, 4), leak

        def forward(self, x):
            bias = self.layer.bias * self.leak + self.layer.bias.detach() * (1 - self.leak)
            return nn.functional.linear(x, self.layer.weight, bias).softmax(-1)

    (finding,) = faults(twinrun.check(Holder(1.0), Holder(0.5), torch.randn(3, 4), gradients=True))
    assert [output.name for output in finding.outputs] == ["parameter_gradients['layer.bias']"]


def test_target_that_cannot_do_it_is_not_run():
    for options in ({"gradients": True}, {"through": lambda model, *args: -model(*args)}):
        report = twinrun.check(Net(), ["onnx-legacy", "trace"], example(), **options)
        assert [target.verdict for target in report.targets] == ["inconclusive", "same"]


BASELINES = torch.linspace(-1, 1, 18).reshape(3, 6)
METHODS = {
    "IntegratedGradients": {"n_steps": 8, "return_convergence_delta": True},
    "Saliency": {},
    "InputXGradient": {},
    "GradientShap": {"baselines": BASELINES, "n_samples": 3, "stdevs": 0.1, "return_convergence_delta": True},
    "FeatureAblation": {},
    "FeaturePermutation": {},
    "Occlusion": {"sliding_window_shapes": (2,)},
    "ShapleyValueSampling": {"n_samples": 3},
    "Lime": {"n_samples": 12},
    "KernelShap": {"n_samples": 12},
}


def attribution(name, noisy=False):
    def through(model, x, shift):
        method = getattr(attr, name)(lambda x, shift: model(x, shift.reshape(-1)[:1]))
        extra = {"nt_samples": 2, "stdevs": 0.1} if noisy else {}
        extra |= {"draw_baseline_from_distrib": True} if noisy and name == "GradientShap" else {}
        return (attr.NoiseTunnel(method) if noisy else method).attribute(
            x, target=1, additional_forward_args=(shift[None].expand(4, 1),), **METHODS[name] | extra
        )

    return through


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("noisy", [False, True], ids=["plain", "NoiseTunnel"])
@pytest.mark.parametrize("name", METHODS)
def test_attributions_agree_under_torchscript(name, noisy):
    twinrun.assert_same(Net(), ["script", "trace"], example(), through=attribution(name, noisy), trials=6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_deeplift_is_silently_wrong_on_a_traced_model():
    def through(model, x, shift):
        return attr.DeepLift(model).attribute(x, target=0, additional_forward_args=(shift.expand(4, 1),))

    report = twinrun.check(Net(), "trace", example(), through=through)
    assert (report.verdict, report.findings[0].kind) == ("differs", "value")


def test_data_parallel_runs_on_a_gpu_and_is_listed_without_one():
    report = twinrun.check(
        Net(), ["script", "data-parallel-script", "data-parallel-trace"], example(), through=attribution("Saliency")
    )
    elsewhere = "same" if torch.cuda.is_available() else "inconclusive"
    assert [target.verdict for target in report.targets] == ["same", elsewhere, elsewhere]
    assert [item.what for item in report.not_run if "no device" in item.why] == [
        t.name for t in report.targets if t.verdict != "same"
    ]


def test_data_parallel_wrapping_on_the_cpu():
    """Without a GPU, DataParallel calls its module directly. That still covers the wrapping."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    twinrun.assert_same(
        Net(),
        ["data-parallel-script", "data-parallel-trace"],
        (torch.randn(4, 6), torch.randn(4, 1)),
        device=device,
        gradients=True,
    )
