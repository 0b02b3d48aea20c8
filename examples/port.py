"""A port from PyTorch to Paddle that forgets to transpose one square weight. The report names that layer."""

import torch  # Before Paddle, or their two OpenMP runtimes can deadlock.

# isort: split
import paddle

import twinrun

original = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 8), torch.nn.Linear(8, 2))
port = paddle.nn.Sequential(paddle.nn.Linear(4, 8), paddle.nn.Tanh(), paddle.nn.Linear(8, 8), paddle.nn.Linear(8, 2))
port.set_state_dict({name: (w if name == "2.weight" else w.t()).numpy() for name, w in original.state_dict().items()})

report = twinrun.check(original.eval(), port, torch.randn(3, 4))
print(report)
assert report.findings[0].culprits[0].node == "2"
