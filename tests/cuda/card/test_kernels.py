"""Kernels against `ref` and the CPU, and the device's own calls."""

import os
import shutil

import pytest

PRECISIONS = ["f32", "bf16", "f16"]
OTHER_TYPES = ["bool", "u8", "i32", "i64", "f64", "mixed f16", "mixed bf16", "f32 as f64"]
# The table has 1,200 kernels in f32 alone, which one process might not compile in time.
PARTS = {dtype: f"* in {dtype}" for dtype in OTHER_TYPES}
PARTS |= {f"{dtype}, to d": f"[a-d]* in {dtype}" for dtype in PRECISIONS}
PARTS |= {f"{dtype}, from e": f"[!a-d]* in {dtype}" for dtype in PRECISIONS}


@pytest.mark.parametrize("part", PARTS)
def test_case_table(show, part):
    check = ["devices", "--check", "cuda", "--quick", "--no-fallback"]
    show("scull", *check, "--cases", PARTS[part])


def test_the_device(show):
    show("tests/cuda/test_cuda_device")


def test_large_kernels_and_dropout_masks(show):
    show("tests/cuda/test_cuda_kernels", "*")


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_graphs(show, monkeypatch, first):
    monkeypatch.setenv("SCULL_TEST_SEED", str(first))
    monkeypatch.setenv("SCULL_TEST_GRAPHS", "25")
    show("tests/cuda/test_cuda_kernels", "*random_graphs*")


def test_the_example_runs_on_its_own_stream(check_example):
    check_example()


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck"])
def test_compute_sanitizer_is_clean(run, tool):
    """Races and barriers are looked at in the generated kernels alone."""
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    program = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:{toolkit}/bin")
    if not program:
        pytest.skip(f"compute-sanitizer is neither on the path nor in {toolkit}")
    under = [program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    cases = "layer_norm* in f32|sum, large* in f32|cumsum* in f32"
    if tool == "memcheck":
        cases += "|direct* in f16|linear block in mixed bf16|conv in bf16|max_pool in f32"
        cases += "|attention of width 8, bool mask in bf16|embedding, large in f32"
    else:
        under += ["--kernel-name", "kne=stage0"]
    try:
        run("scull devices --check cuda --quick --cases", cases, under=under)
    except AssertionError as failure:
        if "Device not supported" not in str(failure):
            raise
        pytest.skip("compute-sanitizer does not support this card, as in some sandboxes")
