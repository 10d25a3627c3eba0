"""Jobs on arrays and tables in memory, and on a graph that the program builds."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import scull

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2500, 2)).astype("f4")
DATA = {"input": X, "target": (X[:, 0] > X[:, 1]).astype("i8")}
SHORT = {"steps": 30, "holdout": 0.2, "eval_every": 10, "keep_best": True}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(run):
    return Path(run, "model.safetensors").read_bytes()


def batches(*ends):
    for first, end in zip((0, *ends), ends, strict=False):
        yield {name: array[first:end] for name, array in DATA.items()}


def network(g):
    return g.linear("head", g.linear("hidden", g.input("input", "f32", ["n", 2]), 8).relu(), 2)


@pytest.mark.parametrize("model", ["mlp:hidden=8", network])
def test_arrays_give_the_bytes_of_a_file(model):
    np.savez("data.npz", **DATA)
    scull.train(model, data="data.npz", out="file", **SHORT)
    strided = DATA | {"input": np.asfortranarray(X)}
    for name, data in {
        "dense": DATA,
        "strided": strided,
        "read": batches(3, 3, 2300, 2500),
    }.items():
        scull.train(model, data=data, out=name, **SHORT)
        assert weights(name) == weights("file")


def test_a_graphs_run_is_cancelled_resumed_and_used():
    def stop(progress):
        if progress.phase == "train" and progress.done == 70:
            raise KeyboardInterrupt

    settings = {"data": DATA, "test": DATA, "steps": 200, "lr": 0.02}
    whole = scull.train(network, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        scull.train(network, out="run", progress=stop, **settings)
    with pytest.raises(scull.Error, match="scull_job_set_graph"):
        scull.train(out="run", resume=True)
    with pytest.raises(scull.Error, match="in a program's memory"):
        scull.train(network, out="run", resume=True)
    scull.train(network, out="run", resume=True, data=DATA, test=DATA)
    assert weights("run") == weights("whole")
    accuracy = scull.evaluate("run", graph=network, data=DATA)["test_accuracy"]
    assert accuracy == whole["test_accuracy"] > 0.95
    scull.predict("run", graph=network, data={"input": X}, out="own.npz")
    assert (np.load("own.npz")["prediction"] == DATA["target"]).mean() == pytest.approx(accuracy)
    scull.export("run", graph=network, out="run.onnx")
    assert scull.evaluate("run.onnx", data=DATA)["test_accuracy"] == accuracy


def test_a_graphs_own_losses_do_not_depend_on_micro_batches():
    def two_losses(g):
        logits, target = network(g), g.input("target", "i64", ["n"])
        g.add_loss(g.cross_entropy(logits, target))
        g.add_loss(logits[:, 0] ** 2, target == 1, 0.3)

    settings = {"data": DATA, "steps": 5, "holdout": 0.1, "precision": "f64"}
    whole = scull.train(two_losses, out="whole", **settings)
    split = scull.train(two_losses, out="split", micro_batch=5, **settings)
    assert split["loss"] == pytest.approx(whole["loss"], rel=1e-12)
    with pytest.raises(scull.Error, match="no predictions"):
        scull.predict("whole", graph=two_losses, data=DATA, out="own.npz")


def test_a_mask_has_a_label_to_ignore():
    def pixels(g):
        return g.conv("head", g.input("input", "f32", ["n", 2, "height", "width"]), 3, 1)

    images, masks = X[:120].reshape(10, 2, 3, 4), RNG.integers(0, 4, (10, 3, 4))
    settings = {"steps": 3, "holdout": 0.2}
    usual = {"input": images, "target": np.where(masks == 3, -100, masks)}
    own = {"input": images, "target": np.where(masks == 3, 255, masks).astype("u1")}
    wanted = scull.train(pixels, data=usual, out="usual", **settings)
    got = scull.train(pixels, data=own, out="own", ignore_label=255, **settings)
    assert (got["loss"], got["test_accuracy"]) == (wanted["loss"], wanted["test_accuracy"])
    assert scull.evaluate("own", graph=pixels, data=own)["items"] == 10


def test_bad_data_and_graphs_are_named():
    def broken():
        yield from batches(5)
        raise OSError("the database is gone")

    with pytest.raises(OSError, match="database"):
        scull.train("mlp", data=broken(), out="run")
    with pytest.raises(scull.Error, match="NaN in row 1"):
        scull.train(
            "mlp", data={"input": np.array([[1], [np.nan]]), "target": np.arange(2)}, out="run"
        )
    with pytest.raises(scull.Error, match="no array called 'target', only input, y"):
        scull.train("mlp", data={"input": X, "y": DATA["target"]}, out="run")
    with pytest.raises(scull.Error, match="must be an unknown"):
        scull.train(lambda g: g.input("input", "f32", [4, 2]), data=DATA, out="run")
    with pytest.raises(ZeroDivisionError):
        scull.train(lambda g: 1 / 0, data=DATA, out="run")
    with pytest.raises(scull.Error, match="leave one out"):
        scull.train("mlp", graph=network, data=DATA, out="run")


def test_pandas_and_arrow_give_the_bytes_of_a_file():
    pandas, arrow = pytest.importorskip("pandas"), pytest.importorskip("pyarrow")
    shops = pandas.Categorical(RNG.integers(1, 300, len(X)))
    frame = pandas.DataFrame({"a": X[:, 0].astype("f8"), "shop": shops, "y": DATA["target"]})
    frame.to_csv("table.csv", index=False)
    frame.astype({"shop": str}).astype({"shop": "category"}).to_parquet("table.parquet")
    scull.train("ctr", data="table.csv", target="y", categorical="shop", steps=5, out="file")
    tables = {"frame": frame, "arrow": arrow.Table.from_pandas(frame), "parquet": "table.parquet"}
    for name, table in tables.items():
        scull.train("ctr", data=table, target="y", steps=5, out=name)
        assert weights(name) == weights("file")
    assert scull.evaluate("frame", data=frame)["items"] == len(X)


class Frame:
    """What Scull uses of a DataFrame, whose column `shop, main` is of the type category."""

    ndim = 2
    dtypes = property(lambda _: {"shop, main": SimpleNamespace(name="category")})

    def select_dtypes(self, _):
        return {}

    def to_csv(self, path, index):
        rows = [f"{i % 7},{i % 5},{i % 3}.5,{i % 2}\n" for i in range(60)]
        Path(path).write_text('"shop, main",floor,size,y\n' + "".join(rows))


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ({}, {"shop, main"}),
        ({"resume": True}, {"shop, main"}),
        ({"categorical": "floor"}, {"shop, main", "floor"}),
        ({"numeric": "shop*"}, set()),
    ],
)
def test_categories_stay_categories(settings, wanted):
    for _ in range(1 + ("resume" in settings)):
        scull.train("mlp:hidden=4", data=Frame(), target="y", steps=2, out="run", **settings)
    columns = json.loads(Path("run/run.json").read_text())["schema"]["columns"]
    assert {c["name"] for c in columns if c["kind"] == "category"} - {"y"} == wanted


def test_a_pair_of_arrays_is_told_to_be_a_mapping():
    with pytest.raises(TypeError, match="arrays go in a mapping"):
        scull.train("mlp", data=(X, DATA["target"]), out="run")
