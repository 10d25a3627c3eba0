"""Exports a model of exported_models.py, or times its step and prints one JSON line.

Usage: torch_exported.py export FOLDER NAME...
       torch_exported.py time NAME

Each model is exported by both exporters, in the ways that keep batch norm. Work on images is timed
in both memory formats, and the faster counts.
"""

import copy
import json
import sys
from pathlib import Path

import exported_models
import numpy as np
import timing
import torch
import workloads
from torch.nn import functional

BUILT_IN = ("resnet8", "gpt-mini")


def make(name):
    torch.manual_seed(0)
    if name not in BUILT_IN:
        return getattr(exported_models, name)()
    model, _, batch, _ = workloads.make(name, "cpu")
    (x,), target = batch()
    return model, {"input": x}, target


def export(folder, name):
    model, inputs, target = make(name)
    example = tuple(x[:2] for x in inputs.values())
    options = {"input_names": list(inputs), "output_names": ["result"], "verbose": False}
    dynamo = {"optimize": False}
    legacy = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING}
    legacy["do_constant_folding"] = False
    legacy["dynamic_axes"] = {key: {0: "batch"} for key in [*inputs, "result"]}
    for exporter, way in ("legacy", legacy), ("dynamo", dynamo):
        path = folder / f"{name}-{exporter}.onnx"
        torch.onnx.export(copy.deepcopy(model).eval(), example, path, **options, **way)
    np.savez(folder / f"{name}.npz", **inputs, target=target)


def time_step(name, memory_format):
    model, inputs, target = make(name)
    inputs = [x.to(memory_format=memory_format) if x.dim() == 4 else x for x in inputs.values()]
    model.to(memory_format=memory_format).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=0, fused=True)
    loss_of = functional.cross_entropy if target.dim() == 3 else workloads.cross_entropy

    def step(_):
        optimizer.zero_grad()
        loss_of(model(*inputs), target).backward()
        optimizer.step()

    step(0)
    return timing.median_ms(step), inputs[0].dim() == 4, len(target)


if sys.argv[1] == "export":
    for name in sys.argv[3:]:
        export(Path(sys.argv[2]), name)
else:
    ms, has_images, items = time_step(sys.argv[2], torch.contiguous_format)
    if has_images:
        ms = min(ms, time_step(sys.argv[2], torch.channels_last)[0])
    print(json.dumps({"ms": ms, "batch": items, "version": torch.__version__}))
