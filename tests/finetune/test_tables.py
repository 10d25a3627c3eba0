"""Scores and defaults for tables, beside scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from command import scull
from sklearn import datasets, ensemble, metrics, neural_network
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def scores_and_predictions(target_of, *options):
    """Of a model that has half learnt made-up data, whose few distinct inputs give ties."""
    random = np.random.default_rng(0)
    inputs = random.integers(0, 3, (400, 4)).astype(np.float32)
    target = target_of(inputs + random.normal(size=inputs.shape))
    np.savez("data.npz", input=inputs, target=target)
    train = "train --model mlp:hidden=8 --data data.npz --test data.npz --steps 60 --out run"
    trained = scull(*train.split(), *options)
    scores = scull("eval", "run", "--data", "data.npz")
    assert all(trained[key] == scores[key] for key in scores if key.startswith("test_"))
    scull("predict", "run", "--data", "data.npz", "--out", "said.npz")
    return scores, target, np.load("said.npz")


@pytest.mark.parametrize(
    ("target_of", "average", "loss"),
    [
        (lambda x: (x[:, 0] > 1.5).astype(int), "binary", "cross-entropy"),
        (lambda x: (x[:, 0] > 1.5).astype(int), "binary", "bce"),
        (lambda x: (x - [0, 0, 1, 3]).argmax(1), "macro", "cross-entropy"),
        (lambda x: (x > [0, 1, 1.5, 3]).astype(np.float32), "macro", "bce"),
    ],
)
def test_scores_of_classes_are_scikit_learns(target_of, average, loss):
    scores, target, said = scores_and_predictions(target_of, "--loss", loss)
    wanted = metrics.precision_recall_fscore_support(
        target, said["prediction"], average=average, zero_division=0
    )
    assert 0 < wanted[2] < 1
    ours = [scores[f"test_{name}"] for name in ("precision", "recall", "f1")]
    assert ours == pytest.approx(wanted[:3])
    if average == "binary":
        chances = said["probabilities"][:, -1]
        assert scores["test_auc"] == pytest.approx(metrics.roc_auc_score(target, chances))
        assert scores["test_pr_auc"] == pytest.approx(
            metrics.average_precision_score(target, chances)
        )


@pytest.mark.parametrize("target_of", [lambda x: x[:, 0], lambda x: x[:, :2] * [1, 3]])
def test_scores_of_numbers_are_scikit_learns(target_of):
    scores, target, said = scores_and_predictions(target_of)
    pair = target, said["prediction"]
    assert scores["test_r2"] == pytest.approx(metrics.r2_score(*pair), rel=1e-4)
    assert scores["test_mae"] == pytest.approx(metrics.mean_absolute_error(*pair), rel=1e-4)
    assert scores["test_rmse"] ** 2 == pytest.approx(metrics.mean_squared_error(*pair), rel=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["diabetes", "wine", "breast_cancer", "digits"])
def test_the_defaults_are_within_3_percent_of_scikit_learn(name):
    """The MLP gets standardized inputs, and enough iterations to converge on diabetes."""
    table = getattr(datasets, f"load_{name}")(as_frame=True).frame
    kind, score = ("Regressor", "rmse") if name == "diabetes" else ("Classifier", "accuracy")
    measure = metrics.root_mean_squared_error if score == "rmse" else metrics.accuracy_score
    splits = []
    for seed in range(5):
        train, test = train_test_split(table, test_size=0.2, random_state=seed)
        train.to_csv("train.csv", index=False)
        test.to_csv("test.csv", index=False)
        scull("train", "--model", "mlp", "--data", "train.csv", "--out", seed)
        row = {"scull": scull("eval", seed, "--data", "test.csv")[f"test_{score}"]}
        mlp = getattr(neural_network, f"MLP{kind}")(max_iter=1000, random_state=0)
        boosting = getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0)
        for peer, model in ("mlp", make_pipeline(StandardScaler(), mlp)), ("boosting", boosting):
            model.fit(train.drop(columns="target"), train.target)
            row[peer] = measure(test.target, model.predict(test.drop(columns="target")))
        splits.append(row)
    means = pd.DataFrame(splits).mean()
    print(name, score, means.round(4).to_dict())
    if score == "rmse":
        assert means.scull <= 1.03 * min(means.mlp, means.boosting)
    else:
        assert means.scull >= 0.97 * max(means.mlp, means.boosting)
