"""Checks resnet18 against its ONNX export, and then against an export in which one batch norm has another epsilon."""

import copy
import logging
import sys
import warnings

import torch
import torchvision

import twinrun

# The exporter's warnings are about PyTorch's own internals.
warnings.simplefilter("ignore")
logging.disable(logging.WARNING)

torch.manual_seed(0)
model = torchvision.models.resnet18().eval()
args = (torch.randn(1, 3, 224, 224),)

correct = twinrun.check(model, "onnx", args)
print(correct, end="\n\n")

modified = copy.deepcopy(model)
modified.layer3[1].bn1.eps = 1e-3
faulty = twinrun.check(model, torch.onnx.export(modified, args, dynamo=True, verbose=False), args)
print(faulty)

sys.exit((correct.verdict, faulty.verdict) != ("same", "differs"))
