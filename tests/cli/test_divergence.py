"""A run that has learnt nothing, or has come apart, does not pass for a success."""

from pathlib import Path

import numpy as np
import pytest
from onnx_files import model, node, tensor, value
from run_files import TINY, blobs, contents

TRAIN = f"{TINY} --data data.npz"


@pytest.mark.parametrize(
    "more",
    [
        "--steps 8",
        "--steps 1",
        "--steps 8 --test test.npz",
        "--steps 1 --test test.npz --keep-best",
        "--steps 99 --stop-after 5",
        "--steps 8 --precision f16 --loss-scale 1024",
        "--steps 8 --device cpu,cpu",
        "--steps 1 --memory 1M",
    ],
)
def test_a_loss_that_is_not_finite_is_a_failure(scull, more):
    for _ in range(2):
        words = f"{TRAIN} --lr 1e30 {more} --resume --out run"
        scull.refuses(words, "the loss is not finite", "--lr")


def test_ruined_weights_do_not_replace_the_last_save(scull):
    scull(f"{TRAIN} --lr 1e30 --steps 8 --stop-after 1 --out run")
    saved = contents("run")[:2]
    scull.refuses("train --resume --out run --save-every 1", "not finite")
    assert contents("run")[:2] == saved


def test_a_run_that_never_updates_is_a_failure(scull):
    """The loss is finite, but the root of 0 has no finite gradient."""
    nodes = [node("a = Flatten x"), node("b = Gemm a w", transB=1), node("y = Sqrt b")]
    weights = [tensor("w", np.zeros((3, 6), "f4"))]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 2, 3])], weights))
    scull.refuses("train --model net.onnx --data data.npz --steps 4 --out run", "no step made")


def test_a_test_loss_that_is_not_finite_is_a_failure_but_costs_no_run(scull):
    test = blobs(30)
    test["input"][3] = 1e9
    np.savez("huge.npz", **test)
    words = f"{TRAIN} --steps 8 --precision f16 --loss-scale 8 --test huge.npz --out run"
    scull.refuses(words, "test loss is not finite")
    assert scull.json("train --resume --out run --test test.npz")["finished"]


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu,cpu"])
@pytest.mark.parametrize("loss", ["cross-entropy", "bce", "mse"])
def test_the_summary_has_the_score_of_a_constant_guess(scull, loss, device):
    rng = np.random.default_rng(0)
    target = rng.choice(3, 100, p=[0.2, 0.5, 0.3])
    key, wanted = "baseline_accuracy", np.bincount(target).max() / 100
    if loss == "bce":
        target = (rng.random((100, 2)) < [0.2, 0.9]).astype("f4")
        wanted = np.maximum(target.mean(0), 1 - target.mean(0)).mean()
    if loss == "mse":
        target = rng.normal([5, -40], [1, 3], (100, 2)).astype("f4")
        key, wanted = "baseline_rmse", np.sqrt(target.var(0, dtype="f8").mean())
    np.savez("d.npz", input=rng.normal(size=(100, 4)).astype("f4"), target=target)
    words = f"{TINY} --data d.npz --test d.npz --loss {loss} --steps 2 --device {device} --out run"
    for results in scull.json(words), scull.json("eval run --data d.npz"):
        assert results[key] == pytest.approx(wanted, rel=1e-6)


def test_a_model_that_is_no_better_than_a_guess_is_called_so(scull):
    inputs = np.random.default_rng(0).normal(size=(400, 8)).astype("f4")
    for name, shift, is_useless in ("unscaled", 5000, True), ("scaled", 0, False):
        np.savez("d.npz", input=inputs + shift, target=(inputs[:, 0] > 0).astype(int))
        summary = scull(
            f"train --model mlp:hidden=32x16 --data d.npz --test d.npz --steps 40 --out {name}"
        ).stdout
        assert "a constant guess has accuracy 5" in summary
        assert ("the model does no better" in summary) == is_useless
