"""ONNX files through the command. tests/onnx compares the ops themselves with ONNX Runtime."""

import os
import time
from pathlib import Path

import numpy as np
import pytest
from onnx_files import classifier, function, graph, model, node, tensor, value

X = np.arange(8, dtype="f4").reshape(2, 4) - 3
PREDICT = "predict net.onnx --data x.npz --out y.npz"


def predict(scull, data, **inputs):
    Path("net.onnx").write_bytes(data)
    np.savez("x.npz", **(inputs or {"x": X}))
    scull(PREDICT)
    return np.load("y.npz")["y"]


def refuses(scull, data, *parts):
    Path("net.onnx").write_bytes(data)
    np.savez("x.npz", x=X)
    start = time.monotonic()
    scull.refuses(PREDICT, *parts)
    assert time.monotonic() - start < 30 and not Path("y.npz").exists()


def test_inputs_decide_shapes(scull):
    data = model([node("y = Reshape x s")], [value("x", [2, 4]), value("s", [3], "int64")])
    assert np.array_equal(predict(scull, data, x=X, s=[2, -1, 2]), X.reshape(2, 2, 2))


def test_functions_and_branches(scull):
    branches = {
        "then_branch": graph([node("t = Neg a")], output="t"),
        "else_branch": graph([node("t = Relu a")], output="t"),
    }
    body = [node("c = Shape a", start="@axis"), node("d = Cast c", to=9)]
    functions = [function("F", [*body, node("b = If d", **branches)])]
    data = model([node("y = F x", axis=1)], [value("x", ["n", "m"])], functions=functions)
    assert np.array_equal(predict(scull, data), -X)


def test_a_spelt_out_log_softmax_keeps_small_results(scull):
    nodes = [node("m = ReduceMax x", axes=[1]), node("s = Sub x m"), node("e = Exp s")]
    nodes += [node("t = ReduceSum e", axes=[1]), node("l = Log t"), node("y = Sub s l")]
    y = predict(scull, model(nodes, opset=11), x=np.array([[0, -20, -20, -20]], "f4"))
    assert y[0, 0] == pytest.approx(-3 * np.exp(-20), rel=1e-5, abs=0)


def test_one_list_of_all_that_is_unsupported(scull):
    nodes = [node("a = LRN x"), node("b = Pad a a", mode="odd"), node("c = Relu b", size=1)]
    nodes += [node("y = Add c q"), node("unused = ZipMap y")]
    data = model(nodes, tensors=[tensor("q", np.ones(1, "i1"))])
    parts = "the op LRN, at LRN giving 'a'", "Pad with mode=odd", "attribute 'size'", "int8, at 'q'"
    refuses(scull, data, *parts)
    assert "ZipMap" not in scull(PREDICT, status=1).stderr
    refuses(scull, model([node("y = Resize x x")], opset=10), "opset 10")


def test_cut_files(scull):
    data, _ = classifier(4)
    for size in range(0, len(data), 23):
        refuses(scull, data[:size], "net.onnx", "cut short")


def test_cycles_and_depth(scull):
    refuses(scull, model([node("a = Relu y"), node("y = Relu a")]), "cyclic")
    refuses(scull, model([node("y = Relu a")]), "'a' is used, but nothing defines it")
    refuses(scull, model([node("y = Relu x"), node("y = Neg x")]), "'y' is defined twice")
    recursive = [function("F", [node("b = F a")])]
    refuses(scull, model([node("y = F x")], functions=recursive), "calls itself")
    doubling = [
        function(f"F{i}", [node(f"t = F{i + 1} a"), node(f"b = F{i + 1} t")]) for i in range(50)
    ]
    refuses(scull, model([node("y = F0 x")], functions=doubling), "too many nodes")
    unused = [function(f"G{i}", []) for i in range(20000)]  # each node is sought among them
    refuses(scull, model([node("y = F0 x")], functions=[*unused, *doubling[:13]]), "too many nodes")
    long = "t" * 2**16  # each call would have a copy
    last = function("F12", [node(f"{long} = Neg a"), node(f"b = Neg {long}")])
    refuses(scull, model([node("y = F0 x")], functions=[*doubling[:12], last]), "too many nodes")
    inner = node("y = Relu x")
    for _ in range(3000):
        inner = node("y = If x", then_branch=graph([inner]))
    refuses(scull, model([inner]), "nested more than 64 deep")


def test_a_long_chain_in_any_order(scull):
    nodes = [node(f"v{i + 1} = Identity v{i}") for i in reversed(range(20000))]
    data = model([node("y = Neg v20000"), *nodes, node("v0 = Identity x")])
    assert np.array_equal(predict(scull, data), -X)


@pytest.mark.parametrize("shape", [[5], [3], [-4], [2**40], [2**40, 2**40]])
def test_sizes_that_lie(scull, shape):
    refuses(scull, model([node("y = Add x w")], tensors=[tensor("w", X[0], shape)]), "tensor 'w'")


def test_operands_that_make_no_sense(scull):
    scales = tensor("scales", np.array([1, -0.0], "f4"))
    resize = node("y = Resize x scales scales", mode="linear", antialias=1)
    refuses(scull, model([resize], tensors=[scales]), "shrinks too much")
    axes = tensor("axes", np.array([1, 2**63 - 1]))
    refuses(scull, model([node("y = CumSum x axes")], tensors=[axes]), "needs one axis")
    for shape in ([2**40, 0], [0, 2**40]):
        empty = model([node("y = ConstantOfShape s")], tensors=[tensor("s", np.array(shape))])
        Path("net.onnx").write_bytes(empty)
        scull.refuses("predict net.onnx --data x.npz --out y.csv", "a CSV file needs", status=2)


def test_external_data_stays_in_the_folder(scull, tmp_path):
    def adder(**external):
        return model([node("y = Add x w")], tensors=[tensor("w", X[0], **external)])

    Path("w.bin").write_bytes(b"pad" + X[0].tobytes())
    Path("inner").mkdir()
    os.chdir("inner")
    Path("link.bin").symlink_to("../w.bin")
    for location in ("../w.bin", tmp_path / "w.bin", "link.bin"):
        refuses(scull, adder(location=location), "outside the model's folder")
    os.chdir("..")
    for lie in ({"offset": 4}, {"offset": -1}, {"length": 8}, {"offset": 2**63 - 1}):
        refuses(scull, adder(location="w.bin", **lie), "tensor 'w'", "claims")
    assert np.array_equal(predict(scull, adder(location="w.bin", offset=3)), X + X[0])
    # As in Hugging Face's cache, where both files link into one folder.
    Path("blob").write_bytes(adder(location="link.bin", offset=3))
    Path("inner/cached.onnx").symlink_to("../blob")
    scull("predict inner/cached.onnx --data x.npz --out y.csv")
    assert Path("y.csv").read_text().split()[:2] == ["y_0,y_1,y_2,y_3", "-6,-4,-2,0"]


@pytest.mark.skipif(not os.environ.get("SCULL_TEST_HUGE"), reason="it needs 5 GiB of memory")
def test_a_tensor_past_2_gb(scull):
    rows = 2**27 + 2
    with open("w.bin", "wb") as file:
        file.seek((rows - 2) * 16)
        file.write(X.tobytes())
    tensors = [tensor("w", X, [rows, 4], location="w.bin")]
    data = model([node("y = Gather w i")], [value("i", [2], "int64")], tensors)
    assert np.array_equal(predict(scull, data, i=[-2, -1]), X)


def test_training_needs_only_the_run_afterwards(scull):
    data, weights = classifier(np.load("data.npz")["input"][0].size, location="sub/w.bin")
    Path("sub").mkdir()
    Path("sub/w.bin").write_bytes(weights.tobytes())
    Path("net.onnx").write_bytes(data)
    kinds = {w["name"]: w["trained"] for w in scull.json("inspect net.onnx")["weights"]}
    assert kinds == {"w": True, "scale": True, "bias": True, "mean": False, "var": False}
    before = scull.json("eval net.onnx --data test.npz")
    train = "train --model net.onnx --data data.npz --lr 0.05 --steps 60 --out"
    scull(train, "whole")
    scull(train, "run", "--stop-after", 7)
    os.remove("net.onnx")
    os.remove("sub/w.bin")
    scull("train --out run --resume")
    assert (
        Path("run/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    )
    after = scull.json("eval run --data test.npz")
    assert after["test_accuracy"] > 0.9 and after["test_loss"] < before["test_loss"] / 2
    scull("predict run --data test.npz --out y.csv")
