"""A batch is split only where no sample's result depends on the others. Each model here is also
run whole and in parts, so that the verdict is checked against what a split really does."""

import re
from pathlib import Path

import numpy as np
import pytest
from onnx_files import model, node, tensor, value
from run_files import metrics

SAMPLES = 200
CONSTANTS = {"first": [0], "last": [1], "end": [-1], "far": [-(2**40)], "all": [2**40]}
CONSTANTS |= {"zero": 0, "one": 1, "two": [2], "halves": [-1, 2, 32]}
CONSTANTS |= {"rows": [-1, 32], "wide": [-1, 64], "columns": [64, -1], "unit": np.ones(1, "f4")}
COUNT = "s = Shape h end=1; n = Squeeze s; r = Range zero n one"
LARGEST = f"{COUNT}; a = ArgMax h axis=1; c = Unsqueeze r last"

# From h, [samples, 64], to e, whose squares add up to each sample's loss.
MIXING = {
    "pairs": "t = Transpose h; e = MatMul h t",
    "centred": "m = ReduceMean h first; e = Sub h m",
    "Cox": "x2 = Exp h; c = CumSum x2 zero; e = Log c",
    "ListNet": "e = Softmax h axis=0",
    "flipped": "o = Slice h end far first end; e = Sub h o",
    "rolled": "a = Slice h last all first; b = Slice h first last first; "
    "o = Concat a b axis=0; e = Sub h o",
    "rolled by ids": f"{COUNT}; i = Sub r one; o = Gather h i; e = Sub h o",
    "ids from the data": "a = ArgMax h axis=1 keepdims=0; o = Gather h a; e = Sub h o",
    "reshaped for transposed": "t = Reshape h columns; o = Transpose t; e = Sub h o",
    "normalised over samples": "e = LayerNormalization h unit axis=0",
    "weighed by place": f"{COUNT}; c = Unsqueeze r last; k = Cast c to=1; e = Mul h k",
    "over the batch size": "s = Shape h end=1; k = Cast s to=1; e = Div h k",
    "counted": "s = Shape h; z = ConstantOfShape s; o = Exp z; c = CumSum o zero; e = Div h c",
}
APART = {
    "elementwise": "e = Tanh h",
    "within each": "c = CumSum h one; o = Slice c end far last end; e = Softmax o axis=1",
    "samples last": "t = Transpose h; q = Softmax t axis=0; e = Transpose q",
    "merged with another axis": "p = Reshape h rows; q = Softmax p axis=1; e = Reshape q wide",
    "interleaved": "p = Reshape h rows; a = Slice p first all first two; "
    "b = Slice p last all first two; e = Sub a b",
    "siamese": "o = Tanh h; p = Concat h o axis=0; q = Softmax p axis=1; s = Shape h end=1; "
    "a = Slice q first s first; b = Slice q s all first; e = Sub a b",
    "attention": "p = Reshape h halves; t = Transpose p perm=0,2,1; m = MatMul p t; e = Flatten m",
    "GatherElements": "a = ArgMax h axis=1; e = GatherElements h a axis=1",
    "GatherND": f"{LARGEST}; i = Concat c a axis=1; o = GatherND h i; e = Unsqueeze o last",
    "flat ids": f"{LARGEST}; d = Shape h start=1; b = Mul c d; i = Add b a; "
    "p = Reshape h end; e = Gather p i",
    "ScatterElements": "a = ArgMax h axis=1; o = ReduceMean h last; "
    "e = ScatterElements h a o axis=1 reduction=add",
}


def parse(line):
    words = line.split()
    settings = dict(word.split("=") for word in words[2:] if "=" in word)
    for name, text in settings.items():
        if not text.isalpha():
            settings[name] = [int(x) for x in text.split(",")] if "," in text else int(text)
    return node(" ".join(words[: len(words) - len(settings)]), **settings)


def write(lines, ending="y = ReduceSumSquare e last keepdims=0", width=192):
    rng = np.random.default_rng(0)
    tensors = [tensor(name, np.array(x)) for name, x in CONSTANTS.items()]
    tensors += [tensor("w", rng.normal(size=(width, 64)).astype("f4") / 20)]
    nodes = [parse(line) for line in f"h = MatMul x w; {lines}; {ending}".split("; ")]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", width])], tensors))
    np.savez("data.npz", x=rng.normal(size=(SAMPLES, width)), target=np.arange(SAMPLES) % 64)


def check(scull, options, mixes):
    words = f"net.onnx {options} --data data.npz --batch {SAMPLES} --precision f64 --optimizer sgd"
    train = f"train --model {words} --steps 1 --out"
    assert "mixes" not in scull(f"{train} whole").stderr
    assert ("mixes its samples" in scull(f"{train} parts --micro-batch 100").stderr) == mixes
    whole, parts = (metrics(run)[0]["loss"] for run in ("whole", "parts"))
    assert (parts != pytest.approx(whole, rel=1e-10)) == mixes
    if mixes:
        scull.refuses(f"{train} run --memory 400K", "mixes its samples", "--batch")
    else:
        assert scull.json(f"{train} run --memory 400K")["micro_batch"] < SAMPLES


@pytest.mark.parametrize("name", [*MIXING, *APART])
def test_a_loss_is_split_just_where_that_changes_nothing(scull, name):
    write((MIXING | APART)[name])
    check(scull, "--loss output", name in MIXING)


@pytest.mark.parametrize("name", ["centred", "samples last"])
def test_the_model_is_looked_at_whatever_the_loss(scull, name):
    write((MIXING | APART)[name], "y = Identity e")
    check(scull, "--loss cross-entropy", name in MIXING)


def test_an_extent_is_not_taken_for_the_batch(scull):
    """211 and 223 are the batch sizes that are tried."""
    for width in 211, 223:
        write("o = Mul x x; c = CumSum o one; p = MatMul c w; e = Add h p", width=width)
        words = "inspect net.onnx --data data.npz --loss output --batch 200 --memory 500K"
        assert scull.json(words)["micro_batch"] < SAMPLES


@pytest.mark.parametrize("command", ["eval run", "predict run --out p.csv"])
def test_evaluating_and_predicting_are_not_split_either(scull, command):
    write(MIXING["centred"], "y = Identity e")
    scull(f"train --model net.onnx --data data.npz --batch {SAMPLES} --steps 1 --out run")
    refusal = scull(f"{command} --data data.npz --memory 150K", status=1).stderr
    need = re.search(r"needs (\S+) MiB.*mixes its samples", refusal)[1]
    assert scull.json(f"{command} --data data.npz --memory {need}M")["micro_batch"] == SAMPLES
    assert "number of replicas" in scull("eval run --data data.npz --device cpu,cpu").stderr
