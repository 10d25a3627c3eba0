"""--memory: recomputation first, then micro-batches, then what the step would need."""

import re
from pathlib import Path

import numpy as np
import pytest
from image_files import network
from onnx_files import model, node, tensor, value
from run_files import metrics, model_bytes, weights

GPT = "gpt-mini:layers=4,width=16,heads=2 --context 32 --batch 12 --precision f64"
TRAIN = f"train --model {GPT} --data text --steps 4"


@pytest.fixture(autouse=True)
def text_file(scull):
    """Of 29 windows, so that an epoch ends with a short batch."""
    Path("text").write_bytes(bytes(np.random.default_rng(0).integers(1, 256, 930, np.uint8)))


def peak(report):
    return report["arena_bytes"] + report["tensor_bytes"]


@pytest.mark.parametrize(("share", "is_split"), [(0.6, False), (0.25, True)])
def test_less_memory_gives_the_same_weights(scull, share, is_split):
    limit = int(share * peak(scull.json(f"inspect {GPT}")))
    planned = scull.json(f"inspect {GPT} --memory {limit}")
    assert peak(planned) <= limit
    assert planned["micro_batch"] < 12 if is_split else planned["recomputed"] > 0

    scull(f"{TRAIN} --out whole")
    messages = scull(f"{TRAIN} --memory {limit} --out run").stderr
    assert f"with {planned['micro_batch'] if is_split else 12} of 12 samples" in messages
    for name, wanted in weights("whole").items():
        np.testing.assert_allclose(weights("run")[name], wanted, rtol=0, atol=1e-10)
    scores = [scull.json(f"eval {run} --data text --batch 29") for run in ("run", "whole")]
    assert scores[0]["test_loss"] == pytest.approx(scores[1]["test_loss"], rel=1e-10)


@pytest.mark.parametrize("words", [f"{TRAIN} --holdout 0.2 --out run", f"bench {GPT} --seconds 0"])
def test_the_need_that_is_named_is_enough_and_no_more(scull, words):
    need = re.search(r"needs (\S+) MiB", scull(f"{words} --memory 1K", status=1).stderr)[1]
    assert not Path("run").exists()
    scull.refuses(f"{words} --memory {float(need) - 0.02:.2f}M", need)
    assert scull.json(f"{words} --memory {need}MiB")["micro_batch"] == 1


def test_a_resume_may_have_other_memory(scull):
    scull(f"{TRAIN} --out run --stop-after 2")
    assert scull.json("train --out run --resume --memory 1.5m")["micro_batch"] < 12
    assert len(metrics("run")) == 4


def test_batch_norm_is_never_split(scull):
    limit = peak(scull.json("inspect resnet8 --batch 16"))
    scull.refuses(f"inspect resnet8 --memory {limit}", "needs", "batch norm", "--batch")
    assert scull.json(f"inspect resnet8 --memory {limit} --micro-batch 8")["micro_batch"] == 8


def write_own_loss(*nodes):
    """h is an embedding of each item, and y its loss."""
    w = np.random.default_rng(0).normal(size=(192, 64)).astype("f4") / 20
    nodes = [node("f = Flatten x"), node("h = MatMul f w"), *nodes]
    tensors = [tensor("w", w), tensor("first", np.array([0])), tensor("last", np.array([1]))]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 3, 8, 8])], tensors))


PAIRS = [node("t = Transpose h"), node("e = MatMul h t")]
CENTRED = [node("m = ReduceMean h first"), node("e = Sub h m")]


@pytest.mark.parametrize(
    ("options", "nodes", "mixes"),
    [
        ("resnet8 --train fc.*", None, False),
        ("resnet8 --train fc.*,layer3.0.bn2.weight", None, True),
        ("net.onnx --train fc.*", None, False),
        ("net.onnx --freeze conv.*", None, True),
        ("net.onnx --loss output", [node("e = Tanh h")], False),
        ("net.onnx --loss output", PAIRS, True),
        ("net.onnx --loss output", CENTRED, True),
    ],
)
def test_a_batch_is_split_just_where_that_changes_nothing(scull, options, nodes, mixes):
    Path("net.onnx").write_bytes(network())
    if nodes:
        write_own_loss(*nodes, node("y = ReduceSumSquare e last", keepdims=0))
    x = np.random.default_rng(0).normal(size=(200, 3, 8, 8)).astype("f4")
    np.savez("data.npz", x=x, input=x, target=np.arange(200) % 5)
    words = f"{options} --data data.npz --batch 200 --precision f64 --optimizer sgd"
    train = f"train --model {words} --steps 1 --out"
    scull(f"{train} whole")
    assert ("mixes its samples" in scull(f"{train} parts --micro-batch 100").stderr) == mixes
    whole, parts = (metrics(run)[0]["grad_norm"] for run in ("whole", "parts"))
    assert (parts != pytest.approx(whole, rel=1e-10)) == mixes
    limit = f"inspect {words} --memory {x.nbytes * 2 + 5 * len(model_bytes('whole')) // 4}"
    if mixes:
        scull.refuses(limit, "mixes its samples", "--batch")
    else:
        assert scull.json(limit)["micro_batch"] < 200


def test_sizes_are_in_powers_of_1024(scull):
    for size in "1.5G", "1536MiB", "1572864kb", "1610612736":
        assert scull.json(f"inspect mlp --memory {size}")["settings"]["memory"] == str(3 << 29)
    for size in "0", "-1G", "G", "1X", "1GG", "1iB", "1.2.3M", "9999999T":
        scull.refuses(f"inspect mlp --memory {size}", "--memory", "512M", status=2)
