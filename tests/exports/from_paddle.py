"""Exports a convolutional net through paddle2onnx, with what PaddlePaddle makes of training it.

Usage: from_paddle.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import paddle
import paddle2onnx
from cases import BATCH, RATE, STEPS, is_made, save_case
from paddle import nn


def make(folder):
    paddle.seed(0)
    model = nn.Sequential(
        nn.Conv2D(3, 8, 3, padding=1, bias_attr=False), nn.BatchNorm2D(8), nn.ReLU(),
        nn.MaxPool2D(2), nn.Conv2D(8, 8, 3), nn.Hardswish(), nn.Flatten(),
        nn.Linear(8 * 4 * 4, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 5),
    )  # fmt: skip
    model.eval()
    spec = paddle.static.InputSpec([None, 3, 12, 12], "float32", "image")
    paddle.jit.save(model, str(folder / "saved"), [spec])
    files = (str(folder / name) for name in ("saved.json", "saved.pdiparams", "model.onnx"))
    paddle2onnx.export(*files, opset_version=13, optimize_tool="None")

    random = np.random.default_rng(0)
    images = random.standard_normal((STEPS * BATCH, 3, 12, 12), np.float32)
    targets = random.integers(5, size=STEPS * BATCH)
    model.train()
    trained = {k: p for k, p in model.named_parameters() if not p.stop_gradient}
    optimizer = paddle.optimizer.SGD(RATE, list(trained.values()))
    losses, gradients = [], {}
    for x, y in zip(np.split(images, STEPS), np.split(targets, STEPS), strict=True):
        optimizer.clear_grad()
        loss = nn.functional.cross_entropy(model(paddle.to_tensor(x)), paddle.to_tensor(y))
        loss.backward()
        losses.append(loss.item())
        gradients = gradients or {p.name: p.grad.numpy() for p in trained.values()}
        optimizer.step()
    save_case(folder, {"image": images}, targets, losses, gradients)


if __name__ == "__main__" and not is_made(Path(sys.argv[1]) / "paddle"):
    make(Path(sys.argv[1]) / "paddle")
