"""`--as static-runtime`. The C++ interface is tested in tests/libtorch."""

import torch
from torch import nn

import twinrun
from support import blamed_ops, faults, run, write
from torch_support import NET_FILE, ConvNet, image


def test_network_under_all_ten_settings():
    report = twinrun.assert_same(ConvNet(), "static-runtime", image(), dynamic=({0: "batch"},))
    assert "each trial ran under 10 settings of the runtime" in report.targets[0].notes


def test_from_the_command_line():
    run("check", write("net.py", NET_FILE), "--as", "static-runtime", status=0)


class Mixed(nn.Module):
    def forward(self, x: torch.Tensor, parts: list[torch.Tensor], dim: int = 0, scale: float = 1.0):
        return {"joined": torch.cat(parts, dim).cumsum(0) * scale, "x": x + 1}


def test_plain_and_nested_arguments():
    x = torch.randint(9, (2, 3))
    twinrun.assert_same(Mixed().eval(), "static-runtime", (x, [x + 1, x + 2]), {"scale": 2.0})


class Rectifier(nn.Module):
    def forward(self, x):
        return torch.relu(x).clone()


def test_real_fault_float64_after_float32():
    report = twinrun.check(Rectifier().eval(), "static-runtime", torch.randn(8))
    finding = faults(report)[0]
    assert (finding.kind, finding.optimizer_pass) == ("dtype", "enable_out_variant")
    assert "float64 follows" in finding.when
    assert blamed_ops(report).startswith("relu")
