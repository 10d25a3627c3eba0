"""Runs a model with the command, the library or ONNX Runtime, and compares what it gives."""

import ctypes as c
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

F64, GRADIENT = 0x14002, 3
DTYPES = {"?": 0x10806, "i": 0x12000, "l": 0x14000, "f": 0x12002, "d": F64}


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


class Library:
    """scull.NAME(...) is the C function: a builder gives a value, and others must succeed."""

    BUILDERS = ("graph_new", "onnx_value", "lookup", "input", "mul", "cast")
    SILENT = ("output", "minimize", "want_gradient", "graph_free", "model_free", "onnx_free")

    def __init__(self):
        self.c = c.CDLL(str(Path(os.environ["SCULL"]).resolve().with_name("libscull.so")))
        self.c.scull_error.restype = c.c_char_p
        self.context = c.c_void_p()
        self.open(None, c.byref(self.context))

    def __getattr__(self, name):
        function = getattr(self.c, f"scull_{name}")
        if name in self.BUILDERS:
            function.restype = c.c_void_p
            return lambda *arguments: c.c_void_p(function(*arguments))

        def call(*arguments):
            status = function(*arguments)
            assert name in self.SILENT or not status, self.c.scull_error(self.context)

        return call


class Tensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p), ("device", c.c_int64), ("rank", c.c_int32), ("dtype", c.c_int32),
        ("shape", c.c_void_p), ("strides", c.c_void_p), ("offset", c.c_uint64),
    )  # fmt: skip


class Options(c.Structure):
    _fields_ = (("size", c.c_size_t), ("seed", c.c_uint64), ("flags", c.c_int), ("dtype", c.c_int))


class Result(c.Structure):
    _fields_ = (("size", c.c_size_t), ("loss", c.c_double))


def tensor_of(x):
    shape = c.addressof(x_shape := x.ctypes.shape_as(c.c_int64)) if x.ndim else None
    tensor = Tensor(x.ctypes.data, 0, x.ndim, DTYPES[x.dtype.char], shape)
    tensor.kept = (x, x.ndim and x_shape)
    return c.byref(tensor)


def wave(shape, seed):
    """Values with no pattern, which unlike NumPy's random ones are the same in every version."""
    return np.sin(seed + np.arange(1, np.prod(shape) + 1) ** 2.0).reshape(shape)


def check_gradient(scull, data, feeds, names, shape):
    """Compares the gradients of sum(y0 * wave 0) with finite differences in f64, along wave 1.

    The shape is y0's. Returns the slope along that direction for each name.
    """
    onnx, net = c.c_void_p(), c.c_void_p()
    scull.onnx_open_bytes(scull.context, data, c.c_size_t(len(data)), None, c.byref(onnx))
    g = scull.graph_new(scull.context)
    y = scull.cast(g, scull.onnx_value(g, onnx, b"y0"), F64)
    dims = [scull.c.scull_extent_of(g, y, i) for i in range(scull.c.scull_rank_of(g, y))]
    weights = scull.input(g, b"weights", F64, len(dims), (c.c_int64 * 8)(*dims))
    scull.minimize(g, scull.mul(g, y, weights), None)
    for name in names:
        scull.want_gradient(g, scull.lookup(g, name.encode()))
    scull.model_new(g, c.byref(Options(c.sizeof(Options), 0, 0, F64)), c.byref(net))

    def loss(changed):
        for name, x in (feeds | changed | {"weights": wave(shape, 0)}).items():
            scull.write(net, 0, name.encode(), tensor_of(np.asarray(x)))
        result = Result(c.sizeof(Result))
        scull.backward(net, c.byref(result))
        return result.loss

    slopes = {}
    for name in names:
        x, gradient = feeds[name].astype("f8"), np.zeros(feeds[name].shape)
        direction = wave(x.shape, 1)
        measured = (loss({name: x + 1e-7 * direction}) - loss({name: x - 1e-7 * direction})) / 2e-7
        loss({})
        scull.read(net, GRADIENT, name.encode(), tensor_of(gradient))
        slope = (gradient * direction).sum()
        assert slope == pytest.approx(measured, rel=1e-5, abs=1e-7), name
        slopes[name] = slope * np.prod(shape)  # the loss is a mean
    scull.model_free(net)
    scull.graph_free(g)
    scull.onnx_free(onnx)
    return slopes
