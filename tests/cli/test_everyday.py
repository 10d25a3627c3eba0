"""Keeping the best weights, stopping early, smoothing labels, weighing classes, and hints."""

import re
from pathlib import Path

import numpy as np
import pytest
from run_files import blobs, contents, metrics, mlp_output, model_bytes, softmax

LINEAR = "train --model mlp:hidden=0,dropout=0 --threads 1 --optimizer sgd --schedule constant"
OVERFIT = f"{LINEAR} --data data.npz --test noisy.npz --lr 0.02 --batch 30 --epochs 20"


@pytest.fixture
def overfitter(scull):
    """Some of the test's labels are wrong, so its loss falls and then rises."""
    arrays = blobs(30, seed=1)
    arrays["target"][:7] = (arrays["target"][:7] + 1) % 3
    np.savez("noisy.npz", **arrays)
    return scull


def test_the_best_weights_are_kept_and_patience_ends_the_run(overfitter):
    result = overfitter.json(f"{OVERFIT} --keep-best --patience 3 --out run")
    tests = metrics("run", "test_loss")
    best = min(tests, key=lambda line: line["test_loss"])
    assert 2 < best["step"] == result["best_step"] == tests[-4]["step"]
    assert result["finished"] and result["step"] == tests[-1]["step"] < result["total_steps"]
    assert result["test_loss"] == pytest.approx(best["test_loss"])
    overfitter(f"{OVERFIT} --stop-after {best['step']} --out then")
    assert model_bytes("run") == model_bytes("then")

    for stop in best["step"], best["step"] + 3:
        overfitter(f"{OVERFIT} --keep-best --patience 3 --out parts --resume --stop-after {stop}")
        assert model_bytes("parts") == model_bytes("run")
        Path("parts/model.safetensors").unlink()  # as after a kill
        loss = overfitter.json("eval parts --data noisy.npz")["test_loss"]
        assert loss == pytest.approx(best["test_loss"])
        if stop == best["step"]:
            Path("parts/checkpoint.best.safetensors").unlink()
    for _ in range(2):
        again = overfitter.json("train --out parts --resume")
        assert contents("parts") == contents("run")
        assert again["test_loss"] == result["test_loss"]
    longer = overfitter.json("train --out parts --resume --patience 5")
    assert longer["step"] == result["step"] + 4 and model_bytes("parts") == model_bytes("run")


def test_replicas_stop_together_by_accuracy_and_the_last_weights_stay(overfitter):
    command = f"{OVERFIT} --device cpu,cpu"
    result = overfitter.json(f"{command} --patience 4 --best-by accuracy --out run")
    tests = metrics("run", "test_accuracy")
    assert max(tests, key=lambda line: line["test_accuracy"]) == tests[-5]
    overfitter(f"{command} --stop-after {result['step']} --out then")
    assert model_bytes("run") == model_bytes("then")


@pytest.mark.parametrize("weights", ["balanced", "2=3,0=0.5", "0.5,1,3"])
def test_smoothing_and_weights_shape_the_training_loss_alone(scull, weights):
    arrays = blobs(60)
    labels = arrays["target"]
    labels[:20], labels[-2:] = 1, -100
    np.savez("data.npz", **arrays)
    options = f"--label-smoothing 0.2 --class-weights {weights} --batch 60 --micro-batch 25"
    result = scull.json(
        f"{LINEAR} --data data.npz --test data.npz {options} --lr 0 --steps 1 --out run"
    )
    labels, surprise = labels[:-2], -np.log(softmax(mlp_output("run", arrays["input"][:-2])))
    plain = surprise[np.arange(58), labels]
    each = 58 / 3 / np.bincount(labels) if weights == "balanced" else np.array([0.5, 1, 3])
    wanted = each[labels] * (0.8 * plain + 0.2 * surprise.mean(1))
    assert metrics("run")[0]["loss"] == pytest.approx(wanted.mean(), rel=1e-5)
    assert result["test_loss"] == pytest.approx(plain.mean(), rel=1e-5)
    assert scull.json("eval run --data data.npz")["test_loss"] == pytest.approx(
        plain.mean(), rel=1e-5
    )


def test_both_apply_to_yes_or_no_and_survive_a_resume(scull):
    arrays = blobs(60)
    is_yes = arrays["target"] == 0
    np.savez("data.npz", input=arrays["input"], target=is_yes)
    command = f"{LINEAR} --data data.npz --label-smoothing 0.2 --class-weights balanced --batch 60"
    scull(f"{command} --lr 0 --steps 1 --out start")
    logits, target = mlp_output("start", arrays["input"])[:, 0], 0.1 + 0.8 * is_yes
    wanted = np.where(is_yes, 1.5, 0.75) * (np.logaddexp(0, logits) - target * logits)
    assert metrics("start")[0]["loss"] == pytest.approx(wanted.mean(), rel=1e-5)
    scull(f"{command} --steps 4 --out whole")
    scull(f"{command} --steps 4 --stop-after 2 --out parts")
    scull("train --out parts --resume")
    assert contents("parts") == contents("whole")


@pytest.mark.parametrize(
    ("options", "part"),
    [
        ("--keep-best", "only with test data"),
        ("--holdout 0.2 --best-by accuracy", "--keep-best or --patience"),
        ("--holdout 0.2 --patience 2 --best-by auc", "no such metric"),
        ("--loss mse --label-smoothing 0.1", "cross-entropy or bce"),
        ("--class-weights 1,2", "each of the 3 classes"),
        ("--class-weights 0=-1", "none below 0"),
        ("--class-weights cat=2", "'cat', which is none of the classes: 0, 1, 2"),
        ("--epocs 2", "did you mean --epochs?"),
        ("--sede=2", "did you mean --seed?"),
        ("--batch_size 2", "did you mean --batch?"),
        ("--learning-rate 2", "did you mean --lr?"),
        ("--max_seq_length 2", "did you mean --context?"),
        ("-lr 2", "did you mean --lr?"),
        ("--zebra", "of this command; see"),
    ],
)
def test_a_mistake_gets_its_remedy(scull, options, part):
    scull.refuses(f"{LINEAR} --data data.npz {options} --out run", part, status=2)


def test_each_command_has_examples_with_its_own_options(scull):
    scull.refuses("trian", "did you mean train?", status=2)
    for command in re.findall(r"^  (\w+)  ", scull("--help").stdout, re.MULTILINE):
        text, options = scull(f"{command} --help").stdout.split("Usage:")
        examples = re.findall(rf"^  scull {command}\b.*(?:\\\n.*)*", text, re.MULTILINE)
        assert examples
        for option in re.findall(r"--[\w-]+", " ".join(examples)):
            assert f"  {option} " in options


def test_help_lists_only_what_applies_in_lines_that_fit(scull):
    train, export = scull("train --help").stdout, scull("export --help").stdout
    assert "--timeout" in train and "--timeout" not in export and "--lr" not in export
    assert re.search(r"^Fine-tuning:\n(  .*\n)*  --lora RANK", train, re.MULTILINE)
    assert max(len(line) for line in (train + export).splitlines()) <= 100


def test_a_task_may_be_named(scull):
    train = "train --model mlp --data data.npz --steps 2 --test test.npz --task"
    assert "test_accuracy" in scull.json(f"{train} classification --out classes")
    assert "test_rmse" in scull.json(f"{train} regression --out numbers")
    assert "test_rmse" in scull.json("eval numbers --data test.npz")
    scull.refuses(f"{train} causal-lm --out run", "are for classification", status=2)
    scull.refuses(
        f"{train} x --out run", "one of text-classification, token-classification", status=2
    )


def test_a_run_with_balanced_weights_is_inspected_without_its_data(scull):
    scull("train --model mlp --data data.npz --steps 1 --class-weights balanced --out run")
    assert (
        scull.json("inspect run")["weights"] == scull.json("inspect run --data data.npz")["weights"]
    )
