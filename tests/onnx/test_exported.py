"""What Scull exports passes ONNX's checker, and gives Scull's outputs in ONNX Runtime."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
from running import run_checked

import onnx


def arrays_in(path, model):
    kinds = {
        x.name: x.type.tensor_type.elem_type for x in (*model.graph.input, *model.graph.output)
    }
    found = {}
    for line in path.read_text().splitlines():
        (name, *shape), values = (part.split() for part in line.split(":"))
        if name in kinds:
            array = np.array([float(x) for x in values]).reshape([int(n) for n in shape])
            found[name] = array.astype(onnx.helper.tensor_dtype_to_np_dtype(kinds[name]))
    return found


def test_the_case_table(tmp_path):
    program = Path(os.environ["SCULL"]).parent / "tests/test_onnx_export"
    subprocess.run([program], env=os.environ | {"SCULL_EXPORTED": str(tmp_path)}, check=True)
    faults, lacking, files = [], [], sorted(tmp_path.glob("*.onnx"))
    for path in files:
        inputs = arrays_in(path.with_suffix(".onnx.txt"), onnx.load(path))
        ours = inputs.pop("y")
        if any(x.dtype.name == "bfloat16" for x in (ours, *inputs.values())):  # NumPy lacks it
            onnx.checker.check_model(path, full_check=True)
            continue
        try:
            theirs = run_checked(path, inputs)
            if all(np.isfinite(x).all() for x in inputs.values()):  # else runtimes differ
                np.testing.assert_allclose(theirs["y"], ours, 1e-4, 1e-4, strict=True)
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented as lack:
            lacking.append(f"{path.name}: {lack}")
        except Exception as fault:
            faults.append(f"{path.name}: {' '.join(str(fault).split())[:300]}")
    print(len(files), "files; ONNX Runtime lacks kernels for", len(lacking), *lacking, sep="\n")
    assert not faults, "\n".join(faults)
    assert len(lacking) < len(files) / 20
