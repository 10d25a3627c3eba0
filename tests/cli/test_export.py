"""A run comes back as an ONNX file, which takes the user's own data and trains again.

With SCULL_TEST_RUNTIME, each file also goes through ONNX's checker and ONNX Runtime.
"""

import json
import os
import re
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from onnx_files import field, function, graph, model, node, tensor, value
from run_files import TINY_GPT, blobs, save_idx

RNG = np.random.default_rng(0)


def outputs(scull, inputs, path="new.onnx"):
    np.savez("fed.npz", **inputs)
    scull(f"predict {path} --data fed.npz --out got.npz")
    ours = dict(np.load("got.npz"))
    if os.environ.get("SCULL_TEST_RUNTIME"):
        from running import run_checked

        for name, theirs in run_checked(path, inputs).items():
            np.testing.assert_allclose(theirs, ours[name], rtol=1e-4, atol=1e-4)
    return ours


def check_export(scull, train, data, inputs, names=None):
    """The file gives what the run predicts, has the run's loss, and gives a run that exports."""
    scull(f"train {train} --data {data} --steps 3 --batch 4 --out run")
    scull("export run --out new.onnx")
    scull(f"predict run --data {data} --out wanted.npz")
    got, wanted = outputs(scull, inputs), np.load("wanted.npz")
    for name, theirs in (names or {"probabilities": "probabilities"}).items():
        assert np.allclose(got[name].ravel(), wanted[theirs].ravel(), rtol=1e-4, atol=1e-5)
    scores = [scull.json(f"eval {source} --data {data}") for source in ("run", "new.onnx")]
    assert scores[0]["test_loss"] == pytest.approx(scores[1]["test_loss"], rel=1e-4)
    scull(f"train --model new.onnx --data {data} --steps 1 --batch 4 --lr 1e-9 --out again")
    counts = [scull.json(f"inspect {run}")["trained_parameters"] for run in ("run", "again")]
    assert counts[0] == counts[1]
    scull("export again --out newer.onnx")
    return got, outputs(scull, inputs, "newer.onnx")


def metadata(key):
    """The value that follows the key, and its length, in the file."""
    text = re.split(re.escape(key.encode()) + rb"\x12[\x80-\xff]*.", Path("new.onnx").read_bytes())
    return json.JSONDecoder().raw_decode(text[1].decode(errors="replace"))[0]


def test_class_names_go_along(scull):
    arrays = blobs(12)
    np.savez("few.npz", input=arrays["input"], target=np.array([7, 1, 2])[arrays["target"]])
    first, second = check_export(
        scull, "--model mlp:hidden=8", "few.npz", {"input": arrays["input"]}
    )
    assert metadata("scull.classes") == ["1", "2", "7"]
    assert np.allclose(first["output"], second["output"], atol=1e-5)


@pytest.mark.parametrize("precision", ["f32", "f64"])
def test_ids_and_an_amount(scull, precision):
    inputs = {"input": RNG.normal(size=(8, 2)).astype("f4"), "ids": RNG.integers(9, size=(8, 3))}
    np.savez("ids.npz", **inputs, target=RNG.normal(size=8))
    train = f"--model ctr:hidden=8,width=2 --precision {precision}"
    check_export(scull, train, "ids.npz", inputs, {"output": "output"})


def test_pixels_are_scaled_in_the_graph(scull):
    pixels = RNG.integers(256, size=(6, 8, 8))
    save_idx("idx", "train", {"input": pixels, "target": np.arange(6) % 3})
    check_export(scull, "--model resnet8", "idx", {"input": pixels.astype("f4")})


def test_pixels_are_scaled_once_for_an_imported_model(scull):
    pixels = RNG.integers(256, size=(6, 2, 2))
    save_idx("idx", "train", {"input": pixels, "target": np.arange(6) % 3})
    weights = [tensor("w", RNG.normal(size=(4, 3)).astype("f4"))]
    weights += [tensor(name, np.full(3, 0.5, "f4")) for name in ("scale", "bias", "mean", "std")]
    lines = ["h = MatMul x w", "var = Abs std", "y = BatchNormalization h scale bias mean var"]
    net = model([*map(node, lines)], tensors=weights, output=value("y", ["n", 3]))
    Path("net.onnx").write_bytes(net)
    inputs = {"x": pixels.reshape(6, 4).astype("f4")}
    check_export(scull, "--model net.onnx", "idx", inputs, {"y": "output"})
    scull("predict again --data idx --out wanted.npz")
    assert np.allclose(
        outputs(scull, inputs, "newer.onnx")["y"], np.load("wanted.npz")["output"], atol=1e-5
    )


def test_a_language_model_trains_again_on_text(scull):
    text = bytes(RNG.integers(97, 110, size=4 * 16 + 1).tolist())
    Path("text.txt").write_bytes(text)
    inputs = {"input": np.array([*text[:-1]]).reshape(4, 16)}
    check_export(scull, TINY_GPT, "text.txt", inputs, {"output": "output"})
    assert scull.json("inspect again")["fusions"].keys() == {"attention", "layer norm", "GELU"}


@pytest.mark.parametrize("target", ["late", "price"])
def test_a_table_is_prepared_in_the_graph(scull, target):
    count, start = 40, datetime(1970, 1, 1)
    minutes = RNG.integers(-70 * 8760, 140 * 8760, size=count) * 60
    minutes[:2] = [(datetime(y, 2, 29, 10) - start).total_seconds() // 60 for y in (2000, 1968)]
    when = np.where(np.arange(count) == 5, np.nan, minutes / 1440)
    size = np.where(np.arange(count) % 7 == 3, np.nan, RNG.normal(5, 2, count)).astype("f4")
    stamp, city = 1.7e9 + RNG.integers(99, size=count), np.arange(count) % 3
    lines = [f"size,when,output,stamp,{target}"]
    for i in range(count):
        date = "" if i == 5 else start + timedelta(minutes=int(minutes[i]))
        name = ["Oslo", "Rome", f"once{i}"][city[i]]
        answer = ["no", "yes"][i % 2] if target == "late" else 1000 + i * 2.5
        lines.append(f"{'' if i % 7 == 3 else size[i]},{date},{name},{stamp[i]},{answer}")
    Path("table.csv").write_text("\n".join(lines))
    inputs = {"size": size, "when": when, "stamp": stamp, "output": np.array([0, 1, -1])[city]}
    inputs = {name: x[:, None] for name, x in inputs.items()}
    train = f"--model ctr:hidden=8,width=2 --lr 0.1 --target {target}"
    first, second = check_export(scull, train, "table.csv", inputs, {"model_output": "output"})
    assert np.allclose(first["model_output"], second["model_output"], rtol=1e-4, atol=1e-4)
    assert metadata("scull.table")["columns"][0]["categories"] == ["Oslo", "Rome"]


@pytest.mark.parametrize("start", ["--model first.onnx", "--init first"])
@pytest.mark.parametrize("old, new", [("late", "grade"), ("price", "late"), ("grade", "price")])
def test_a_table_takes_a_new_head(scull, start, old, new):
    """The columns are prepared as for the first run, though the second table's differ."""
    size, city = RNG.normal(5, 2, 12).astype("f4"), np.arange(12) % 2
    answers = {"late": ["no", "yes"] * 6, "grade": [*"abc"] * 4, "price": 1000.5 + np.arange(12)}
    for target, sizes in ((old, size), (new, size + 3)):
        rows = zip(sizes, np.array(["Oslo", "Rome"])[city], answers[target], strict=True)
        lines = [f"size,city,{target}", *(",".join(map(str, row)) for row in rows)]
        Path(f"{target}.csv").write_text("\n".join(lines))
    scull(
        f"train --model ctr:hidden=8,width=2 --data {old}.csv --target {old} --steps 1 --out first"
    )
    scull("export first --out first.onnx")
    clash = f"train {start} --data {new}.csv --new-head --target city --out run"
    scull.refuses(clash, "'city' is one of the model's inputs", status=2)
    inputs = {"size": size[:, None] + 3, "city": city[:, None]}
    train = f"{start} --new-head --target {new} --lr 0.1"
    got, _ = check_export(scull, train, f"{new}.csv", inputs, {"output": "output"})
    assert ("probabilities" in got) == (new != "price")
    schema = metadata("scull.table")
    assert schema["classes"] == {"late": ["no", "yes"], "grade": [*"abc"], "price": []}[new]
    assert schema["columns"][1]["mean"] == pytest.approx(size.mean())


def test_an_imported_model_takes_a_table_as_it_is(scull):
    x, w = RNG.normal(50, 9, size=(8, 4)).astype("f4"), RNG.normal(size=(4, 3)).astype("f4") / 50
    Path("net.onnx").write_bytes(model([node("y = MatMul x w")], tensors=[tensor("w", w)]))
    rows = [",".join(map(str, [i % 2, *row])) for i, row in enumerate(x)]
    Path("table.csv").write_text("\n".join(["target,z,b,y,a", *rows]))
    np.savez("same.npz", x=x, target=np.arange(8) % 2)
    losses = [
        scull.json(f"eval net.onnx --data {d}")["test_loss"] for d in ("table.csv", "same.npz")
    ]
    assert losses[0] == losses[1]
    train = "train --model net.onnx --data table.csv --out run --steps 2"
    scull.refuses(f"{train} --drop b", "gives it 3 of its columns")
    scull.refuses(f"{train} --categorical b", "'b' is not numbers")
    scull(train)
    scull("export run --out new.onnx")
    assert metadata("scull.columns") == ["z", "b", "y", "a"]
    Path("gap.csv").write_text("a,b,y,z\n1,,2,3")
    scull.refuses("predict run --data gap.csv --out y.csv", "line 2", "'b' has no value")
    assert scull.json("eval new.onnx --data table.csv")["test_loss"] > 0
    Path("turned.csv").write_text("\n".join(["target,b,z,y,a", *rows]))
    scull.refuses("eval new.onnx --data turned.csv", "'b'", "order")


def test_a_new_head_leaves_nothing_of_the_old_classes(scull):
    w = RNG.normal(size=(4, 3)).astype("f4")
    Path("net.onnx").write_bytes(model([node("y = MatMul x w")], tensors=[tensor("w", w)]))
    x = RNG.normal(size=(6, 4))
    np.savez("labels.npz", input=x, target=np.arange(6) % 3)
    np.savez("amounts.npz", input=x, target=x[:, 0])
    for start, name in (("net.onnx", "plain"), ("mlp:hidden=4", "own")):
        scull(f"train --model {start} --data labels.npz --steps 1 --out {name}")
        scull(f"export {name} --out {name}.onnx")
    anew = "--data amounts.npz --new-head --steps 1 --out run"
    scull.refuses(f"train --model own.onnx {anew}", "Softmax", "--init")
    scull(f"train --model plain.onnx {anew}")
    scull("export run --out new.onnx")
    assert b"scull.classes" in Path("plain.onnx").read_bytes()
    assert b"scull.classes" not in Path("new.onnx").read_bytes()


@pytest.mark.parametrize("true", [1, 255])
def test_an_external_mask_goes_along(scull, true):
    seen, w = np.array([True, False, True]), RNG.normal(size=(4, 3)).astype("f4")
    Path("seen.bin").write_bytes(bytes([true, 0, true]))
    tensors = [tensor("w", w), tensor("seen", seen, location="seen.bin")]
    nodes = [node("h = MatMul x w"), node("n = Neg h"), node("y = Where seen h n")]
    Path("net.onnx").write_bytes(model(nodes, tensors=tensors, output=value("y", ["n", 3])))
    x = RNG.normal(size=(6, 4)).astype("f4")
    np.savez("few.npz", x=x, target=np.arange(6) % 3)
    check_export(scull, "--model net.onnx", "few.npz", {"x": x}, {"y": "output"})


def test_many_inputs_with_negative_integers(scull):
    names = [f"x{i}" for i in range(12)]
    nodes = [node(f"all = Concat {' '.join(names)}", axis=1), node("real = Cast all", to=1)]
    inputs = [value(name, ["n", 1], "int64") for name in names]
    weights = [tensor("w", RNG.normal(size=(12, 2)).astype("f4"))]
    net = model([*nodes, node("y = MatMul real w")], inputs, weights, output=value("y", ["n", 2]))
    Path("net.onnx").write_bytes(net)
    arrays = {name: RNG.integers(-5, 5, size=(8, 1)) for name in names}
    np.savez("many.npz", **arrays, target=np.arange(8) % 2)
    check_export(scull, "--model net.onnx", "many.npz", arrays, {"y": "output"})
    table = np.hstack([np.arange(8)[:, None] % 2, *arrays.values()])
    np.savetxt("many.csv", table, "%d", ",", header=",".join(["target", *names]), comments="")
    losses = [
        scull.json(f"eval net.onnx --data many.{kind}")["test_loss"] for kind in ("csv", "npz")
    ]
    assert losses[0] == losses[1]


def test_weights_within_functions_and_branches(scull):
    def weights():
        return RNG.normal(size=(4, 4)).astype("f4")

    layer = function("Layer", [node("w = Constant", value=weights()), node("b = MatMul a w")])
    branches = {
        "then_branch": graph(
            [node("t = MatMul h w")], tensors=[tensor("w", weights())], output="t"
        ),
        "else_branch": graph([node("e = Neg h")], output="e"),
    }
    nodes = [node("f = Layer x"), node("h = Layer f"), node("y = If yes", **branches)]
    tensors = [tensor("yes", np.array(True))]
    net = model(nodes, tensors=tensors, functions=[layer], output=value("y", ["n", 4]))
    Path("net.onnx").write_bytes(net)
    x = RNG.normal(size=(8, 4)).astype("f4")
    np.savez("few.npz", x=x, target=np.arange(8) % 4)
    check_export(scull, "--model net.onnx --lr 0.1", "few.npz", {"x": x}, {"y": "output"})
    assert scull.json("inspect new.onnx")["trained_parameters"] == 3 * 16


def test_dropout_within_a_function_leaves_training(scull):
    body = [
        node("p = Constant", value=np.array(0.5, "f4")),
        node("on = Constant", value=np.array(True)),
    ]
    layer = function("Layer", [*body, node("d = Dropout a p on"), node("b = Neg d")])
    tensors = [tensor("w", RNG.normal(size=(4, 4)).astype("f4"))]
    nodes = [node("h = Layer x"), node("y = MatMul h w")]
    net = model(nodes, tensors=tensors, functions=[layer], output=value("y", ["n", 4]))
    Path("net.onnx").write_bytes(net)
    x = RNG.normal(size=(8, 4)).astype("f4")
    np.savez("few.npz", x=x, target=np.arange(8) % 4)
    check_export(scull, "--model net.onnx", "few.npz", {"x": x}, {"y": "output"})
    assert field(1, "on") not in Path("new.onnx").read_bytes()


def test_a_merged_decoder_trains_its_first_branch(scull):
    """Optimum joins the decoders with and without a past by an If."""
    arrays = {"table": RNG.normal(size=(9, 4)), "head": RNG.normal(size=(4, 9))}
    tensors = [tensor(name, x.astype("f4")) for name, x in arrays.items()]
    fresh = [node("a = Gather table input_ids"), node("e = MatMul a head")]
    cached = [node("b = Gather table input_ids"), node("c = MatMul b head"), node("t = Neg c")]
    branches = {"then_branch": graph(cached, output="t"), "else_branch": graph(fresh, output="e")}
    inputs = [value("input_ids", ["n", "t"], "int64"), value("use_cache_branch", [1], "bool")]
    nodes = [node("y = If use_cache_branch", **branches)]
    Path("net.onnx").write_bytes(model(nodes, inputs, tensors, output=value("y", ["n", "t", 9])))
    ids = RNG.integers(9, size=(4, 5))
    np.savez("ids.npz", input_ids=ids, target=ids[::-1])
    fed = {"input_ids": ids, "use_cache_branch": np.array([False])}
    got, _ = check_export(scull, "--model net.onnx --lr 0.1", "ids.npz", fed, {"y": "output"})
    assert not np.allclose(got["y"], arrays["table"][ids] @ arrays["head"], atol=1e-2)
    assert np.allclose(outputs(scull, fed | {"use_cache_branch": np.array([True])})["y"], -got["y"])


@pytest.mark.skipif(not os.environ.get("SCULL_TEST_HUGE"), reason="it needs 7 GiB of memory")
def test_a_model_past_2_gb(scull):
    rows, last = 2**27 + 2, RNG.normal(size=(2, 4)).astype("f4")
    with open("w.bin", "wb") as file:
        file.seek((rows - 2) * 16)
        file.write(last.tobytes())
    tensors = [tensor("w", last, [rows, 4], location="w.bin"), tensor("b", np.zeros(4, "f4"))]
    nodes = [node("h = Gather w i"), node("y = Add h b")]
    inputs = [value("i", ["n"], "int64")]
    Path("net.onnx").write_bytes(model(nodes, inputs, tensors, output=value("y", ["n", 4])))
    ids = np.array([rows - 2, rows - 1])
    np.savez("ids.npz", i=ids, target=[0, 1])
    scull("train --model net.onnx --data ids.npz --freeze w --steps 2 --lr 0.1 --out run")
    scull("export run --out new.onnx")
    assert Path("new.onnx").stat().st_size < 1000 < 2**31 < Path("new.onnx.data").stat().st_size
    bias = outputs(scull, {"i": ids})["y"] - last
    assert np.allclose(bias[0], bias[1], atol=1e-6) and np.abs(bias).min() > 0.01
