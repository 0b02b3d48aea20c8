"""A PyTorch model against OpenVINO, converted directly and by way of ONNX."""

import torch

import twinrun

model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Hardswish()).eval()
args = (torch.randn(1, 3, 32, 32),)

print(twinrun.assert_same(model, "openvino", args))
print(twinrun.assert_same(torch.onnx.export(model, args, dynamo=True, verbose=False).model_proto, "openvino"))
