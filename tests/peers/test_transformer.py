"""A transformer's ops, and whole language models, against PyTorch's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from libscull import CONSTANTS, Library, struct, tensor
from safetensors.torch import load, save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench" / "peers"))
import workloads

# ---- Single ops, through the shared library ----

INPUT, OUTPUT, WEIGHT, GRADIENT = (CONSTANTS[x] for x in ("INPUT", "OUTPUT", "WEIGHT", "GRADIENT"))


class Graph:
    """graph.relu(x) calls scull_relu on it."""

    def __init__(self, scull):
        self.scull, self.handle = scull, scull.graph_new(scull.context)

    def __getattr__(self, name):
        return lambda *arguments: getattr(self.scull, name)(self.handle, *arguments)

    def declare(self, name, x):
        view = tensor(x.detach().numpy())
        value = self.input(name, view.dtype, view.rank, view.shape)
        if x.requires_grad:
            self.want_gradient(value)
        return value


@pytest.fixture(params=[torch.float32, torch.float64], ids=str)
def check(request):
    """Compares the output and the gradients. A tuple stands for random values of that shape."""
    dtype, scull, models = request.param, Library(), []
    g = Graph(scull)
    torch.manual_seed(0)

    def compare(ours, theirs, *inputs, weights=()):
        def drawn(x):
            return (2 * torch.randn(x, dtype=dtype)).requires_grad_() if type(x) is tuple else x

        given = {(INPUT, b"%d" % i): drawn(x) for i, x in enumerate(inputs)}
        y = ours(g, *(g.declare(name, x) for (_, name), x in given.items()))
        given |= {(WEIGHT, name): drawn(inputs[0][-1:]) for name in weights}
        wanted = theirs(*given.values())
        upstream = torch.randn(wanted.shape, dtype=dtype)
        (wanted * upstream).sum().backward()

        g.output(b"y", y)
        g.minimize(g.sum(g.mul(y, g.constant(upstream.numpy())), 0, None, False), None)
        models.append(model := scull.make("model_new", g.handle, None))
        for (role, name), x in given.items():
            scull.write(model, role, name, x.detach().numpy())
        scull.backward(model, None)

        def read(role, name, like):
            x = torch.empty(like.shape, dtype=like.dtype)
            scull.read(model, role, name, x.numpy())
            return x

        pairs = [(read(OUTPUT, b"y", wanted), wanted)]
        pairs += [(read(GRADIENT, n, x), x.grad) for (_, n), x in given.items() if x.requires_grad]
        for got, due in pairs:
            tolerance = (1e-5 if dtype == torch.float32 else 1e-12) * due.abs().max().item()
            torch.testing.assert_close(got, due, rtol=0, atol=tolerance)

    yield compare
    for model in models:
        scull.model_free(model)
    g.graph_free()
    scull.close(scull.context)


ACTIVATIONS = {"silu": F.silu, "gelu": F.gelu, "gelu_tanh": lambda x: F.gelu(x, approximate="tanh")}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations(check, name):
    check(lambda g, x: getattr(g, name)(x), ACTIVATIONS[name], (7, 131))


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_norms(check, name):
    check(
        lambda g, x: getattr(g, name)(b"n", x, 0.01),
        lambda x, *weights: getattr(F, name)(x, [131], *weights, eps=0.01),
        (3, 5, 131),
        weights=[b"n.weight", b"n.bias"] if name == "layer_norm" else [b"n.weight"],
    )


SOME_KEYS = torch.arange(2 * 37 * 131).reshape(2, 1, 37, 131) % 7 > 2
ATTENTIONS = {  # the queries' heads and positions, the keys', the mask, causal, the scale
    "plain": ((3, 37), (3, 131), None, False, None),
    "causal": ((2, 211), (2, 211), None, True, None),
    "causal with more keys": ((2, 37), (2, 131), None, True, 0.1),
    "causal with fewer keys": ((2, 131), (2, 37), None, True, None),
    "grouped heads": ((6, 37), (2, 37), None, True, None),
    "bool mask": ((3, 37), (3, 131), SOME_KEYS, False, None),
    "trained mask": ((3, 37), (1, 131), (3, 37, 131), False, None),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention(check, name):
    queries, keys, mask, causal, scale = ATTENTIONS[name]
    options = struct("attention_options", scale=scale or 0, causal=causal)
    check(
        lambda g, q, k, v, mask=None: g.attention(q, k, v, mask, options),
        lambda *inputs: F.scaled_dot_product_attention(
            *inputs, is_causal=causal, scale=scale, enable_gqa=True
        ),
        *((2, *shape, 19) for shape in (queries, keys, keys)),
        *([] if mask is None else [mask]),
    )


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary(check, interleaved):
    def as_complex_product(x, positions):
        angles = positions[:, None] * 500 ** -(torch.arange(19, dtype=torch.float64) / 19)
        pairs = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
        turned = torch.complex(*pairs) * torch.exp(1j * angles)
        return torch.stack([turned.real, turned.imag], -1 if interleaved else -2).flatten(-2).to(x)

    check(
        lambda g, x, positions: g.rotary(x, positions, 500.0, interleaved),
        as_complex_product,
        (2, 3, 7, 38),
        torch.tensor([0, 1, 2, 3, 50, 600, 999]),
    )


# ---- Whole models, on the King James Bible ----

BATCH = 8


@pytest.fixture(scope="module")
def bible(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "bible.txt"
    path.write_bytes(subprocess.check_output(["bible", "-l80", "gen1:1-rev22:21"]))
    return path


@pytest.fixture
def train_both(trainer, bible, tmp_path):
    """Without dropout, whose masks differ. Gives our run, their losses and their weights."""

    def train(dtype, steps, context, layers, width, heads):
        torch.manual_seed(0)
        model = workloads.Gpt(256, context, layers, width, heads, 0).to(dtype)
        save_file(model.state_dict(), tmp_path / "start.safetensors")
        ours = trainer(
            f"--model gpt-mini:layers={layers},width={width},heads={heads},dropout=0 "
            f"--context {context} --batch {BATCH} --steps {steps} --no-shuffle --optimizer adamw "
            f"--lr 0.001 --weight-decay 0.01 --schedule constant --precision f{8 * dtype.itemsize}",
            *("--data", bible, "--init", tmp_path / "start.safetensors"),
        )
        tokens = torch.tensor(list(bible.read_bytes()[: steps * BATCH * context + 1]))
        inputs, targets = (part.view(steps, BATCH, context) for part in (tokens[:-1], tokens[1:]))
        optimizer, losses = torch.optim.AdamW(model.parameters(), 0.001), []
        for x, y in zip(inputs, targets, strict=True):
            optimizer.zero_grad()
            loss = workloads.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return ours, losses, model.state_dict()

    return train


def test_ten_steps_in_f64(train_both):
    ours, losses, weights = train_both(torch.float64, 10, context=37, layers=2, width=24, heads=3)
    np.testing.assert_allclose([step["loss"] for step in ours.steps], losses, rtol=1e-8)
    torch.testing.assert_close(load(ours.weights), dict(weights), rtol=0, atol=1e-8)


def test_gpt_mini_follows_the_loss_curve(train_both):
    ours, losses, _ = train_both(torch.float32, 30, context=128, layers=4, width=256, heads=4)
    assert losses[-1] < 0.6 * losses[0]
    np.testing.assert_allclose([step["loss"] for step in ours.steps], losses, rtol=1e-3)


def test_gpt_mini_in_three_fifths_of_its_memory(trainer, bible):
    inspect = [os.environ["SCULL"], "inspect", "gpt-mini", "--json"]
    peak_mib = json.loads(subprocess.check_output(inspect))["peak_mib"]
    options = "--model gpt-mini --steps 5 --data", bible
    whole, fitted = trainer(*options), trainer(*options, "--memory", f"{0.6 * peak_mib}M")
    assert fitted.summary["recomputed"] > 0 or fitted.summary["micro_batch"] < BATCH
    torch.testing.assert_close(load(fitted.weights), load(whole.weights), rtol=0, atol=1e-5)
