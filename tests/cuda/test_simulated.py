"""The device on the simulation, which runs on the CPU. None of this is a run on a GPU."""

import ctypes
import json
import os

import pytest

SLICE = [
    "matmul, batches broadcast in f16",
    "matmul, no depth in f32",
    "linear block in mixed bf16",
    "conv, groups in bf16",
    "conv, dilated in f32",
    "max_pool, dilated in bf16",
    "max_pool, special in f32",
    "attention of width 8, grouped heads in bf16",
    "attention of width 8, bool mask and causal in f16",
    "attention of width 8, padded in bf16",
    "attention of width 8, a tile of padding first in bf16",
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
    ("case", "is_old", "is_fused"),
    [
        ("half a tile of keys", False, False),
        ("padded", False, True),
        ("padded", True, False),
        ("causal", True, True),
    ],
)
def test_gradients_avoid_cudnns_faulty_tiles(run, monkeypatch, case, is_old, is_fused):
    if is_old:
        monkeypatch.setenv("SIMULATED_CUDNN_IS_OLD", "1")
    cases = f"attention of width 8, {case} in bf16"
    report = run("scull devices --check cuda --quick --no-fallback --cases", cases).stdout
    ways = dict(line.split()[:2] for line in report.splitlines() if line.startswith("attention"))
    assert ways["attention"] == "native:"
    assert ways["attention_gradient"] == ("native:" if is_fused else "decomposed:")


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
def test_a_missing_library_is_named(run, monkeypatch, tmp_path, library, name):
    """An empty file hides the real one. A model without convolutions needs no cuDNN."""
    (tmp_path / library).touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("SIMULATED_CUDA_IS_IDLE", "1")
    assert name in run("scull inspect resnet8 --device cuda", status=1).stderr.splitlines()[-1]
    run("scull inspect mlp --device cuda", status=name != "cuDNN")
