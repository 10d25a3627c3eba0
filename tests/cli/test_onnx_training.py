"""An export is made trainable, and comes back. tests/exports does the same with real ones."""

import json
from pathlib import Path

import numpy as np
from onnx_files import model, node, tensor, value

TRAIN = "train --model net.onnx --data data.npz --out run --batch 6 --steps 4 --lr 0.1"


def write_export(*last):
    """For a batch of 2, with a tied table, one bias for two, a scalar and a spelt-out SiLU."""
    rng = np.random.default_rng(0)
    table = rng.normal(size=(64, 16)).astype("f4")
    arrays = {"table": table, "head": table.T.copy(), "bias": np.zeros(16, "f4")}
    arrays |= {"tenth": np.array(0.1, "f4"), "shape": np.array([2, 16])}
    lines = ["a = Gather table x", "b = Reshape a shape", "c = Add b bias", "d = Sigmoid c"]
    lines += ["e = Mul c d", "f = Add e bias", "g = Mul f tenth", "h = MatMul g head"]
    nodes = [*map(node, lines), *(last or [node("y = Softmax h")])]
    tensors = [tensor(name, x) for name, x in arrays.items()]
    Path("net.onnx").write_bytes(model(nodes, [value("x", [2, 1], "int64")], tensors))
    ids = rng.integers(64, size=(6, 1))
    np.savez("data.npz", x=ids, target=ids[:, 0] // 2)
    np.savez("two.npz", x=ids[:2])


def inspect(scull, options=""):
    return json.loads(scull(f"inspect net.onnx --data data.npz --json {options}").stdout)


def test_each_decision_can_be_overruled(scull):
    write_export()
    table, bias = 64 * 16, 16
    assert inspect(scull)["parameters"] == table + 2 * bias
    assert inspect(scull, "--keep merged")["parameters"] == table + bias
    assert inspect(scull, "--keep copies")["parameters"] == 2 * table + 2 * bias
    assert inspect(scull, "--as-constant bias*")["parameters"] == table
    assert inspect(scull, "--as-parameter tenth")["parameters"] == table + 2 * bias + 1
    scull.refuses("inspect net.onnx --as-constant nothing", "matches none", status=2)
    scull.refuses("inspect net.onnx --keep nothing", "merged|copies", status=2)


def test_a_list_of_labels_names_the_classes(scull):
    """As scikit-learn's classifiers end."""
    arrays = {"w": np.eye(4, 3, dtype="f4") * 9, "labels": np.array([7, 1, 2])}
    nodes = [node("h = MatMul x w"), node("i = ArgMax h", axis=1)]
    nodes.append(node("y = ArrayFeatureExtractor labels i"))
    Path("net.onnx").write_bytes(model(nodes, tensors=[tensor(*pair) for pair in arrays.items()]))
    np.savez("data.npz", x=np.eye(3, 4), target=arrays["labels"])
    assert scull.json("eval net.onnx --data data.npz")["test_accuracy"] == 1


def test_fusions_are_listed(scull):
    write_export()
    assert inspect(scull)["fusions"] == {"SiLU": ["e"]}
    assert inspect(scull, "--keep spelling")["fusions"] == {}


def test_the_export_has_the_trained_weights(scull):
    write_export()
    scull(TRAIN)
    scull("export run --out tuned.onnx")
    for source, out in (("run", "ours"), ("tuned.onnx", "new"), ("net.onnx", "old")):
        scull(f"predict {source} --data two.npz --out {out}.npz")
    assert np.allclose(np.load("new.npz")["y"], np.load("ours.npz")["probabilities"], atol=1e-6)
    assert not np.allclose(np.load("new.npz")["y"], np.load("old.npz")["y"], atol=1e-3)


def test_a_batch_stays_fixed_where_items_mix(scull):
    write_export(node("m = ReduceMean h", axes=[0]), node("y = Sub h m"))
    assert "stays fixed at 2, since ReduceMean" in inspect(scull)["notes"][0]
    scull.refuses(TRAIN.replace("--batch 6", "--batch 3"), "just 2 items", status=2)
    scull(TRAIN)
