"""What NVIDIA's own headers, NVRTC and cuDNN can say with no card."""

import ctypes
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "cli"))
from gguf_files import QUANTIZED, File, write_followed
from hf_files import write_model
from hollow_llama import llama_1b

SOURCES = Path(__file__).parents[2] / "src"
VENDOR = SOURCES / "devices/cuda/vendor.h"
INCLUDE = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include")
HEADERS = ["cuda.h", "nvrtc.h", "cublasLt.h", "cudnn.h"]
KEPT_FOR_CUDA_12 = {
    "cuEventElapsedTime",
    "cuStreamGetCaptureInfo_v2",
    "cuStreamUpdateCaptureDependencies",
}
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
    for result, symbol, parameters in re.findall(r" X\(([^,]+), (\w+),\s+([^)]+)\)", text):
        old = old_declaration_of(symbol)
        theirs = f"old_{symbol}" if old else symbol
        yield old.replace(symbol, theirs)
        yield f"{result} (*our_{symbol})({parameters}) = ({result} (*)({parameters})){theirs};"
        # The header renames a call whose old version is still there, under the plain name.
        name = re.sub(r"_v\d$", "", symbol)
        if not old:
            yield f'_Static_assert(!__builtin_strcmp(SYMBOL({name}), "{symbol}"), "{symbol}");'


def old_declaration_of(symbol):
    """The header declares CUDA 12's versions last, for the driver's own build."""
    if symbol not in KEPT_FOR_CUDA_12:
        return ""
    return re.findall(rf"CUresult CUDAAPI {symbol}\([^;]*;", (INCLUDE / "cuda.h").read_text())[-1]


def compile_lines(lines):
    command = ["cc", "-xc", "-fsyntax-only", "-Werror=cast-function-type", "-isystem", INCLUDE, "-"]
    source = "\n".join(lines)
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def compile_against_headers(text):
    return compile_lines(assertions_for(text))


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


def compile_against_nccl(text):
    numbers = {"SUCCESS": "Success", "SUM": "Sum", "U8": "Uint8", "I64": "Int64"}
    numbers |= {"F32": "Float32", "F64": "Float64"}
    return compile_lines(
        [
            "#include <nccl.h>",
            "#define sc_nccl_id our_id",
            text,
            '_Static_assert(sizeof(our_id) == sizeof(ncclUniqueId), "id");',
            "#undef sc_nccl_id\n#define sc_nccl_id ncclUniqueId",
            "#define CAST(name, result, taken) (result(*) taken) nccl##name,",
            "void *functions[] = {SC_NCCL_FUNCTIONS(CAST)};",
            *(
                f'_Static_assert((int)SC_NCCL_{name} == nccl{numbers[name]}, "{name}");'
                for name in re.findall(r"SC_NCCL_(\w+) =", text)
            ),
        ]
    )


def test_nccls_declarations_match_its_header():
    if compile_lines(["#include <nccl.h>"]).returncode:
        pytest.skip(f"nccl.h is not in {INCLUDE}")
    text = (SOURCES / "comm/nccl.h").read_text()
    done = compile_against_nccl(text)
    assert done.returncode == 0, done.stderr
    for right, wrong in [("F32 = 7", "F32 = 6"), ("size_t count", "int count"), ("128", "64")]:
        assert compile_against_nccl(text.replace(right, wrong)).returncode


@pytest.mark.parametrize(
    ("library", "prefix"),
    [
        ("stubs/libcuda.so", "cu[A-Z]"),
        ("libnvrtc.so.13", "nvrtc"),
        ("libcublasLt.so.13", "cublasLt"),
        ("libcudnn.so.9", "cudnn"),
    ],
)
def test_the_libraries_have_every_function(library, prefix):
    path = INCLUDE.parent / "lib64" / library
    if not path.exists():
        pytest.skip(f"there is no {path}")
    listed = subprocess.check_output(["nm", "-D", "--defined-only", path], text=True)
    wanted = re.findall(rf" X\([^,]+, ({prefix}\w+),", VENDOR.read_text())
    assert wanted and not set(wanted) - set(re.findall(r" (\w+)(?:@.*)?$", listed, re.MULTILINE))


@pytest.fixture
def cardless(run, monkeypatch):
    for library in ("libnvrtc.so.13", "libcudnn_graph.so.9"):
        try:
            ctypes.CDLL(library)
        except OSError as error:
            pytest.skip(str(error))
    run.use("cardless")
    monkeypatch.setenv("SIMULATED_CUDA_IS_IDLE", "1")


# The peaks of PyTorch 2.11 in bf16 on an H200, compiled and replayed as a CUDA graph.
PYTORCHS_MIB = {"mlp": 138, "resnet8": 164, "gpt-mini": 214, "resnet18": 3421, "gpt2": 8710}


def kernels_of(run, workload, precision):
    """Planning compiles every kernel, and builds cuDNN's plans. This gives the peak in MiB too."""
    done = run(
        f"scull inspect {workload} --device cuda --no-fallback --json --precision", precision
    )
    assert "no repeatable engine" not in done.stderr
    plan = json.loads(done.stdout)
    return {line.split()[0] for line in plan["plan"].splitlines()}, plan["peak_mib"]


def plan_of(run, workload, precision):
    kernels, peak_mib = kernels_of(run, workload, precision)
    assert peak_mib <= PYTORCHS_MIB.get(workload, math.inf)
    return kernels


def card(processors, shared_kib, threads):
    limits = {"maxSharedMemoryPerBlockOptin": 1024 * shared_kib, "maxThreadsPerSM": threads}
    return {"multiProcessorCount": processors, **limits}


# A T4, an A100, an RTX 3090, an RTX 4090, an H200 and an RTX 5090.
CARDS = {75: card(40, 64, 1024), 80: card(108, 163, 2048), 86: card(82, 99, 1536)}
CARDS |= {89: card(128, 99, 1536), 90: card(132, 227, 2048), 120: card(170, 99, 1536)}
ATTENTION = {"attention_with_sums", "attention_gradient_from_sums"}
WORKLOADS = {
    "mlp": {"matmul"},
    "resnet8": {"conv", "conv_input_gradient", "conv_weight_gradient"},
    "resnet18": {"conv", "conv_input_gradient", "conv_weight_gradient"},
    "gpt-mini": ATTENTION,
    "gpt2": ATTENTION,
    "ctr": {"matmul", "gather", "sum_runs"},
    "ctr-large": {"matmul", "gather", "sum_runs"},
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_workloads_compile_for_sm_90(run, cardless, workload):
    assert plan_of(run, workload, "bf16") >= WORKLOADS[workload]


with_other_cards = pytest.mark.skipif(
    "SCULL_TEST_CUDA_12" not in os.environ, reason="see scripts/test --cuda-cards"
)
GENERATE = "scull generate --prompt Is --tokens 2 --device cuda --no-fallback"


def exported(run, folder, mix):
    wide = write_followed(folder / "wide", "llama", is_wide=True, num_hidden_layers=1)
    run(f"scull export {wide} --quantize {mix} --out", folder / "m.gguf")
    return folder / "m.gguf"


@with_other_cards
@pytest.mark.parametrize("workload", [*WORKLOADS, "f32", "lora", "generation"])
@pytest.mark.parametrize("architecture", CARDS)
@pytest.mark.parametrize("version", [12, 13])
def test_workloads_compile_for_other_cards(
    run, cardless, monkeypatch, tmp_path, version, architecture, workload
):
    """With CUDA 12, the libraries are those that pip has put in a virtual environment."""
    card = json.loads(Path(__file__).with_name("sm90.json").read_text()) | CARDS[architecture]
    card |= {"deviceVer": 10 * architecture, "driverVer": 1000 * version + 90 * (version == 12)}
    (tmp_path / "card.json").write_text(json.dumps(card))
    monkeypatch.setenv("CARDLESS_CUDNN_CARD", str(tmp_path / "card.json"))
    monkeypatch.setenv("SIMULATED_CUDA_ARCHITECTURE", str(architecture))
    monkeypatch.setenv("SIMULATED_CUDA_VERSION", str(card["driverVer"]))
    if version == 12:
        environment = Path(os.environ["SCULL_TEST_CUDA_12"])
        (cudnn,) = environment.glob("lib/*/site-packages/nvidia/cudnn/lib")
        monkeypatch.setenv("VIRTUAL_ENV", str(environment))
        monkeypatch.setenv("LD_LIBRARY_PATH", f"{os.environ['LD_LIBRARY_PATH']}:{cudnn}")
    precision = "bf16" if architecture >= 80 else "f16"
    if workload in WORKLOADS:
        assert kernels_of(run, workload, precision)[0] >= WORKLOADS[workload]
    elif workload == "f32":
        assert kernels_of(run, "resnet8", "f32")[0] >= WORKLOADS["resnet8"]
    elif workload == "lora":
        kernels, _ = kernels_of(run, f"{llama_1b(tmp_path, 2)} --lora 8", precision)
        assert kernels >= ATTENTION | {"sum_of_matmuls"}
    else:
        for model in exported(run, tmp_path, "q4_k_m"), write_model(tmp_path, dtype="BF16"):
            run(GENERATE, model)


@with_other_cards
@pytest.mark.parametrize("kind", QUANTIZED)
def test_each_type_of_block_compiles(run, cardless, tmp_path, kind):
    path = exported(run, tmp_path, "f32")
    run(f"{GENERATE} --precision bf16", File.read(path).with_random_blocks(kind).write(path))


@pytest.mark.skipif(not IS_LONG, reason="set SCULL_TEST_LONG")
@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_convolutions_have_engines_in_other_precisions(run, cardless, precision):
    assert plan_of(run, "resnet8", precision) >= WORKLOADS["resnet8"]


@pytest.mark.skipif(not IS_LONG, reason="set SCULL_TEST_LONG")
def test_the_case_tables_graphs_have_engines(run, cardless):
    """Nothing runs, so the results are wrong. But no call may fail."""
    cases = "conv* in f32|conv* in bf16|conv* in f16|attention of width 8* in bf16"
    done = run("scull devices --check cuda --quick --cases", cases, status=1)
    assert "no repeatable engine" not in done.stderr and "cuda: " not in done.stdout + done.stderr
    assert re.search("conv_weight_gradient +native: f16 bf16 f32", done.stdout)
    assert re.search("attention_gradient_from_sums +native: bf16", done.stdout)
