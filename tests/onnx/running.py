"""Runs a model with the command, the library or ONNX Runtime, and compares what it gives."""

import ctypes as c
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime

import onnx


class Refused(Exception):
    pass


def predict(folder, model, inputs):
    """NumPy's files have no bf16, so that goes in and comes out as f32."""
    (folder / "model.onnx").write_bytes(model.SerializeToString())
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


def run_checked(path, inputs):
    """ONNX Runtime's outputs by name, for a file that passes the checker."""
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


class Library:
    """scull.NAME(...) is the C function: a builder gives a value, and others must succeed."""

    BUILDERS = ("graph_new", "onnx_value", "lookup", "mul", "normal", "cast")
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
