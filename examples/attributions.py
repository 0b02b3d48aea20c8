"""Do Captum's attributions survive tracing? Integrated gradients do. DeepLift silently does not."""

import torch
from captum.attr import DeepLift, IntegratedGradients

import twinrun

model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 3)).eval()
x = torch.randn(4, 6)

twinrun.assert_same(model, ["script", "trace"], x, gradients=True)
twinrun.assert_same(model, "trace", x, through=lambda m, x: IntegratedGradients(m).attribute(x, target=0, n_steps=8))

report = twinrun.check(model, "trace", x, through=lambda m, x: DeepLift(m).attribute(x, target=0))
print(report)
assert report.verdict == "differs"
