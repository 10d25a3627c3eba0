"""Labels that are words mean the outputs that the model's config.json gives those names."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from image_files import save
from onnx_files import model, node, tensor, value
from PIL import Image

NAMES = ["red", "green", "blue"]  # not in sorted order
CONFIGS = {
    "id2label": {"id2label": dict(enumerate(NAMES))},
    "label2id": {"label2id": {name: i for i, name in enumerate(NAMES)}},
    "timm": {"label_names": NAMES},
}


def write(config, labels=NAMES):
    """A perfect model, whose output i is the largest for the label i; and data of each kind."""
    Path("config.json").write_text(json.dumps(config))
    same = [tensor("w", np.eye(3, dtype="f4"))]
    Path("net.onnx").write_bytes(model([node("y = MatMul x w")], [value("x", ["n", 3])], same))
    nodes = [node("f = Flatten x"), node("y = MatMul f w")]
    Path("pixel.onnx").write_bytes(model(nodes, [value("x", ["n", 3, 1, 1])], same))
    np.savez("x.npz", x=np.eye(3), target=labels)
    np.savez("two.npz", x=np.eye(3)[1:], target=labels[1:])
    rows = [f"{a},{b},{c},{label}\n" for (a, b, c), label in zip(np.eye(3), labels, strict=True)]
    Path("x.csv").write_text("a,b,c,label\n" + "".join(rows))
    for colour, label in zip(255 * np.eye(3, dtype=int), labels, strict=True):
        save(Image.new("RGB", (1, 1), tuple(colour)), f"d/{label}/a.png")


def accuracy(scull, words):
    return scull.json(f"eval {words}")["test_accuracy"]


@pytest.mark.parametrize("spelling", CONFIGS)
def test_words_follow_the_models_names(scull, spelling):
    write(CONFIGS[spelling])
    for data in "x.npz", "two.npz", "x.csv --target label":
        assert accuracy(scull, f"net.onnx --data {data}") == 1, data
    assert accuracy(scull, "pixel.onnx --data d") == 1
    scull("train --model net.onnx --data x.npz --steps 1 --out run")
    Path("config.json").unlink()
    assert accuracy(scull, "run --data x.npz") == 1


def test_a_built_in_model_follows_the_names_beside_its_weights(scull):
    write(CONFIGS["timm"])
    weights = {"fc1.weight": np.eye(3, dtype="f4"), "fc1.bias": np.zeros(3, "f4")}
    np.savez("w.npz", **weights)
    start = "--model mlp:hidden=0 --init w.npz --image-size 1 --lr 0 --steps 1"
    scull(f"train {start} --data d --out run")
    assert accuracy(scull, "run --data d") == 1


def test_numbers_are_places_unless_they_name_folders_as_the_config_does(scull):
    write(CONFIGS["id2label"], [0, 1, 2])
    for words in (
        "net.onnx --data x.npz",
        "net.onnx --data x.csv --target label",
        "pixel.onnx --data d",
    ):
        assert accuracy(scull, words) == 1, words
    shutil.rmtree("d")
    write({"id2label": {0: "1", 1: "10", 2: "2"}}, [1, 10, 2])
    assert accuracy(scull, "pixel.onnx --data d") == 1


def test_a_word_that_names_no_output_or_two_is_refused(scull):
    write({"id2label": {0: "red", 1: "green", 2: "azure"}})
    scull.refuses("eval net.onnx --data x.npz", "'blue'", "red, green, azure")
    write({"id2label": {0: "red", 1: "green", 2: "red"}})
    scull.refuses("eval net.onnx --data x.npz", "'red'", "red (0), green, red (2)")


def test_names_that_nobody_gave_leave_the_words_in_sorted_order(scull):
    write({"id2label": {i: f"LABEL_{i}" for i in range(3)}}, sorted(NAMES))
    assert accuracy(scull, "net.onnx --data x.npz") == 1
