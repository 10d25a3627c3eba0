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


@pytest.mark.parametrize("precision", ["f32", "bf16"])
def test_resnet8(accuracy, precision):
    assert accuracy(f"--model resnet8 --epochs 3 --precision {precision}") >= 0.908


@pytest.mark.parametrize("precision", ["bf16", "f16", "f16 --loss-scale 16777216"])
def test_16_bits_end_near_f32(accuracy, precision):
    assert accuracy(f"{MLP} --precision {precision}") == pytest.approx(accuracy(MLP), abs=0.003)
