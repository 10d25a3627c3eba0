"""An export is made trainable, and comes back. tests/exports does the same with real ones."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnx_files import field, graph, model, node, tensor, value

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


def test_a_model_without_weights_is_told_from_a_frozen_one(scull):
    write_export()
    scull.refuses(f"{TRAIN} --as-constant *", "has no weights", status=2)
    scull.refuses(f"{TRAIN} --freeze *", "leave nothing to train", status=2)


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
    assert "its batch is fixed at 2" in scull("export run --out tuned.onnx").stdout
    for source, out in (("run", "ours"), ("tuned.onnx", "new"), ("net.onnx", "old")):
        scull(f"predict {source} --data two.npz --out {out}.npz")
    assert np.allclose(np.load("new.npz")["y"], np.load("ours.npz")["probabilities"], atol=1e-6)
    assert not np.allclose(np.load("new.npz")["y"], np.load("old.npz")["y"], atol=1e-3)


def test_a_batch_stays_fixed_where_items_mix(scull):
    write_export(node("m = ReduceMean h", axes=[0]), node("y = Sub h m"))
    assert "stays fixed at 2, since ReduceMean" in inspect(scull)["notes"][0]
    scull.refuses(TRAIN.replace("--batch 6", "--batch 3"), "just 2 samples", status=2)
    scull(TRAIN)


def in_module(module, text, **attributes):
    """A node as PyTorch's newer exporter writes it."""
    scopes = field(1, "pkg.torch.onnx.name_scopes") + field(2, str(["", module, "op"]))
    return node(text, **attributes) + field(9, scopes)


def roles_from_torch(scull, nodes, arrays, marks=(), shape=("n", 4)):
    """The names of the parameters, and the notes."""
    key = field(1, "pkg.torch.export.graph_signature.InputSpec.kind")
    tensors = [tensor(name, x) for name, x in arrays.items()]
    body = graph(nodes, [value("x", shape)], tensors)
    body += field(13, [field(1, name) + field(4, key + field(2, kind)) for name, kind in marks])
    head = field(1, 10) + field(2, "pytorch") + field(8, field(2, 18))
    Path("net.onnx").write_bytes(head + field(7, body))
    found = scull.json("inspect net.onnx")
    return {x["name"] for x in found["tensors"] if x["role"] == "parameter"}, found["notes"]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def test_cloned_layers_are_split_and_a_weight_used_twice_is_not(scull):
    nodes = [in_module("one", "a = MatMul x one.weight"), in_module("one", "b = Mul a one.gain")]
    nodes += [in_module("one", "c = Mul b one.gain"), in_module("two", "y = MatMul c one.weight")]
    parameters, _ = roles_from_torch(
        scull, nodes, {"one.weight": normal(4, 4), "one.gain": normal(4)}
    )
    assert parameters == {"one.weight", "one.gain", "two.weight"}


def test_pytorchs_marks_overrule_guesses(scull):
    lines = ["a = Mul x unit", "b = Sub a shift", "y = Mul b heat"]
    arrays = {"unit": normal(4), "shift": normal(1, 4), "heat": normal(1)}
    marks = [("unit", "BUFFER"), ("shift", "PARAMETER"), ("heat", "PARAMETER")]
    parameters, notes = roles_from_torch(scull, [in_module("m", x) for x in lines], arrays, marks)
    assert parameters == {"shift", "heat"}
    assert not any("may be a weight" in note for note in notes)

    parameters, notes = roles_from_torch(scull, [*map(node, lines)], arrays)
    assert parameters == {"unit"}
    assert "'shift', like 1 more, may be a weight" in notes[-1]


def test_position_biases_behind_a_mask_are_trained(scull):
    """As in T5's decoder and Swin's shifted windows."""
    arrays = {"table": normal(6, 1), "ids": np.array([0, 3, 1, 5]), "never": np.array(-1e9, "f4")}
    arrays |= {"seen": np.arange(4) < 3, "mask": np.array([[0, 0, 0, -100]], "f4")}
    for masking in ("c = Where seen b never", "c = Add b mask"):
        lines = ["a = Gather table ids", "b = Transpose a", masking, "d = Add x c", "y = Softmax d"]
        assert roles_from_torch(scull, [*map(node, lines)], arrays)[0] == {"table"}


def test_a_first_state_is_trained_unless_it_is_zeros(scull):
    nodes = [node("s = Transpose x", perm=[1, 0, 2]), node("h = Expand first size")]
    nodes.append(node("a = GRU s w r b") + field(1, ["", "h"]))
    nodes += [node("c = Transpose a", perm=[2, 0, 1, 3]), node("y = Flatten c")]
    arrays = {"w": normal(1, 6, 4), "r": normal(1, 6, 2), "b": normal(1, 12)}
    arrays["size"] = np.array([1, 2, 2])
    for first in (normal(1, 1, 2), np.zeros((1, 1, 2), "f4")):
        parameters, _ = roles_from_torch(scull, nodes, arrays | {"first": first}, shape=(2, 3, 4))
        assert ("first" in parameters) == first.any()


def test_the_last_softmax_tells_which_axis_has_the_classes(scull):
    """There are as many positions as classes, so the shapes do not."""
    nodes = [node("h = Mul x gain"), node("y = Softmax h", axis=1)]
    gain = tensor("gain", np.ones(3, "f4"))
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 3, 3])], [gain]))
    x = normal(8, 3, 3)
    np.savez("data.npz", x=x, target=x.argmax(1))
    assert scull.json("eval net.onnx --data data.npz")["test_accuracy"] == 1


def write_model(nodes, arrays, shape=("n", 4), **options):
    tensors = [tensor(name, x) for name, x in arrays.items()]
    Path("net.onnx").write_bytes(model(nodes, [value("x", shape)], tensors, **options))


@pytest.mark.parametrize("items", ["n", 2])
@pytest.mark.parametrize("ending", ["Sigmoid", "Softmax"])
def test_the_logits_are_found_behind_a_reshape(scull, ending, items):
    width = 1 if ending == "Sigmoid" else 3
    arrays = {"w": normal(4, width), "deep": np.array([-1, width, 1]), "axes": np.array([1])}
    nodes = [node("h = MatMul x w"), node("d = Reshape h deep")]
    nodes.append(node("p = Sigmoid d") if width == 1 else node("p = Softmax d", axis=1))
    nodes += [node("t = Transpose p", perm=[0, 2, 1]), node("y = Squeeze t axes")]
    write_model(nodes, arrays, (items, 4))
    x, target = normal(5, 4), np.arange(5) % 2
    np.savez("data.npz", x=x, target=target)
    odds = np.exp(x @ arrays["w"])
    odds = np.hstack([np.ones((5, 1)), odds]) if width == 1 else odds
    wanted = -np.log(odds[range(5), target] / odds.sum(1)).mean()
    assert scull.json("eval net.onnx --data data.npz")["test_loss"] == pytest.approx(wanted, 1e-5)


def test_alibi_is_not_trained(scull):
    slopes = (2 ** -(8 * np.arange(1, 5) / 4)).astype("f4").reshape(4, 1, 1)
    ahead = (np.arange(6) - np.arange(6)[:, None]).astype("f4")
    causal = np.where(ahead > 0, -np.inf, slopes * ahead).astype("f4")
    folded = [slopes * ahead[:1], slopes * -abs(ahead), causal]
    cases = [("Add", x, False) for x in folded] + [("Mul", slopes, False)]
    for op, x, is_weight in [*cases, ("Add", normal(4, 6, 6), True), ("Mul", slopes + 1, True)]:
        nodes = [node(f"s = {op} x bias"), node("p = Softmax s"), node("y = MatMul p w")]
        arrays = {"bias": x, "w": normal(6, 2)}
        parameters, _ = roles_from_torch(scull, nodes, arrays, shape=("n", 4, 6, 6))
        assert ("bias" in parameters) == is_weight


def norm_weights():
    return {name: 1 + normal(4, 4)[i] ** 2 for i, name in enumerate(["g", "b", "mean", "var"])}


@pytest.mark.parametrize(
    "producer, outputs", [("scull", []), ("", ["", ""]), ("", ["m", "v", "saved_m", "saved_v"])]
)
def test_a_batch_norm_that_is_called_twice_moves_twice(scull, producer, outputs):
    """Before opset 14, an export for training has two more outputs, which nothing reads."""
    arrays, x = norm_weights(), normal(6, 4)
    first = node("h = BatchNormalization x g b mean var", momentum=0.75) + field(2, outputs)
    second = node("y = BatchNormalization h g b mean var", momentum=0.75)
    write_model([first, second], arrays, opset=13)
    Path("net.onnx").write_bytes(Path("net.onnx").read_bytes() + field(2, producer))
    np.savez("data.npz", x=x, target=np.arange(6) % 4)
    scull("train --model net.onnx --data data.npz --out run --batch 6 --steps 1 --lr 0")
    mean, var, h = arrays["mean"], arrays["var"], x
    for _ in range(2):
        mean, var = 0.75 * mean + 0.25 * h.mean(0), 0.75 * var + 0.25 * h.var(0, ddof=1)
        h = (h - h.mean(0)) / np.sqrt(h.var(0) + 1e-5) * arrays["g"] + arrays["b"]
    scull("export run --out tuned.onnx")
    scull("predict tuned.onnx --data data.npz --out y.npz")
    for _ in range(2):
        x = (x - mean) / np.sqrt(var + 1e-5) * arrays["g"] + arrays["b"]
    assert np.allclose(np.load("y.npz")["y"], x, atol=1e-4)


def test_a_fixed_batch_warns_of_batch_norm(scull):
    nodes = [node("h = BatchNormalization x g b mean var"), node("y = Softmax h", axis=0)]
    write_model(nodes, norm_weights(), (2, 4))
    assert "batch norm sees just that many" in scull.json("inspect net.onnx")["notes"][0]


@pytest.mark.parametrize("op", ["Softsign", "ThresholdedRelu", "Trilu", "Softmax"])
def test_a_batch_is_freed_past_ops_that_keep_items_apart(scull, op):
    order, settings = ([1, 0, 2], {"axis": 0}) if op == "Softmax" else ([0, 1, 2], {})
    nodes = [node("h = MatMul x w"), node("t = Transpose h", perm=order)]
    nodes += [node(f"a = {op} t", **settings), node("b = Transpose a", perm=order)]
    write_model([*nodes, node("y = Neg b")], {"w": normal(4, 4)}, (2, 3, 4))
    assert "any size" in scull.json("inspect net.onnx")["notes"][0]


def test_a_batch_stays_fixed_where_a_pools_indices_are_read(scull):
    """They count the items before them."""
    nodes = [node("h = Mul x w"), node("p = MaxPool h", kernel_shape=[2]) + field(2, "at")]
    nodes += [node("real = Cast at", to=1), node("y = Add p real")]
    write_model(nodes, {"w": normal(4)}, (2, 3, 4))
    assert "stays fixed at 2, since MaxPool" in scull.json("inspect net.onnx")["notes"][0]


def test_naming_a_parameter_leaves_it_tied(scull):
    table = normal(64, 16)
    nodes = [node("a = Gather table x"), node("y = Gemm a head", transB=1)]
    tensors = [tensor("table", table), tensor("head", table)]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n"], "int64")], tensors))
    assert scull.json("inspect net.onnx --as-parameter table")["parameters"] == table.size


def test_a_branch_may_give_a_weight_as_it_is(scull):
    """ONNX's checker refuses that. The If has no input by which it could be given a copy."""
    branches = {"then_branch": graph([], output="b"), "else_branch": graph([], output="x")}
    nodes = [node("h = Add x b"), node("i = If yes", **branches), node("y = Mul h i")]
    write_model(nodes, {"b": np.ones(4, "f4"), "yes": np.array(True)})
    np.savez("data.npz", x=normal(6, 4), target=np.arange(6) % 4)
    scull(TRAIN)
    scull("export run --out tuned.onnx")
    for source, out in (("run", "ours"), ("tuned.onnx", "new")):
        scull(f"predict {source} --data data.npz --out {out}.npz")
    assert np.allclose(np.load("new.npz")["y"], np.load("ours.npz")["output"])
