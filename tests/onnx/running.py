"""Runs a model with the command, the library or ONNX Runtime, and compares what it gives."""

import os
import subprocess

import numpy as np
import pytest
from libscull import CONSTANTS, int64s, struct

F64, INPUT, GRADIENT = (CONSTANTS[name] for name in ("F64", "INPUT", "GRADIENT"))


class Refused(Exception):
    pass


def predict(folder, model, inputs):
    """The model is a message or its bytes. NumPy has no bf16, so that goes in and out as f32."""
    data = model if isinstance(model, bytes) else model.SerializeToString()
    (folder / "model.onnx").write_bytes(data)
    arrays = {name: np.asarray(x) for name, x in inputs.items()}
    arrays = {k: x.astype("f4") if x.dtype.name == "bfloat16" else x for k, x in arrays.items()}
    np.savez(folder / "in.npz", **arrays)
    words = ["predict", "model.onnx", "--data", "in.npz", "--out", "out.npz", "--threads", "1"]
    command = [os.path.abspath(os.environ["SCULL"]), *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode in (0, 1) and "Sanitizer" not in done.stderr, done.stderr
    assert "runtime error" not in done.stderr, done.stderr
    if done.returncode:
        raise Refused(done.stderr.strip())
    with np.load(folder / "out.npz") as outputs:
        return dict(outputs)


def assert_close(ours, theirs, rtol, atol):
    theirs = np.asarray(theirs)
    if theirs.dtype.name == "bfloat16":
        theirs, rtol = theirs.astype("f4"), max(rtol, 2**-6)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    if theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours.astype("f8"), theirs.astype("f8"), rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(ours, theirs)


def compare(ours, theirs, half=3e-3):
    for i, y in enumerate(theirs):
        tolerance = half if y.dtype == "f2" else 3e-5
        assert_close(ours[f"y{i}"], y, tolerance, tolerance)


def run_checked(path, inputs):
    """ONNX Runtime's outputs by name, for a file that passes the checker."""
    # The rest of this file serves test_stored.py, which runs without these packages.
    import onnxruntime

    import onnx

    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


def wave(shape, seed):
    """Values with no pattern, which unlike NumPy's random ones are the same in every version."""
    return np.sin(seed + np.arange(1, np.prod(shape) + 1) ** 2.0).reshape(shape)


def check_gradient(scull, data, feeds, names, shape):
    """Compares the gradients of sum(y0 * wave 0) with finite differences in f64, along wave 1.

    The shape is y0's. Returns the slope along that direction for each name.
    """
    onnx = scull.make("onnx_open_bytes", scull.context, data, len(data), None)
    g = scull.graph_new(scull.context)
    y = scull.cast(g, scull.onnx_value(g, onnx, "y0"), F64)
    dims = [scull.extent_of(g, y, i) for i in range(scull.rank_of(g, y))]
    weights = scull.input(g, "weights", F64, len(dims), int64s(dims))
    scull.minimize(g, scull.mul(g, y, weights), None)
    for name in names:
        scull.want_gradient(g, scull.lookup(g, name))
    net = scull.make("model_new", g, struct("model_options", precision=F64))

    def loss(changed):
        for name, x in (feeds | changed | {"weights": wave(shape, 0)}).items():
            scull.write(net, INPUT, name, np.asarray(x))
        result = struct("result")
        scull.backward(net, result)
        return result.loss

    slopes = {}
    for name in names:
        x, gradient = feeds[name].astype("f8"), np.zeros(feeds[name].shape)
        direction = wave(x.shape, 1)
        measured = (loss({name: x + 1e-7 * direction}) - loss({name: x - 1e-7 * direction})) / 2e-7
        loss({})
        scull.read(net, GRADIENT, name, gradient)
        slope = (gradient * direction).sum()
        assert slope == pytest.approx(measured, rel=1e-5, abs=1e-7), name
        slopes[name] = slope * np.prod(shape)  # the loss is a mean
    scull.model_free(net)
    scull.graph_free(g)
    scull.onnx_free(onnx)
    return slopes
