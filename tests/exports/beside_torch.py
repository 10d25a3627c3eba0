"""Trains one model in the command that SCULL names and in PyTorch, both in f64."""

import json
import os
import subprocess
import uuid
from pathlib import Path

import numpy as np
import torch
from cases import BATCH, RATE, STEPS
from safetensors.numpy import load_file
from torch.nn import functional


def command(*arguments):
    words = [os.environ["SCULL"], *map(str, arguments), "--threads", "1", "--json"]
    return subprocess.run(words, capture_output=True, text=True, check=False)


def succeeds(*arguments):
    done = command(*arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def save_data(inputs, labels, count=None):
    arrays = inputs if labels is None else inputs | {"target": labels}
    np.savez("data.npz", **{name: x[:count].numpy() for name, x in arrays.items()})


def train_in_scull(labels, rate=RATE, steps=STEPS, *options, model="net.onnx"):
    """Plain SGD on data.npz. Gives the losses and the run's folder."""
    run = Path(uuid.uuid4().hex)
    options += ("--loss", "output" if labels is None else "cross-entropy", "--precision", "f64")
    options += ("--optimizer", "sgd", "--batch", BATCH, "--no-shuffle", "--lr", rate)
    succeeds(
        "train", "--model", model, "--data", "data.npz", "--out", run, "--steps", steps, *options
    )
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line], run


def weights_of(run):
    return load_file(run / "model.safetensors")


def result_of(model, inputs, rows):
    batch = {k: x[rows].double() if x.is_floating_point() else x[rows] for k, x in inputs.items()}
    result = model(**batch)
    return getattr(result, "logits", result)


def loss_of(model, inputs, labels, step=0):
    rows = slice(step * BATCH, (step + 1) * BATCH)
    result = result_of(model, inputs, rows)
    if labels is None:
        return result.mean()
    return functional.cross_entropy(result.movedim(-1, 1), labels[rows])


def train_in_torch(model, inputs, labels, **options):
    """Gives the losses, and the first step's gradients."""
    optimizer, losses, gradients = torch.optim.SGD(model.parameters(), RATE, **options), [], {}
    for step in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model, inputs, labels, step)
        loss.backward()
        losses.append(loss.item())
        reached = ((k, p) for k, p in model.named_parameters() if p.grad is not None)
        gradients = gradients or {name: p.grad.numpy().copy() for name, p in reached}
        optimizer.step()
    return losses, gradients


def assert_close(ours, theirs, name=""):
    np.testing.assert_allclose(ours, theirs, 0, 1e-5 * np.abs(theirs).max() + 1e-9, err_msg=name)
