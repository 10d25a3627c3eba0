"""Whole runs: their accuracy, their bits, and what they say."""

import json
import os

import numpy as np
import pytest

ON_CARD = "--device cuda --no-fallback"


@pytest.mark.parametrize("precision", ["f32", "bf16", "f16"])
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
