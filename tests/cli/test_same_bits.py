"""model.safetensors has the same bytes on any threads, on every CPU path and after a resume."""

import os
import platform
import re
from pathlib import Path

import numpy as np
import pytest

RUNS = {
    "mlp": "--model mlp:hidden=131x67",
    "mlp f16": "--model mlp:hidden=131 --precision f16 --optimizer adamw --lr 0.01 --clip 1",
    "mlp f64": "--model mlp:hidden=37 --precision f64 --micro-batch 5",
    "resnet8": "--model resnet8",
    "resnet8 bf16": "--model resnet8 --precision bf16",
}
# What /proc/cpuinfo must show for each path.
FEATURES = {
    "scalar": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx512bf16": {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16"},
    "neon": {"asimd"},
}


@pytest.fixture(scope="module", params=RUNS)
def recipe(request, tmp_path_factory):
    """Five steps, across the short last batch of an epoch."""
    rng = np.random.default_rng(0)
    data = tmp_path_factory.mktemp("same_bits") / "data.npz"
    np.savez(data, input=rng.random((41, 2, 11, 13), np.float32), target=np.arange(41) % 7)
    return f"{RUNS[request.param]} --steps 5 --batch 16 --data", data


@pytest.fixture(scope="module")
def wanted(trainer, recipe):
    return trainer(*recipe, "--threads", 1)


@pytest.mark.parametrize("threads", [2, 7])
def test_threads(trainer, recipe, wanted, threads):
    assert trainer(*recipe, "--threads", threads).weights == wanted.weights


@pytest.mark.parametrize("isa", FEATURES)
def test_cpu_paths(trainer, recipe, wanted, isa):
    if not FEATURES[isa] <= set(re.findall(r"\w+", Path("/proc/cpuinfo").read_text())):
        pytest.skip(f"this {platform.machine()} processor has no {isa}")
    assert trainer(*recipe, isa=isa).weights == wanted.weights


def test_stop_and_resume(trainer, recipe, wanted):
    stopped = trainer(*recipe, "--stop-after", 2)
    assert len(stopped.steps) == 2
    trainer(*recipe, "--resume", "--stop-after", 3, "--threads", 7, out=stopped.folder)
    resumed = trainer(*recipe, "--resume", out=stopped.folder)
    assert resumed.weights == wanted.weights
    assert [step["loss"] for step in resumed.steps] == [step["loss"] for step in wanted.steps]


def test_another_seed_gives_other_bytes(trainer, recipe, wanted):
    assert trainer(*recipe, "--seed", 1).weights != wanted.weights


@pytest.mark.skipif("SCULL_ARM64" not in os.environ, reason="scripts/test --arm64 runs it")
def test_arm64(trainer, recipe, wanted):
    command = os.environ["SCULL_ARM64"].split()
    assert trainer(*recipe, command=command, isa="neon").weights == wanted.weights
