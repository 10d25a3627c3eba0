"""What NVIDIA's own headers, NVRTC and cuDNN can say with no card."""

import ctypes
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

VENDOR = Path(__file__).parents[2] / "src/devices/cuda/vendor.h"
INCLUDE = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
HEADERS = ["cuda.h", "nvrtc.h", "cublasLt.h", "cudnn.h"]
IS_LONG = "SCULL_TEST_LONG" in os.environ


def assertions_for(text):
    """The cast warns unless two functions take and give the same kinds and sizes of values."""
    yield from (f"#include <{header}>" for header in HEADERS)
    text = re.sub(r"/\*.*?\*/|\\\n", "", text, flags=re.DOTALL)
    for name, value in re.findall(r"(\w+) = (\d+)", text):
        yield f'_Static_assert({name} == {value}, "{name}");'
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text, re.DOTALL):
        yield f"struct our_{name} {{{body}}};"
        yield f'_Static_assert(sizeof({name}) == sizeof(struct our_{name}), "{name}");'
        for field in re.findall(r"(\w+)(?:\[\d+\])?;", body):
            ours, theirs = f"offsetof(struct our_{name}, {field})", f"offsetof({name}, {field})"
            yield f'_Static_assert({ours} == {theirs}, "{field}");'
    yield "#define QUOTE(name) #name\n#define SYMBOL(name) QUOTE(name)"
    for result, symbol, parameters in re.findall(r" X\(([^,]+), (\w+), ([^)]+)\)", text):
        yield f"{result} (*our_{symbol})({parameters}) = ({result} (*)({parameters})){symbol};"
        # The header renames a call whose old version is still there, under the plain name.
        name = re.sub(r"_v\d$", "", symbol)
        yield f'_Static_assert(!__builtin_strcmp(SYMBOL({name}), "{symbol}"), "{symbol}");'


def compile_against_headers(text):
    command = ["cc", "-xc", "-fsyntax-only", "-Werror=cast-function-type", "-isystem", INCLUDE, "-"]
    source = "\n".join(assertions_for(text))
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def test_declarations_match_the_headers():
    if compile_against_headers("").returncode:
        pytest.skip(f"the headers of CUDA 13 and cuDNN 9 are not in {INCLUDE}")
    text = VENDOR.read_text()
    done = compile_against_headers(text)
    assert done.returncode == 0, done.stderr
    for right, wrong in [
        ("CUDA_R_16BF = 14", "CUDA_R_16BF = 15"),
        ("cuMemFree_v2, CUdeviceptr", "cuMemFree_v2, int"),
        ("cuMemFree_v2", "cuMemFree"),
    ]:
        assert compile_against_headers(text.replace(right, wrong)).returncode


@pytest.fixture
def cardless(run, monkeypatch):
    for library in ("libnvrtc.so.13", "libcudnn_graph.so.9"):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            pytest.skip(str(error))
    run.use("cardless")
    monkeypatch.setenv("SIMULATED_CUDA_IS_IDLE", "1")


def plan_of(run, workload, precision):
    """Planning compiles every kernel, and builds cuDNN's plans."""
    done = run(
        f"scull inspect {workload} --device cuda --no-fallback --json --precision", precision
    )
    assert "no repeatable engine" not in done.stderr
    return {line.split()[0] for line in json.loads(done.stdout)["plan"].splitlines()}


WORKLOADS = {
    "mlp": {"matmul"},
    "resnet8": {"conv", "conv_input_gradient", "conv_weight_gradient"},
    "resnet18": {"conv", "conv_input_gradient", "conv_weight_gradient"},
    "gpt-mini": {"attention", "attention_gradient"},
    "gpt2": {"attention", "attention_gradient"},
    "ctr": {"matmul", "gather"},
    "ctr-large": {"matmul", "gather"},
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_workloads_compile_for_sm_90(run, cardless, workload):
    assert plan_of(run, workload, "bf16") >= WORKLOADS[workload]


@pytest.mark.skipif(not IS_LONG, reason="set SCULL_TEST_LONG")
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_convolutions_have_engines_in_other_precisions(run, cardless, precision):
    assert plan_of(run, "resnet8", precision) >= WORKLOADS["resnet8"]
