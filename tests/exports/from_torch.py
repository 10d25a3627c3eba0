"""Exports each model of the zoo in four ways, with what PyTorch makes of training it.

Usage: from_torch.py FOLDER [PATTERN...]
"""

import copy
import sys
from fnmatch import fnmatch
from pathlib import Path

import torch
import zoo
from cases import BATCH, RATE, STEPS, TORCH_EXPORTS, is_made, save_case
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval


def export(model, inputs, way, path):
    """The default ways bake in a batch of 2. The others are those that the docs recommend."""
    example = tuple(x[:2] for x in inputs.values())
    options = {"input_names": list(inputs), "output_names": ["result"], "verbose": False}
    options["dynamo"] = way.startswith("dynamo")
    if way == "dynamo-whole":
        options["optimize"] = False
    if way == "legacy-whole":
        options |= {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
        options["dynamic_axes"] = {name: {0: "batch"} for name in [*inputs, "result"]}
    torch.onnx.export(copy.deepcopy(model).eval(), example, path, **options)


def fold_batch_norms(model):
    for block in model.eval().modules():
        if isinstance(block, nn.Sequential) and isinstance(block[-1], nn.BatchNorm2d):
            block[0], block[1] = fuse_conv_bn_eval(block[0], block[1]), nn.Identity()


def loss_of(name, result, target):
    if name == "embedding":
        return functional.binary_cross_entropy(result, target)
    if name == "mlp":
        return functional.nll_loss(result.log(), target)
    return functional.cross_entropy(result if name == "unet" else result.movedim(-1, 1), target)


def make(build, way, folder):
    torch.manual_seed(0)
    model, inputs, targets = build()
    with torch.no_grad():
        for parameter in model.parameters():
            if not parameter.any():  # an export may drop zeros; equal values it only merges
                parameter += 0.01
    export(model, inputs, way, folder / "model.onnx")
    if not way.endswith("whole"):
        fold_batch_norms(model)
    model.train().double().requires_grad_()
    optimizer, losses, gradients = torch.optim.SGD(model.parameters(), RATE), [], {}
    for step in range(STEPS):
        *batch, target = (
            x[step * BATCH : (step + 1) * BATCH].to(torch.double if x.is_floating_point() else None)
            for x in (*inputs.values(), targets)
        )
        optimizer.zero_grad()
        loss = loss_of(build.__name__, model(*batch), target)
        loss.backward()
        losses.append(loss.item())
        gradients = gradients or {k: p.grad.numpy().copy() for k, p in model.named_parameters()}
        optimizer.step()
    arrays = {k: x.numpy() for k, x in inputs.items()}
    save_case(folder, arrays, targets.numpy(), losses, gradients)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for way in TORCH_EXPORTS:
        for build in zoo.MODELS:
            folder = Path(sys.argv[1]) / f"{build.__name__}-{way}"
            if any(fnmatch(folder.name, p) for p in sys.argv[2:] or "*") and not is_made(folder):
                make(build, way, folder)
