"""Exports two MLPClassifiers through skl2onnx, with what scikit-learn makes of training them on.

Usage: from_sklearn.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
from cases import BATCH, RATE, STEPS, is_made, save_case
from skl2onnx import to_onnx
from sklearn.neural_network import MLPClassifier


def weights_of(model):
    return [w.copy() for w in (*model.coefs_, *model.intercepts_)]


def make(folder, classes):
    random = np.random.default_rng(0)
    features = random.standard_normal((STEPS * BATCH, 6)).astype(np.float32)
    targets = random.choice(classes, size=STEPS * BATCH)
    plain_sgd = {"solver": "sgd", "learning_rate_init": RATE, "momentum": 0, "alpha": 0}
    model = MLPClassifier((10, 8), shuffle=False, random_state=0, **plain_sgd)
    model.partial_fit(features.astype(float), targets, classes=classes)
    (folder / "model.onnx").write_bytes(to_onnx(model, features[:1]).SerializeToString())

    losses, gradients = [], {}
    for x, y in zip(np.split(features, STEPS), np.split(targets, STEPS), strict=True):
        before = weights_of(model)
        model.partial_fit(x.astype(float), y)
        losses.append(model.loss_)
        pairs = enumerate(zip(before, weights_of(model), strict=True))
        gradients = gradients or {f"weight{i}": (old - new) / RATE for i, (old, new) in pairs}
    save_case(folder, {"X": features}, targets, losses, gradients)


if __name__ == "__main__":
    for name, classes in ("sklearn", [0, 1, 2]), ("sklearn-binary", ["no", "yes"]):
        if not is_made(Path(sys.argv[1]) / name):
            make(Path(sys.argv[1]) / name, classes)
