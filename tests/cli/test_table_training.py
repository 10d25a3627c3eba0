"""What a run on a table holds out, learns from and reports."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import host
from run_files import contents, metrics, model_bytes, read_csv, weights

TRAIN = "train --model mlp:hidden=64,dropout=0 --target y --data table.csv"


def save(path="table.csv", **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def schema(run):
    return json.loads(Path(run, "run.json").read_text())["schema"]


def save_noise(path="table.csv", rows=150, seed=0):
    """One column of thirty matters, so a model soon learns the others by heart."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(30, rows))
    save(path, **{f"x{i}": x[i] for i in range(30)}, y=x[0] + random.normal(size=rows))


def test_the_defaults_stop_in_time_without_looking_at_the_test_data(scull):
    save_noise()
    save_noise("test.csv", 300, seed=1)
    alone = scull.json(f"{TRAIN} --out alone")
    best = min(metrics("alone", "validation_loss"), key=lambda line: line["validation_loss"])
    assert alone["best_step"] == best["step"]
    assert alone["validation_loss"] == pytest.approx(best["validation_loss"])
    assert "test_loss" not in alone and alone["validation_r2"] < 1

    tested = scull.json(f"{TRAIN} --test test.csv --out tested")
    assert model_bytes("tested") == model_bytes("alone")
    scores = scull.json("eval tested --data test.csv")
    assert (tested["test_rmse"], tested["test_r2"]) == (scores["test_rmse"], scores["test_r2"])
    last = scull.json(f"{TRAIN} --test test.csv --validation 0 --out last")
    assert "best_step" not in last and tested["test_rmse"] < 0.95 * last["test_rmse"]
    assert "best_step" not in scull.json(f"{TRAIN} --steps 3 --out short")


def test_a_validated_run_resumes_and_its_test_data_may_change(scull):
    save_noise()
    train = f"{TRAIN} --validation 0.2 --steps 12 --lr 0.3"
    whole = scull.json(f"{train} --holdout 0.2 --out whole")
    done = scull(f"{train} --holdout 0.2 --stop-after 7 --out parts")
    assert "96 samples to train on, 30 to test on" in done.stderr and " 24 to choose" in done.stderr
    parts = scull.json("train --resume --out parts")
    assert contents("parts") == contents("whole") and parts["test_r2"] == whole["test_r2"]
    host(scull, f"cancel 0 {train} --holdout 0.2 --resume --out stopped")
    assert contents("stopped") == contents("whole")

    save_noise("test.csv", seed=1)
    first = scull.json(f"{train} --test test.csv --stop-after 11 --out run")
    later = scull.json("train --resume --test table.csv --out run")
    assert later["best_step"] == first["best_step"] and "test_loss" not in later


def test_validation_takes_each_class_and_no_tested_sample(scull):
    """The mean of distinct powers of two tells which rows were trained on."""
    save(x=2.0 ** np.arange(40), y=["a"] * 30 + ["b"] * 10)
    trained = []
    for run, more in ("test", ""), ("both", "--validation 0.25"):
        scull(f"{TRAIN} --holdout 0.2 {more} --steps 1 --out {run}")
        trained.append(round(schema(run)["columns"][0]["mean"] * (24 if more else 32)))
    validated = trained[0] - trained[1]
    assert trained[1] & ~trained[0] == 0
    assert [(validated % 2**30).bit_count(), (validated >> 30).bit_count()] == [6, 2]


def test_a_holdout_by_group_parts_no_group(scull):
    groups = np.arange(40) % 10
    names = [f"shop {group}" if i else "Shop 0" for i, group in enumerate(groups)]
    save(shop=names, x=2.0 ** np.arange(40), y=np.arange(40) / 7)
    kept = set()
    for seed in "01":
        train = f"{TRAIN} --holdout-group shop --validation 0.25 --steps 1 --seed {seed}"
        assert "24 samples to train on, 8 to test on" in scull(f"{train} --out {seed}").stderr
        x, _ = schema(seed)["columns"]  # the shop is no input
        rows = round(x["mean"] * 24)
        assert len({groups[i] for i in range(40) if rows >> i & 1}) == 6
        kept.add(rows)
    assert len(kept) == 2
    scull.refuses(f"{TRAIN} --holdout-group store --out run", "'store', which is no column")
    save(shop=["a", "a", ""], x=[1, 2, 3], y=[0.5, 1, 2])
    scull.refuses(f"{TRAIN} --holdout-group shop --out run", "line 4", "no group")
    save(shop=["a"] * 3, x=[1, 2, 3], y=[0.5, 1, 2])
    scull.refuses(f"{TRAIN} --holdout-group shop --out run", "one group")


@pytest.mark.parametrize("form", ["2024-{:02}-13", "13/{}/2024", "2024-{:02}", "{}"])
def test_a_holdout_by_time_takes_the_latest_rows(scull, form):
    months = np.random.default_rng(0).permutation(np.arange(36) % 12 + 1)
    save(at=[form.format(month) for month in months], x=months, y=months / 7)
    train = f"{TRAIN} --holdout-time at --holdout 0.23 --validation 0.1 --steps 1"
    assert "24 samples to train on, 9 to test on" in scull(f"{train} --out run").stderr
    assert schema("run")["columns"][1]["mean"] == pytest.approx(4.5)
    assert scull.json("eval run --data table.csv")["items"] == 36
    save(at=[form.format(1), "", form.format(2)], x=[1, 2, 3], y=[0.5, 1, 2])
    scull.refuses(f"{train} --out gap", "line 3", "no date or number")


@pytest.mark.parametrize(("loss", "delta"), [("mae", 0), ("huber", 0), ("huber", 3)])
def test_losses_that_heed_outliers_less(scull, loss, delta):
    y = np.array([1.5, 2, 4, 7, 300, 11, -20])
    save(x=np.arange(7) % 3, y=y)
    train = f"train --model mlp:hidden=0 --target y --data table.csv --test table.csv --loss {loss}"
    train += " --optimizer sgd --schedule constant --steps 1" + f" --huber-delta {delta}" * (
        delta > 0
    )
    result = scull.json(f"{train} --lr 0 --out still")
    scull("predict still --data table.csv --out said.npz")
    errors, delta = np.load("said.npz")["prediction"] - y, delta or y.std()
    huber = np.where(abs(errors) < delta, errors**2 / 2, delta * (abs(errors) - delta / 2))
    wanted = (abs(errors) if loss == "mae" else huber).mean()
    assert [result["loss"], result["test_loss"]] == pytest.approx([wanted] * 2, rel=1e-5)
    assert result["test_rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert result["test_r2"] == pytest.approx(1 - np.mean(errors**2) / y.var(), rel=1e-5)
    assert scull.json("eval still --data table.csv")["test_loss"] == result["test_loss"]
    scull(f"{train} --lr 1 --out moved")
    slope = np.sign(errors) if loss == "mae" else errors.clip(-delta, delta) / y.std()
    step = weights("still")["fc1.bias"] - weights("moved")["fc1.bias"]
    assert step == pytest.approx([slope.mean()], abs=1e-6)


POISSON = np.random.default_rng(0).poisson(2.5, 300)


@pytest.mark.parametrize(
    ("name", "values", "options", "are_counts"),
    [
        ("y", POISSON, "", True),
        ("y", POISSON * (np.arange(300) % 2), "", True),
        ("y", POISSON, "--task classification", False),
        ("y", POISSON, "--class-weights balanced", False),
        ("RiskClass", POISSON, "", False),
        ("y", np.arange(300) % 10, "", False),
        ("y", np.repeat([1, 2, 3, 4, 5, 6], [90, 120, 4, 60, 20, 6]), "", False),
        ("n_claims", np.arange(300) % 4, "", True),
        ("n_claims", np.arange(300) % 2, "", False),
    ],
)
def test_counts_are_not_taken_for_classes(scull, name, values, options, are_counts):
    save(x=np.arange(300) % 7, **{name: values})
    done = scull(f"{TRAIN} --target {name} {options} --steps 1 --out run")
    assert (schema("run")["loss"] == "mse") == are_counts
    if not options and name != "RiskClass" and len(set(values)) > 2:
        assert f"--task {'classification' if are_counts else 'regression'}" in done.stderr


def save_churn(rare, common):
    x = np.arange(200) % 10
    leaves = (x >= 7) & (np.arange(200) % 40 < 10)
    save(customer=[f"{i:05}" for i in range(200)], x=x, y=np.where(leaves, rare, common))
    return leaves


@pytest.mark.parametrize(
    ("rare", "common", "loss"), [("yes", "no", "bce"), ("churned", "stayed", "cross-entropy")]
)
def test_a_model_that_finds_no_churner_is_seen_to(scull, rare, common, loss):
    leaves = save_churn(rare, common)
    train = "train --model mlp:hidden=0 --target y --drop customer --data table.csv --steps 60"
    train += " --lr 0.2"
    summary = scull(f"{train} --loss {loss} --test table.csv --out run").stdout
    assert "f1 0%, precision 0%, recall 0%" in summary
    assert f"'{rare}', and the model finds none" in summary

    scull("predict run --data table.csv --id Customer --threshold 0.12 --out said.csv")
    said = read_csv("said.csv")
    assert [row["customer"] for row in said] == [f"{i:05}" for i in range(200)]
    chances = np.array([float(row[f"p_{rare}"]) for row in said])
    found = chances >= 0.12
    assert 0 < found.sum() < 200
    assert [row["prediction"] == rare for row in said] == found.tolist()
    scores = scull.json("eval run --data table.csv --threshold 0.12")
    hits = (found & leaves).sum()
    assert scores["test_precision"] == pytest.approx(hits / found.sum())
    assert scores["test_recall"] == pytest.approx(hits / leaves.sum())
    assert scores["test_f1"] == pytest.approx(2 * hits / (found.sum() + leaves.sum()))
    precisions = [leaves[chances >= chance].mean() for chance in chances[leaves]]
    assert scores["test_pr_auc"] == pytest.approx(np.mean(precisions))
    assert scull.json(f"eval run --data table.csv --positive {common}")["test_recall"] == 1


def test_weighted_classes_are_not_judged_by_the_plain_loss(scull):
    leaves = save_churn("yes", "no")
    train = f"{TRAIN} --drop customer --class-weights balanced --validation 0.4 --steps 20"
    summary = scull(f"{train} --out run").stdout
    assert "the best validation balanced_loss" in summary and "finds none" not in summary
    scull("predict run --data table.csv --out said.npz")
    yes = np.load("said.npz")["probabilities"][:, 0]
    wanted = -(np.log(yes[leaves]).mean() + np.log(1 - yes[~leaves]).mean()) / 2
    scores = scull.json("eval run --data table.csv")
    assert scores["test_balanced_loss"] == pytest.approx(wanted, rel=1e-5)


def test_options_of_predictions_that_do_not_suit_are_refused(scull):
    save_churn("yes", "no")
    scull(f"{TRAIN} --steps 1 --out run")
    predict = "predict run --data table.csv --out said.npz"
    scull(f"{predict} --id customer")
    assert np.load("said.npz")["id"][[0, -1]].tolist() == ["00000", "00199"]
    scull.refuses(f"{predict} --id name", "'name', which is no column")
    scull.refuses(f"{predict} --positive maybe", "the classes are no, yes", status=2)
    scull(f"{TRAIN} --target x --steps 1 --out amounts")
    scull.refuses("eval amounts --data table.csv --threshold 0.3", "two classes", status=2)


def test_a_few_epochs_over_many_rows_need_no_validation(scull):
    train = "train --model ctr:hidden=0 --target y --data table.csv --batch 5000 --stop-after 1"
    for rows, is_validated in (9999, True), (10000, False):
        save(x=np.arange(rows) % 7, y=np.arange(rows) % 2)
        assert ("--validation" in scull(f"{train} --out {rows}").stderr) == is_validated
