"""Whole runs with the models' default settings reach PyTorch's accuracy. They take minutes."""

import functools
import os

import pytest

MLP = "--model mlp --epochs 10"


@pytest.fixture(scope="module")
def accuracy(trainer):
    @functools.cache
    def of(options):
        run = trainer(options, "--data", os.environ["FASHION_MNIST"])
        skipped = sum(step["skipped"] for step in run.steps)
        print(f"\n{options}: {run.summary['test_accuracy']:.2%}, {skipped} steps skipped")
        return run.summary["test_accuracy"]

    return of


def test_mlp(accuracy):
    assert accuracy(MLP) >= 0.883


def test_resnet8(accuracy):
    assert accuracy("--model resnet8 --epochs 3") >= 0.908


def test_resnet8_in_bf16(accuracy):
    """One seed's result moves by half a point with any change in rounding."""
    runs = [accuracy(f"--model resnet8 --epochs 3 --precision bf16 --seed {s}") for s in range(4)]
    assert sum(runs) / len(runs) >= 0.908


@pytest.mark.parametrize("precision", ["bf16", "f16", "f16 --loss-scale 16777216"])
def test_16_bits_end_near_f32(accuracy, precision):
    assert accuracy(f"{MLP} --precision {precision}") == pytest.approx(accuracy(MLP), abs=0.003)
