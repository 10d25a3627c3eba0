"""The device on the simulation, which runs on the CPU. None of this is a run on a GPU."""

import ctypes
import ctypes.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "cli"))

from hf_files import write_model

SLICE = [
    "matmul, batches broadcast in f16",
    "matmul, no depth in f32",
    "linear block in mixed bf16",
    "conv, groups in bf16",
    "conv, dilated in f32",
    "conv, stem of even width in bf16",
    "max_pool, channels last in bf16",
    "max_pool, dilated in bf16",
    "max_pool, special in f32",
    "attention of width 8, grouped heads in bf16",
    "attention of width 8, bool mask and causal in f16",
    "attention of width 8, padded in bf16",
    "attention of width 8, a tile of padding first in bf16",
    "attention, bool mask and causal in f32",
    "attention, of one query* in f32",
    "attention of width 8, of one projection in mixed bf16",
    "cross_entropy, ignored labels in bf16",
    "embedding in mixed bf16",
    "direct sparse_sgd, master in f16",
]


@pytest.fixture(autouse=True)
def simulated(run):
    run.use("simulated")


def test_the_device(run, tmp_path):
    print(run("tests/cuda/test_cuda_device", TMPDIR=str(tmp_path)).stdout)


def check_cases(run, cases, **environment):
    check = "scull devices --check cuda --quick --no-fallback --json --cases"
    done = run(check, cases, **environment)
    assert json.loads(done.stdout)["cases"] and not json.loads(done.stdout)["failed"]
    return done


def test_cases_agree_with_ref(run):
    assert "no repeatable engine" not in check_cases(run, "|".join(SLICE)).stderr


@pytest.mark.skipif("SCULL_TEST_CASES" not in os.environ, reason="set SCULL_TEST_CASES, as to *")
def test_chosen_cases_agree_and_nvrtc_takes_their_kernels(run, tmp_path):
    """The simulation's binary, which ends an entry of the cache, is the source."""
    done = check_cases(run, os.environ["SCULL_TEST_CASES"], SCULL_CACHE=str(tmp_path))
    binaries = (entry.read_bytes().split(b"\0")[-2] for entry in tmp_path.glob("cuda/*"))
    sources = [binary for binary in binaries if b"KERNEL(" in binary]
    print(json.loads(done.stdout)["cases"], "cases and", len(sources), "kernels")
    assert sources
    try:
        nvrtc = ctypes.CDLL("libnvrtc.so.13")
    except OSError as error:
        pytest.skip(f"the cases agree, but: {error}")
    options = (ctypes.c_char_p * 2)(b"--gpu-architecture=sm_90", b"--fmad=false")
    for source in sources:
        program = ctypes.c_void_p()
        assert not nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, None, 0, None, None)
        assert not nvrtc.nvrtcCompileProgram(program, len(options), options), source.decode()
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def test_what_has_no_engine_is_decomposed(run):
    done = run("scull devices --check cuda --quick --no-fallback --cases", "conv, uneven* in f32")
    assert "no repeatable engine" in done.stderr and "unfold" in done.stdout


@pytest.mark.parametrize(
    ("case", "machine", "graphs"),
    [
        ("half a tile of keys", {}, {"forward"}),
        ("padded", {}, {"forward", "gradient"}),
        ("padded", {"SIMULATED_CUDNN_VERSION": "91500"}, {"forward"}),
        ("causal", {"SIMULATED_CUDNN_VERSION": "91500"}, {"forward", "gradient"}),
        ("causal", {"SIMULATED_CUDNN_VERSION": "91001"}, set()),
        ("causal", {"SIMULATED_CUDA_ARCHITECTURE": "75"}, set()),
    ],
)
def test_attention_avoids_cudnns_faults_and_holds_no_scores(run, tmp_path, case, machine, graphs):
    """cuDNN's plans are kept under the text of their graphs. Only the forward one takes a log."""
    cases = f"attention of width 8, {case} in f16"
    check = "scull devices --check cuda --quick --no-fallback --cases"
    report = run(check, cases, SCULL_CACHE=str(tmp_path), **machine).stdout
    ways = dict(line.split()[:2] for line in report.splitlines() if line.startswith("attention"))
    assert ways == {"attention_with_sums": "native:", "attention_gradient_from_sums": "native:"}
    entries = [entry.read_bytes() for entry in tmp_path.glob("cuda/*")]
    plans = [entry for entry in entries if b"\noperation " in entry]
    assert {"forward" if b"operation 13 15 " in plan else "gradient" for plan in plans} == graphs


@pytest.mark.parametrize(
    ("options", "innermost"), [("", 3), ("--tf32", 1), ("--precision bf16", 1)]
)
def test_channels_are_last_only_for_tensor_cores(run, tmp_path, options, innermost):
    machine = {"SCULL_CACHE": str(tmp_path), "SIMULATED_CUDA_IS_IDLE": "1"}
    run(f"scull inspect resnet8 {options} --device cuda", **machine)
    keys = b"".join(entry.read_bytes() for entry in tmp_path.glob("cuda/*"))
    strides = re.findall(rb"\ntensor(?: \d+){6} (\d+) (\d+) (\d+) (\d+)", keys)
    assert strides and all(each[innermost] == b"1" for each in strides)


def test_a_generated_token_is_one_graph_that_reads_the_weights_as_they_are(run, tmp_path):
    """cuBLASLt would need them widened. The counts are of graphs, waits, kernels and its calls."""

    def counts(tokens):
        words = f"scull generate {tmp_path} --prompt I --tokens {tokens} --temperature 0"
        done = run(f"{words} --device cuda", SIMULATED_CUDA_IS_IDLE="1", SIMULATED_CUDA_COUNTS="1")
        return np.int64(re.findall(r"\d+", done.stderr.splitlines()[-1]))

    write_model(tmp_path, dtype="BF16")
    few, more = counts(5), counts(15)
    assert list(more - few) == [10, 20, 0, 0]
    assert few[3] <= 14  # the prompt's, for two layers


def planned_mib(run, options, **machine):
    done = run(
        f"scull inspect {options} --device cuda --json", SIMULATED_CUDA_IS_IDLE="1", **machine
    )
    return json.loads(done.stdout)["peak_mib"]


@pytest.mark.parametrize("precision", ["f16", "f32"])
def test_memory_on_a_t4_grows_with_the_sequence_length_and_not_its_square(run, precision):
    short, long = (
        planned_mib(
            run,
            f"gpt-mini:layers=1 --context {length} --precision {precision}",
            SIMULATED_CUDA_ARCHITECTURE="75",
        )
        for length in (1024, 4096)
    )
    assert long < 4 * short


@pytest.mark.parametrize(
    ("options", "machine", "words"),
    [
        ("mlp", {"SIMULATED_CUDA_ARCHITECTURE": "60"}, "7.5 or later is needed"),
        ("mlp", {"SIMULATED_CUDA_ARCHITECTURE": "120"}, "(sm_120); install a newer one"),
        ("mlp", {"SIMULATED_CUDA_VERSION": "11080"}, "CUDA 11.8, but 12 is needed"),
        ("mlp --precision bf16", {"SIMULATED_CUDA_ARCHITECTURE": "75"}, "use the precision f16"),
        (
            "resnet8 --precision bf16",
            {"SIMULATED_CUDA_ARCHITECTURE": "75"},
            "use the precision f16",
        ),
    ],
)
def test_what_a_card_lacks_is_named(run, options, machine, words):
    assert words in run(f"scull inspect {options} --device cuda", status=1, **machine).stderr


def test_pips_libraries_for_cuda_12_are_found(run, tmp_path):
    """Only the driver is on the library path. It cannot run CUDA 13, wherever that is."""
    simulation = run.build / "tests/cuda/libsimulated_cuda.so"
    (tmp_path / "libcuda.so.1").symlink_to(simulation)
    environment = tmp_path / "an [odd] name"
    machine = {"LD_LIBRARY_PATH": str(tmp_path), "SIMULATED_CUDA_VERSION": "12040"}
    machine |= {"VIRTUAL_ENV": str(environment), "SIMULATED_CUDA_IS_IDLE": "1"}
    for package, library in (("cuda_nvrtc", "libnvrtc.so.12"), ("cublas", "libcublasLt.so.12")):
        folder = environment / "lib/python3.11/site-packages/nvidia" / package / "lib"
        if ctypes.util.find_library(library[3:].split(".")[0]) != library:
            refused = run("scull inspect mlp --device cuda", status=1, **machine).stderr
            assert f"pip install nvidia-{package.replace('_', '-')}-cu12" in refused
        folder.mkdir(parents=True)
        (folder / library).symlink_to(simulation)
    run("scull inspect mlp --device cuda", **machine)


def test_runs_repeat_resume_and_move(check_repeats_and_moves):
    check_repeats_and_moves("--model mlp:hidden=16", 1e-4)


def test_the_example_runs_on_its_own_stream(check_example):
    check_example()


def test_the_benchmarks_run(run):
    """The description ends in the card's memory, which is no count of threads."""
    for workload in ("kernels:elements=4096", "mlp:hidden=8 --batch 4"):
        done = run(f"scull bench {workload} --device cuda --seconds 0.01")
        assert "threads could start" not in done.stderr


def test_a_missing_card_is_named(run):
    listed = json.loads(run("scull devices --json", CUDA_VISIBLE_DEVICES="").stdout)["devices"]
    (cuda,) = (device for device in listed if device["name"] == "cuda")
    assert not cuda["available"] and "no card" in cuda["description"]
    refused = run("scull bench mlp --device cuda", status=1, CUDA_VISIBLE_DEVICES="")
    assert "no card" in refused.stderr


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("libcuda.so.1", "driver"),
        ("libnvrtc.so.13", "NVRTC"),
        ("libcublasLt.so.13", "cuBLAS"),
        ("libcudnn.so.9", "cuDNN"),
    ],
)
def test_an_unfit_library_is_named(run, monkeypatch, tmp_path, library, name):
    """An empty library hides the real one. A model without convolutions needs no cuDNN."""
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", tmp_path / library], check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("SIMULATED_CUDA_IS_IDLE", "1")
    assert name in run("scull inspect resnet8 --device cuda", status=1).stderr.splitlines()[-1]
    run("scull inspect mlp --device cuda", status=name != "cuDNN")
