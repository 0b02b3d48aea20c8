"""A Paddle network in dygraph mode, against its static graph and Paddle Inference."""

import paddle

import twinrun

model = paddle.vision.models.LeNet()
x = paddle.rand([2, 1, 28, 28])

print(twinrun.assert_same(model, "paddle-static", x))  # In training mode, with a shared seed.
model.eval()
print(twinrun.assert_same(model, ["paddle-static", "paddle-inference"], x, dynamic=({0: "batch"},)))
