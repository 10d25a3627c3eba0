"""From the same weights and batches, `scull train` follows PyTorch step by step."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load, save_file
from torch import nn, optim

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench" / "peers"))
import workloads

BATCH, STEPS, RATE = 4, 10, 0.01
MODELS = {  # Scull's name for it, the shape of an item, and the classes
    "mlp": ("mlp:dropout=0", (784,), 10),
    "resnet8": ("resnet8", (1, 28, 28), 10),
    "resnet18": ("resnet18", (3, 64, 64), 1000),
}
IN_BLOCK = {
    "body.0": "conv1",
    "body.1": "bn1",
    "body.3": "conv2",
    "body.4": "bn2",
    "skip.0": "downsample.0",
    "skip.1": "downsample.1",
}
MOMENTUM = "--optimizer sgd --momentum 0.9"


def with_momentum(parameters):
    return optim.SGD(parameters, RATE, momentum=0.9)


def layer_names(name, model):
    """Scull's name for each layer of the Sequential that has weights."""
    if name == "mlp":
        return {"0": "fc1", "3": "fc2", "6": "fc3"}
    names = {"0": "conv1", "1": "bn1", str(len(model) - 1): "fc"}
    blocks = [i for i, layer in enumerate(model) if isinstance(layer, workloads.Residual)]
    for number, index in enumerate(blocks):
        stage, place = divmod(number, 2 if name == "resnet18" else 1)
        names |= {f"{index}.{a}": f"layer{stage + 1}.{place}.{b}" for a, b in IN_BLOCK.items()}
    return names


def weights_of(name, model):
    names, weights = layer_names(name, model), {}
    for key, tensor in model.state_dict().items():
        layer, kind = key.rsplit(".", 1)
        if kind != "num_batches_tracked":
            weights[f"{names[layer]}.{kind}"] = tensor
    return weights


def train_in_torch(model, optimizer, inputs, targets, clip, schedule):
    scheduler = optim.lr_scheduler.LambdaLR(optimizer, schedule)
    steps = []
    for x, y in zip(inputs.split(BATCH), targets.split(BATCH), strict=True):
        optimizer.zero_grad()
        loss = workloads.cross_entropy(model(x), y)
        loss.backward()
        norm = nn.utils.clip_grad_norm_(model.parameters(), clip)
        steps.append([loss.item(), norm.item(), scheduler.get_last_lr()[0]])
        optimizer.step()
        scheduler.step()
    return steps


@pytest.fixture
def compare(trainer, tmp_path):
    def run(name, options, make_optimizer, *, f32=False, clip=math.inf, schedule=lambda k: 1):
        scull_name, item_shape, classes = MODELS[name]
        dtype, steps, tolerance = (torch.float32, 1, 1e-4) if f32 else (torch.float64, STEPS, 1e-8)
        torch.manual_seed(0)
        model = getattr(workloads, name)().to(dtype)
        for layer in model.modules():
            if isinstance(layer, nn.Dropout):
                layer.p = 0
        inputs = torch.randn(steps * BATCH, *item_shape, dtype=dtype)
        targets = torch.randint(classes, (steps * BATCH,))
        np.savez(tmp_path / "data.npz", input=inputs.numpy(), target=targets.numpy())
        save_file(weights_of(name, model), tmp_path / "start.safetensors")

        ours = trainer(
            f"--model {scull_name}{',' if ':' in scull_name else ':'}classes={classes} "
            f"--batch {BATCH} --steps {steps} --no-shuffle --lr {RATE} {options} "
            f"--precision {'f32' if f32 else 'f64'}",
            *([] if "--schedule" in options else ["--schedule", "constant"]),
            *("--data", tmp_path / "data.npz", "--init", tmp_path / "start.safetensors"),
        )
        optimizer = make_optimizer(model.parameters())
        theirs = train_in_torch(model, optimizer, inputs, targets, clip, schedule)
        measures = [[step["loss"], step["grad_norm"], step["lr"]] for step in ours.steps]
        np.testing.assert_allclose(measures, theirs, rtol=tolerance, atol=0)
        torch.testing.assert_close(
            load(ours.weights), weights_of(name, model), rtol=0, atol=tolerance
        )

    return run


@pytest.mark.parametrize("name", MODELS)
def test_ten_steps_in_f64(compare, name):
    compare(name, MOMENTUM, with_momentum)


@pytest.mark.parametrize("name", MODELS)
def test_one_step_in_f32(compare, name):
    compare(name, MOMENTUM, with_momentum, f32=True)


OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, RATE),
    "sgd --momentum 0.9 --nesterov": lambda p: optim.SGD(p, RATE, momentum=0.9, nesterov=True),
    "sgd --momentum 0.5 --weight-decay 0.1": lambda p: optim.SGD(p, RATE, 0.5, weight_decay=0.1),
    "adamw": lambda p: optim.AdamW(p, RATE, weight_decay=0),
    "adamw --betas 0.8,0.9 --weight-decay 0.1": lambda p: optim.AdamW(
        p, RATE, (0.8, 0.9), weight_decay=0.1
    ),
    "adagrad": lambda p: optim.Adagrad(p, RATE),
    "adagrad --weight-decay 0.1": lambda p: optim.Adagrad(p, RATE, weight_decay=0.1),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizers(compare, optimizer):
    compare("mlp", f"--optimizer {optimizer}", OPTIMIZERS[optimizer])


def test_clipping(compare):
    compare("mlp", f"{MOMENTUM} --clip 0.5", with_momentum, clip=0.5)


def test_micro_batches(compare):
    compare("mlp", f"{MOMENTUM} --micro-batch 3", with_momentum)


SCHEDULES = {
    "linear": lambda k: 1 - k / STEPS,
    "cosine": lambda k: (1 + math.cos(math.pi * k / STEPS)) / 2,
    "linear --warmup 3": lambda k: (k + 1) / 3 if k < 3 else 1 - (k - 3) / (STEPS - 3),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedules(compare, schedule):
    compare("mlp", f"{MOMENTUM} --schedule {schedule}", with_momentum, schedule=SCHEDULES[schedule])
