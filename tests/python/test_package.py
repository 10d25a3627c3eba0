"""The Python package. PyTorch and PaddlePaddle take part where the Python has them."""

import copy
import gc
import json
import logging
import os
import re
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest
import scull

array = np.from_dlpack
RNG = np.random.default_rng(0)
X = RNG.normal(size=(64, 5)).astype("f4")
Y = (X[:, 0] * X[:, 1] > 0).astype("i8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", input=X, target=Y)


def classifier(context=None, **options):
    g = scull.Graph(context)
    x, y = g.input("x", "f32", ["batch", 5]), g.input("y", "i64", ["batch"])
    logits = g.linear("head", g.linear("hidden", x, 32).gelu(), 2)
    g.output("logits", logits)
    g.minimize(g.cross_entropy(logits, y))
    return scull.Model(g, rate=0.05, **options)


def test_pytorch_is_imported_only_to_write_a_module():
    script = "import sys, scull; assert 'torch' not in sys.modules; sys.modules['torch'] = None\n"
    script += "scull.from_torch(None, None, 'net.onnx')"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install torch onnx onnxscript" in done.stderr.splitlines()[-1]


def test_an_export_opens_with_the_weights_that_were_guessed_for_it():
    run = Path(__file__).parents[1] / "cli/version1/fixed_batch/run"
    for keep_guesses, count in (False, 2), (True, 3):
        g = scull.Graph()
        g.output(
            "y", g.imported(scull.Onnx(run / "onnx/model.onnx", keep_guesses=keep_guesses), "y")
        )
        model = scull.Model(g)
        assert len(model.weights) == count
    model.load_weights(run / "model.safetensors")


def test_the_guide():
    guide = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    blocks = re.findall("```python(.*?)```", guide, re.S)
    assert len(blocks) >= 4
    subprocess.run([sys.executable, "-c", "".join(blocks)], check=True)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: (2 - x) / (3 + abs(x)) * -x + 1 / (x**2 + 1), None),
        (lambda x: x[3:, ::-2] - 2 ** x[:-3, :3], None),
        (lambda x: x[-1, None] * x[..., 2, None] + x[3][0], None),
        (lambda x: X.T @ x + x.transpose() @ x, None),
        (lambda x: (x > 0) & (x < 1) | (x < -1), None),
        (
            lambda x: x.graph.where(X > 0, x.graph.concat([X[:1], x[1:]]), 0),
            lambda x: np.maximum(x, 0),
        ),
        (lambda x: x.cast("i32").div(2), lambda x: np.trunc(x / 2)),
        (lambda x: x.reshape(8, -1, 5).sum((0, 2)), None),
        (lambda x: x.max(1) - x.mean() + x.cumsum(0).min(-1), None),
        (
            lambda x: (x > 0.5).cast("f32") + (~(x <= 1)).cast("f32"),
            lambda x: 1.0 * (x > 0.5) + (x > 1),
        ),
        (lambda x: x.graph.where(x < 0, x.exp(), 7), lambda x: np.where(x < 0, np.exp(x), 7)),
        (lambda x: x.graph.where(x.floor() == 0, 1, -1), lambda x: 2 * (np.floor(x) == 0) - 1),
        (lambda x: x.graph.where(x.floor() != 0, 2, x), lambda x: np.where(x // 1 != 0, 2, x)),
        (lambda x: np.arange(5.0) * x + np.float32(2) * x - X, None),
        (lambda x: x.reshape((8, 40)).sum(np.int64(0)), None),
        (lambda x: x.graph.concat([x, x.tanh()], 1), lambda x: np.hstack([x, np.tanh(x)])),
        (lambda x: x.gather(x.graph.iota(2), 1).permute(1, 0), lambda x: x[:, :2].T),
        (lambda x: x.reshape(1, 1, 64, 5).max_pool((64, 1)).flatten(0), lambda x: x.max(0)),
    ],
)
def test_operators_mean_what_they_do_in_numpy(ours, theirs):
    g = scull.Graph()
    g.output("y", ours(g.constant(X)))
    found = np.asarray(scull.Model(g).forward()["y"], "f8")
    assert found.shape == (theirs or ours)(X).shape
    np.testing.assert_allclose(found, (theirs or ours)(X), atol=1e-4)


def test_indexes_of_an_unknown_extent_train_an_array():
    g = scull.Graph()
    x, w = g.input("x", "f32", ["batch", 5]), g.parameter("w", X[:2])
    g.minimize(x[-1] * w[1] + x[None, :, 0].sum() / g.extent_value("batch").cast("f32"))
    model = scull.Model(g)
    assert model.backward(x=X).loss == pytest.approx((X[-1] * X[1]).mean() + X[:, 0].mean())
    np.testing.assert_allclose(model.gradients["w"], [0 * X[0], X[-1] / 5], rtol=1e-6)
    for key in 2, -3, (0, 0, 0), (..., ...):
        with pytest.raises(IndexError):
            w[key]


def test_every_layer_trains():
    g = scull.Graph()
    x = g.embedding("table", g.input("ids", "i64", [2, 4]), 9, 16, padding_id=0).reshape(2, 1, 8, 8)
    x = g.batch_norm("norm", g.conv("conv", x, 2, 3, padding=1, bias=False)).average_pool(2)
    x = x.conv(g.parameter("own", g.normal("own", [2, 1, 1, 1])), groups=2).rotary(g.iota(4))
    x = g.rms_norm("rms", g.layer_norm("layer", g.attention(x, x, x, causal=True)))
    g.minimize(g.squared_error(g.dropout("drop", x, 0.1, axes=[0, 3]), g.uniform("u", x.shape)))
    g.set_parameters("rms.*", "trained", 0)
    model = scull.Model(g)
    model.backward(ids=np.arange(8).reshape(2, 4))
    assert len(model.gradients) == 7 and "rms.weight" in model.weights
    assert all(array(gradient).any() for gradient in model.gradients.values())


def test_a_model_learns_and_goes_on_from_its_bytes():
    model, other = classifier(), classifier(scull.Context(threads=1), seed=1)
    losses = [model.step(x=X, y=Y).loss for _ in range(100)]
    assert losses[-1] < losses[0] / 10
    other.load(model.save())
    assert other.step({"x": X, "y": Y}) == model.step(x=np.asfortranarray(X), y=Y)
    other.weights["head.weight"] = np.zeros((2, 32))
    assert (array(other.forward(x=X[:3])["logits"]) == array(other.weights["head.bias"])).all()


def test_an_exported_model_trains_on():
    model = classifier()
    model.export("net.onnx")
    onnx, g = scull.Onnx("net.onnx"), scull.Graph()
    assert (onnx.inputs, onnx.outputs) == (["x"], ["logits"])
    g.minimize(g.cross_entropy(g.imported(onnx), g.input("y", "i64", [64])))
    again = scull.Model(g, rate=0.05)
    for _ in range(3):
        assert again.step(x=X, y=Y).loss == pytest.approx(model.step(x=X, y=Y).loss, rel=1e-5)
    again.export("tuned.onnx", like=onnx)
    assert scull.evaluate("tuned.onnx", data="data.npz")["test_loss"] == pytest.approx(
        model.evaluate().loss, rel=1e-5
    )


@pytest.mark.parametrize(
    ("call", "status", "word"),
    [
        (lambda: scull.Context("nothing"), "device", "nothing"),
        (lambda: scull.Graph().full([2], 0) + scull.Graph().full([2], 0), "usage", "another graph"),
        (lambda: scull.Graph().full([2, 3], 0).reshape(4), "shape", "reshape"),
        (lambda: scull.Graph().input("x", "float", []), "usage", "f32"),
        (lambda: scull.Graph().input("a\0b", "f32", []), "usage", "zero byte"),
        (lambda: classifier().step(x=X, y=Y + 5), "data", "label"),
        (lambda: scull.Graph().iota(3) * 0.5, "type", "cannot hold 0.5"),
        (lambda: scull.Graph().iota(5) * X, "type", "array of f32"),
        (lambda: (scull.Graph().iota(3) > 0) * 2, "type", "cannot hold 2"),
        (lambda: scull.Graph().iota(3) / 2, "type", "truncate"),
        (lambda: scull.Graph().iota(3) & 1, "type", "bools"),
        (lambda: classifier().step(x=X.astype(">f4"), y=Y), "type", ">f4"),
        (lambda: classifier().step(x=X, y=Y.astype("i2")), "type", "int16"),
        (lambda: classifier().step(x=X, label=Y), "usage", "'x', 'y'"),
        (lambda: scull.bench("mlp", device=scull.Context(), threads=1), "usage", "threads"),
        (lambda: scull.train("mlp", device="nothing"), "device", "nothing"),
        (lambda: scull.Onnx("none.onnx"), "file", "none.onnx"),
        (lambda: scull.Graph().iota(3).exp(), "type", "with scull_cast$"),
        (lambda: classifier().step(x=X), "usage", "'y'.* give it data before this call$"),
        (lambda: classifier().update(), "usage", "call scull_backward,"),
        (lambda: classifier().load(b"text"), "data", "not from scull_save$"),
        (lambda: classifier(epsilon=0), "usage", "epsilon"),
        (lambda: (g := scull.Graph()).embedding("e", g.iota(2), 2, 2, deviation=0), "usage", "dev"),
        (lambda: classifier(betas=(0.9,)), "usage", "betas"),
        (lambda: scull.Graph().full([1, 1, 4, 4], 0).max_pool(2, 1, (1,)), "usage", "padding"),
        (lambda: scull.train("mlp", batch_size=8), "usage", "did you mean batch[?]"),
        (lambda: scull.train("mlp", data="data.npz", out="run", batch=0), "usage", "batch"),
    ],
)
def test_errors_are_exceptions(call, status, word):
    with pytest.raises(scull.Error, match=word) as caught:
        call()
    assert caught.value.status == status


def test_an_array_in_the_wrong_place():
    with pytest.raises(TypeError, match="by name"):
        classifier().step(X)
    with pytest.raises(TypeError, match="in a mapping"):
        scull.train("mlp", data=X, out="run")
    with pytest.raises(TypeError, match="bytes"):
        scull.train("mlp", data=b"data.npz", out="run")
    with pytest.raises(TypeError, match="device="):
        scull.bench("mlp", context=scull.Context())


def test_a_copy_cannot_outlive_what_it_shares():
    classifier().export("net.onnx")
    owners = scull.Context(), scull.Graph(), classifier(), scull.Tensor([1]), scull.Onnx("net.onnx")
    for owner in owners:
        with pytest.raises(TypeError, match="cannot be copied"):
            copy.copy(owner)


def test_a_job_takes_a_context_of_tokens_and_one_of_a_device(caplog):
    caplog.set_level(logging.INFO, "scull")
    Path("book.txt").write_text("a few words " * 20)
    model, device = "gpt-mini:layers=1,width=8", scull.Context("ref")
    scull.train(model, data="book.txt", out="run", steps=1, context=7, device=device)
    assert "windows of 7 bytes" in caplog.text and device.description in caplog.text


def test_the_core_kernels():
    one, flag = np.ones(1, "f4"), np.ones(1, "i4")
    scull.loss_gradient(one, 4)
    wide, row = np.empty((2, 64, 5), "f4"), np.empty(5, "f4")
    scull.broadcast([*wide], [X, X[0]])
    scull.broadcast_gradient([row], [wide[1]])
    np.testing.assert_allclose(row, 64 * X[0], rtol=1e-6)
    scull.check_and_scale([row], [X[1]], one, flag)
    assert (row == X[1] / 4).all() and not flag
    table = np.zeros((3, 5), "f4")
    scull.sgd(table, X[:2], one, ids=np.array([2, 2]))
    scull.sgd(table[0], X[0], one)
    np.testing.assert_allclose(table, [X[0] / -4, 0 * row, (X[0] + X[1]) / -4], atol=1e-7)
    seed = scull.dropout(wide[0], X, 0.5)
    scull.dropout_gradient(wide[1], X, 0.5, seed=seed)
    assert (wide[0] == wide[1]).all() and {*(wide[0] / X).flat} == {0, 2}
    mask = np.empty(X.shape, bool)
    assert scull.dropout(wide[1], X, 0.5, seed=seed, mask=mask) == seed
    scull.dropout_gradient(wide[1], -X, 0.5, mask=mask)
    assert (wide[0] == -wide[1]).all() and (mask == (wide[0] != 0)).all()
    scull.update_loss_scale(one, np.zeros(1, "i4"), flag, every=1, growth=8)
    assert one == 2


def test_a_period_of_0_holds_the_loss_scale():
    scale, model = np.ones(1, "f4"), classifier(loss_scale=4, loss_scale_every=0)
    scull.update_loss_scale(scale, np.array([1999], "i4"), np.zeros(1, "i4"), every=0)
    assert scale == 1 and {model.step(x=X[:2], y=Y[:2]).loss_scale for _ in range(2002)} == {4}


@pytest.mark.parametrize("name", ["numpy", "torch", "paddle"])
def test_tensors_are_shared_without_a_copy(name):
    library = pytest.importorskip(name)
    theirs, tensor = library.zeros([5, 64]), scull.Tensor([64, 5])
    scull.copy(theirs.T, X)
    assert (np.asarray(theirs) == X.T).all()
    shared, alive = library.from_dlpack(tensor), weakref.ref(tensor)
    scull.copy(tensor, X)
    tensor.__dlpack__()  # which nobody takes
    del tensor
    gc.collect()
    assert alive() and (np.asarray(shared) == X).all()
    del shared
    gc.collect()
    assert not alive()


def test_numpy_takes_a_tensor_as_an_array():
    tensor = scull.Tensor([64, 5])
    scull.copy(tensor, X)
    shared, copied = np.asarray(tensor), np.array(tensor, "f8")
    scull.copy(tensor, -X)
    assert (shared == -X).all() and (copied == X).all()


def test_a_job_takes_threads_and_warns(caplog):
    caplog.set_level(logging.INFO, "scull")
    scull.train("mlp:hidden=8", data="data.npz", out="run", steps=2, stop_after=1, threads=1)
    assert "1 thread" in caplog.text
    Path("run/metrics.jsonl").write_text("")
    scull.train(out="run", resume=True)
    (warning,) = (r.message for r in caplog.records if r.levelno == logging.WARNING)
    assert "metrics.jsonl" in warning


def test_a_read_only_array_is_read_and_not_written():
    fixed, to = np.frombuffer(X.tobytes(), "f4").reshape(X.shape), np.empty((5, 32))
    scull.copy(to, fixed[::-2].T)
    assert (to == X[::-2].T).all()
    with pytest.raises(scull.Error, match="read only"):
        scull.copy(fixed, X)


def test_ctrl_c_saves_and_raises(caplog):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    caplog.set_level(logging.INFO, "scull")
    settings = {"data": "data.npz", "out": "run", "steps": 30, "no_shuffle": True}

    def interrupt(progress):
        if progress.done == 7:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        scull.train("mlp:hidden=8", progress=interrupt, **settings)
    assert "--steps 30" in caplog.text
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["step"] == 7
    assert scull.train(out=Path("run"), resume=True)["finished"]


def test_a_step_lets_other_threads_run():
    """With no forced switches, the other thread runs only where the lock is released."""
    model, steps, seen = classifier(), [0], []
    model.step(x=X, y=Y)
    go = threading.Event()
    other = threading.Thread(target=lambda: go.wait() and seen.append(steps[0]))
    other.start()
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e6)
    try:
        go.set()
        while not seen and steps[0] < 100_000:
            steps[0] = model.step().step
        assert seen
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_command_is_there():
    command = [sys.executable, "-m", "scull", "--version"]
    assert scull.__version__ in subprocess.check_output(command, text=True)
