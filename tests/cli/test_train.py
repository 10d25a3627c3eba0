"""What training, evaluation and prediction compute, checked against NumPy."""

from pathlib import Path

import numpy as np
import pytest
from run_files import (
    TINY,
    auc,
    blobs,
    metrics,
    mlp_output,
    model_bytes,
    read_csv,
    save_safetensors,
    softmax,
    weights,
)

TRAIN = f"{TINY} --data data.npz"


def test_defaults_learn_and_every_command_agrees_with_numpy(scull):
    trained = scull.json("train --model mlp:hidden=16 --data data.npz --test test.npz --out run")
    test = blobs(30, seed=1)
    logits = mlp_output("run", test["input"])
    loss = -np.log(softmax(logits)[np.arange(30), test["target"]]).mean()
    for result in trained, scull.json("eval run --data test.npz --batch 7"):
        assert result["test_accuracy"] == 1
        assert result["test_loss"] == pytest.approx(loss, abs=1e-6)

    np.save("new.npy", test["input"].reshape(30, 6))
    scull("predict run --data new.npy --out p.npz --batch 7")
    scull("predict run --data new.npy --out p.csv")
    arrays, rows = np.load("p.npz"), read_csv("p.csv")
    np.testing.assert_allclose(arrays["output"], logits, atol=1e-4)
    np.testing.assert_allclose(arrays["probabilities"], softmax(logits), atol=1e-6)
    assert (
        list(arrays["prediction"]) == [int(r["prediction"]) for r in rows] == list(test["target"])
    )
    np.testing.assert_allclose([float(r["p_2"]) for r in rows], softmax(logits)[:, 2], atol=1e-6)


def test_metrics_have_each_step_and_evaluation(scull):
    scull(f"{TRAIN} --test test.npz --steps 10 --lr 0.1 --schedule linear --warmup 2 --out run")
    steps = metrics("run")
    assert list(steps[0]) == ["step", "loss", "lr", "grad_norm", "loss_scale", "skipped"]
    assert [line["step"] for line in steps] == list(range(1, 11))
    rates = [0.05, 0.1] + [0.1 * (1 - k / 8) for k in range(8)]
    assert [line["lr"] for line in steps] == pytest.approx(rates)
    assert [line["step"] for line in metrics("run", "test_loss")] == [4, 8, 10]
    scull(f"{TRAIN} --test test.npz --steps 7 --eval-every 3 --out often")
    assert [line["step"] for line in metrics("often", "test_loss")] == [3, 6, 7]


@pytest.fixture
def rows_seen(scull):
    """With zero weights that stay so, a step's loss is its one target squared: its row."""
    np.savez("rows.npz", input=np.zeros((23, 1)), target=np.sqrt(np.arange(23.0)))
    save_safetensors("zero.safetensors", {"fc1.weight": np.zeros((1, 1)), "fc1.bias": np.zeros(1)})

    def train(run, options):
        words = "train --model mlp:hidden=0 --data rows.npz --init zero.safetensors --lr 0"
        scull(f"{words} --batch 1 --out {run} {options}")
        return [round(line["loss"]) for line in metrics(run)]

    return train


def test_each_epoch_is_another_permutation_even_across_a_resume(rows_seen):
    rows_seen("run", "--epochs 2 --stop-after 3")
    rows = rows_seen("run", "--resume")
    assert sorted(rows[:23]) == sorted(rows[23:]) == list(range(23))
    assert list(range(23)) != rows[:23] != rows[23:]
    assert rows_seen("other", "--epochs 1 --seed 1") != rows[:23]
    assert rows_seen("plain", "--epochs 1 --no-shuffle") == list(range(23))


@pytest.mark.parametrize(("fraction", "held"), [(0.001, 1), (0.3, 7), (0.7, 16), (0.999, 22)])
def test_held_out_rows_are_exactly_the_others(rows_seen, fraction, held):
    rows = rows_seen("run", f"--epochs 1 --no-shuffle --holdout {fraction}")
    others = set(range(23)) - set(rows)
    assert rows == sorted(rows) and len(rows) == 23 - held and len(others) == held
    assert metrics("run", "test_loss")[0]["test_loss"] == pytest.approx(np.mean(list(others)))


def test_micro_batches_give_the_batchs_update(scull):
    data = blobs(60)
    data["target"][:7] = -100
    np.savez("data.npz", **data)
    scull(f"{TRAIN} --steps 5 --precision f64 --out whole")
    scull(f"{TRAIN} --steps 5 --precision f64 --micro-batch 5 --out split")
    for name, weight in weights("whole").items():
        assert weight.dtype == np.float64
        np.testing.assert_allclose(weights("split")[name], weight, atol=1e-12)
    losses = [[line["loss"] for line in metrics(run)] for run in ("whole", "split")]
    np.testing.assert_allclose(*losses, atol=1e-12)


def test_resnet_names_and_the_notice_about_batch_norm(scull):
    done = scull(f"{TRAIN} --model resnet8 --steps 1 --micro-batch 8 --out run")
    assert "batch norm" in done.stderr
    shapes = {name: weight.shape for name, weight in weights("run").items()}
    assert shapes["conv1.weight"] == (16, 1, 3, 3) and shapes["fc.weight"] == (3, 64)
    assert shapes["layer2.0.downsample.0.weight"] == (32, 16, 1, 1)
    assert shapes["layer3.0.bn2.running_var"] == (64,)


def test_init_freeze_and_decay(scull):
    scull(f"{TRAIN} --steps 1 --out start")
    options = f"{TRAIN} --init start --steps 1 --optimizer sgd --lr 0.5 --freeze fc1.weight"
    scull(f"{options} --out plain")
    scull(f"{options} --weight-decay 0.1 --no-decay *.bias --out decayed")
    start, plain, decayed = map(weights, ("start", "plain", "decayed"))
    assert (decayed["fc1.weight"] == start["fc1.weight"]).all()
    assert (decayed["fc2.bias"] == plain["fc2.bias"]).all()
    assert (plain["fc2.bias"] != start["fc2.bias"]).all()
    shrunk = plain["fc2.weight"] - 0.05 * start["fc2.weight"]
    np.testing.assert_allclose(decayed["fc2.weight"], shrunk, atol=1e-6)


def test_init_names_a_missing_or_misshapen_weight(scull):
    np.savez("w.npz", **{"fc1.weight": np.zeros((8, 6))})
    scull.refuses(f"{TRAIN} --init w.npz --out run", "w.npz", "fc1.bias")
    np.savez("w.npz", **{"fc1.weight": np.zeros((6, 8))})
    scull.refuses(f"{TRAIN} --init w.npz --out run", "fc1.weight", "[6,8]", "[8,6]")


def test_a_loss_scale_that_is_too_high_comes_down(scull):
    scull(f"{TRAIN} --precision f16 --loss-scale 16777216 --steps 30 --out run")
    first, second, *_, last = metrics("run")
    assert first["skipped"] and first["grad_norm"] is None and not last["skipped"]
    assert (first["loss_scale"], second["loss_scale"]) == (2**24, 2**23)
    scull(f"{TRAIN} --precision f16 --loss-scale 1e12 --steps 2 --out capped")
    assert [line["loss_scale"] for line in metrics("capped")] == [pytest.approx(1e12), 2**24]
    scull(f"{TRAIN} --precision f16 --loss-scale 8 --loss-scale-every 0 --steps 3 --out fixed")
    scull(f"{TRAIN} --precision f16 --loss-scale 8 --loss-scale-every 1 --steps 3 --out growing")
    assert [line["loss_scale"] for line in metrics("fixed")] == [8, 8, 8]
    assert [line["loss_scale"] for line in metrics("growing")] == [8, 16, 32]


def test_divergence_is_an_error_with_a_remedy(scull):
    scull.refuses(f"{TRAIN} --lr 1e30 --steps 50 --out run", "step", "learning rate")
    assert metrics("run")[-1]["skipped"]


@pytest.mark.parametrize("loss", ["cross-entropy", "bce"])
def test_auc_counts_ties_as_half(scull, loss):
    data = blobs(90)
    data["target"] = np.random.default_rng(0).choice(["no", "yes"], 90)
    np.savez("data.npz", **data)
    result = scull.json(f"{TRAIN} --test data.npz --loss {loss} --steps 20 --out run")
    logits = mlp_output("run", data["input"])
    scores = (logits[:, 0] if loss == "bce" else logits[:, 1] - logits[:, 0]).round(9)
    assert result["test_auc"] == pytest.approx(auc(scores, data["target"] == "yes"))
    assert result["test_accuracy"] == pytest.approx(
        np.mean((scores > 0) == (data["target"] == "yes"))
    )
    scull("predict run --data data.npz --out p.csv")
    chances = [[float(row["p_no"]), float(row["p_yes"])] for row in read_csv("p.csv")]
    np.testing.assert_allclose(chances, softmax(np.stack([0 * scores, scores], 1)), atol=1e-6)


def test_amounts(scull):
    inputs = blobs(60)["input"]
    target = inputs.sum(1)[:, :2] / 7
    np.savez("data.npz", input=inputs, target=target)
    result = scull.json(f"{TRAIN} --test data.npz --lr 0.01 --steps 20 --out run")
    errors = mlp_output("run", inputs) - target
    assert result["test_loss"] == pytest.approx((errors**2).mean(), rel=1e-4)
    assert result["test_mae"] == pytest.approx(abs(errors).mean(), rel=1e-4)
    scull("predict run --data data.npz --out p.npz")
    np.testing.assert_allclose(np.load("p.npz")["prediction"], errors + target, atol=1e-5)


def test_defaults_learn_large_amounts(scull):
    inputs = np.random.default_rng(0).normal(size=(300, 4))
    target = 100 + inputs @ [10, -20, 30, 5]
    np.savez("data.npz", input=inputs, target=target)
    result = scull.json("train --model mlp:hidden=32x32 --data data.npz --holdout 0.2 --out run")
    assert result["test_rmse"] < 0.3 * target.std()


@pytest.mark.parametrize(("axis", "shape"), [(1, (60, 3, 2)), (-1, (60, 2, 3))])
def test_several_labels_for_an_item(scull, axis, shape):
    data = blobs(60)
    target = np.stack([data["target"], (data["target"] + 1) % 3], 1)
    target[::4, 0] = -100
    np.savez("data.npz", input=data["input"], target=target)
    result = scull.json(f"{TRAIN} --test data.npz --class-axis {axis} --steps 6 --out run")
    guesses = mlp_output("run", data["input"]).reshape(shape).argmax(axis)
    assert result["test_accuracy"] == pytest.approx((guesses == target)[target >= 0].mean())


def test_the_output_as_the_loss(scull):
    np.savez("data.npz", input=blobs(60)["input"])
    result = scull.json(f"{TRAIN} --test data.npz --loss output --steps 8 --out run")
    assert result["test_loss"] == pytest.approx(mlp_output("run", blobs(60)["input"]).mean(), 1e-5)
    assert result["test_loss"] < metrics("run")[0]["loss"]


def test_ctr_on_arrays_of_ids(scull):
    ids = np.random.default_rng(0).integers(0, 10, (200, 2), dtype=np.uint16)
    np.savez("data.npz", ids=ids, target=ids[:, 0] % 2 == 0)
    result = scull.json(
        "train --model ctr:hidden=8,width=4 --data data.npz --holdout 0.2 --out run"
    )
    assert result["test_auc"] == 1 and weights("run")["table.weight"].shape == (10, 4)
    ids[5, 1] = 10
    np.savez("bad.npz", ids=ids)
    scull.refuses("predict run --data bad.npz --out p.csv", "has 10 in row 5", "0 to 9")


def test_labels_stay_harmless_text(scull):
    names = np.array(["=1+1", 'a,"b"\n\033[31m', "é"])
    data = blobs(60)
    np.savez("data.npz", input=data["input"], target=names[data["target"]])
    assert "\033" not in scull(f"{TRAIN} --steps 80 --out run").stderr
    scull("predict run --data data.npz --out p.csv")
    scull("predict run --data data.npz --out p.npz")
    shown = [row["prediction"] for row in read_csv("p.csv")[:3]]
    assert shown == ["'=1+1", 'a,"b"\n\\x1b[31m', "é"]
    assert list(np.load("p.npz")["prediction"][:3]) == list(names)


def test_a_run_is_enough_by_itself(scull):
    scull(f"{TRAIN} --steps 4 --out deep/er/run")
    before = scull.json("eval deep/er/run --data test.npz")
    Path("deep/er/run").rename("moved")
    Path("data.npz").unlink()
    Path("moved/checkpoint.safetensors").unlink()
    assert scull.json("eval moved --data test.npz") == before
    assert b"data.npz" not in model_bytes("moved")
    on_ref = scull.json("eval moved --data test.npz --device ref --precision f64")
    assert on_ref["test_loss"] == pytest.approx(before["test_loss"], rel=1e-5)
    scull.refuses("eval deep --data test.npz", "deep", "not a run")


@pytest.mark.parametrize(
    "model", ["mlp:hidden=8 --data data.npz", "gpt-mini:layers=1,width=8,heads=1 --data book.txt"]
)
def test_muon_takes_three_times_adamws_rate(scull, model):
    Path("book.txt").write_text("It is a tale, told by an idiot. " * 40)
    said = scull(f"train --model {model} --optimizer muon --steps 1 --out run")
    assert "--lr 0.003 " in " ".join(said.stderr.split())
