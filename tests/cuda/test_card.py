"""What only a card can show. `scripts/test --gpu` runs these side by side, each in a process."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

PRECISIONS = ["f32", "bf16", "f16"]
OTHER_TYPES = ["bool", "u8", "i32", "i64", "f64", "mixed f16", "mixed bf16", "f32 as f64"]
# The table has 1,200 kernels in f32 alone, which one process might not compile in time.
PARTS = {dtype: f"* in {dtype}" for dtype in OTHER_TYPES}
PARTS |= {f"{dtype}, to d": f"[a-d]* in {dtype}" for dtype in PRECISIONS}
PARTS |= {f"{dtype}, from e": f"[!a-d]* in {dtype}" for dtype in PRECISIONS}
ON_CARD = "--device cuda --no-fallback"


@pytest.fixture(autouse=True)
def card(run):
    devices = json.loads(run("scull devices --json").stdout)["devices"]
    cuda = next(device for device in devices if device["name"].startswith("cuda"))
    if cuda["name"] == "cuda":  # a card has a number, even if it does not open
        pytest.skip(cuda["description"])
    assert cuda["available"], cuda["description"]


def show(run, *command):
    """As it comes, so that a test that runs out of time still leaves what it found."""
    name, *arguments = command
    assert subprocess.run([run.build / name, *arguments], check=False).returncode == 0


@pytest.mark.parametrize("part", PARTS)
def test_case_table(run, part):
    check = ["devices", "--check", "cuda", "--quick", "--no-fallback"]
    show(run, "scull", *check, "--cases", PARTS[part])


def test_the_device(run):
    show(run, "tests/cuda/test_cuda_device")


def test_large_kernels_and_dropout_masks(run):
    show(run, "tests/cuda/test_cuda_kernels", "*")


def test_the_example_runs_on_its_own_stream(check_example):
    check_example()


def test_replicas_on_threads(run):
    show(run, "tests/gpu_replicas")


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


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize(
    ("model", "least"), [("mlp --epochs 10", 0.883), ("resnet8 --epochs 3", 0.908)]
)
def test_accuracy(trainer, model, least, precision):
    data = os.environ["FASHION_MNIST"]
    trained = trainer(f"--model {model} --precision {precision} {ON_CARD} --data", data)
    print(f"{model} in {precision}: {trained.summary['test_accuracy']:.2%}")
    assert trained.summary["test_accuracy"] >= least


@pytest.mark.parametrize("model", ["mlp", "resnet8"])
@pytest.mark.parametrize(("precision", "tolerance"), [("f32", 1e-3), ("bf16", 5e-2), ("f16", 2e-2)])
def test_runs_repeat_resume_and_move(check_repeats_and_moves, model, precision, tolerance):
    check_repeats_and_moves(f"--model {model} --precision {precision}", tolerance)


def test_a_transformer_repeats_and_follows_the_cpu(trainer, tmp_path):
    """At a context of several tiles, where cuDNN's default gradient would not repeat."""
    text = tmp_path / "text"
    text.write_bytes(np.random.default_rng(0).integers(97, 123, 40_000, np.uint8).tobytes())
    recipe = f"--model gpt-mini:layers=2 --context 1024 --steps 5 --precision bf16 --data {text}"
    first, second = trainer(f"{recipe} {ON_CARD}"), trainer(f"{recipe} {ON_CARD}")
    assert first.weights == second.weights
    on_cpu = trainer(recipe)
    for measure in ("loss", "grad_norm"):
        got, wanted = ([step[measure] for step in r.steps] for r in (first, on_cpu))
        assert got == pytest.approx(wanted, rel=0.05)


def test_a_trace_has_the_cards_times(run, tmp_path):
    run(f"scull bench mlp {ON_CARD} --seconds 0.1 --trace", tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    assert any(event.get("dur", 0) > 0 and "matmul" in str(event) for event in events)


def test_a_step_that_does_not_fit_says_so(run):
    refused = run(f"scull bench gpt2 {ON_CARD} --precision bf16 --batch 1024", status=1)
    assert "MiB" in refused.stderr and "smaller batch" in refused.stderr
