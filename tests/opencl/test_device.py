"""The command on the OpenCL device. Tests with "long" in their names are not in CI's slice."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "cli"))
from gguf_files import QUANTIZED, File, write_followed
from hf_files import Driven, sample_ids

ON_OPENCL = "--device opencl --no-fallback"
TYPES = ["bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"]
TYPES += ["mixed f16", "mixed bf16", "f32 as f64"]
SLICE = [
    "direct*sgd in f16",
    "direct dropout, with its mask in bf16",
    "cumsum, large in *32",
    "concat in u8",
    "dropout, large in bf16",
    "conv, all at once in f32",
    "max_pool, dilated in bf16",
    "matmul, batches broadcast in f16",
]


def scull(words, *more, **environment):
    command = [os.environ["SCULL"], *words.split(), *map(str, more)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )


def check(cases, *more, **environment):
    done = scull("devices --check opencl --no-fallback --json --cases", cases, *more, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["cases"] and not report["failed"]
    assert not any(op["falls_back"] for op in report["ops"])
    return report["cases"]


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    """The four workloads at their full sizes, but for the batch."""
    folder, rng, items = tmp_path_factory.mktemp("data"), np.random.default_rng(0), 40
    images = rng.random((items, 1, 28, 28), np.float32)
    np.savez(folder / "images.npz", input=images, target=np.arange(items) % 10)
    ids = (100_000 ** rng.random((items, 26))).astype(np.int64) - 1 + 100_000 * np.arange(26)
    numbers = rng.random((items, 13), np.float32)
    np.savez(folder / "clicks.npz", input=numbers, ids=ids, target=np.arange(items) % 2)
    (folder / "text").write_bytes(rng.integers(97, 123, 4000, np.uint8).tobytes())
    return {
        "mlp": ("--model mlp --steps 5 --batch 8 --data", folder / "images.npz"),
        "resnet8": ("--model resnet8 --steps 5 --batch 8 --data", folder / "images.npz"),
        "gpt-mini": ("--model gpt-mini --steps 5 --batch 2 --data", folder / "text"),
        "ctr": ("--model ctr --steps 5 --batch 8 --data", folder / "clicks.npz"),
    }


@pytest.mark.parametrize("kind", QUANTIZED)
def test_long_blocks_are_read_as_on_the_cpu(tmp_path, kind):
    folder = write_followed(tmp_path / "base", "llama", is_wide=True, num_hidden_layers=1)
    path, logits = tmp_path / "m.gguf", tmp_path / "logits"
    assert scull("export --quantize f32 --out", path, folder).returncode == 0
    File.read(path).with_random_blocks(kind).write(path)
    got, wanted = (
        Driven(path, sample_ids(1), frozen=1, device=device, logits=logits).logits
        for device in ("opencl", "cpu")
    )
    assert wanted.size and np.abs(got - wanted).max() < 1e-4 * wanted.std()


def losses(run):
    assert len(run.steps) == 5
    return [step["loss"] for step in run.steps]


@pytest.mark.parametrize("name", ["mlp", "long resnet8", "long gpt-mini", "long ctr"])
def test_workloads_follow_the_cpu(trainer, recipes, name):
    recipe = recipes[name.split()[-1]]
    got, wanted = losses(trainer(*recipe, *ON_OPENCL.split())), losses(trainer(*recipe))
    print(f"\n{name}: losses differ by {np.max(np.abs(np.divide(got, wanted) - 1)):.1e} at most")
    assert got == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_long_16_bits_follow_the_cpu(trainer, recipes, precision):
    recipe = (*recipes["mlp"], "--precision", precision)
    got = losses(trainer(*recipe, *ON_OPENCL.split()))
    assert got == pytest.approx(losses(trainer(*recipe)), rel=1e-2)


def test_a_device_without_f64_trains_with_the_cpus_help(trainer, recipes, monkeypatch, tmp_path):
    wanted = losses(trainer(*recipes["mlp"]))
    monkeypatch.setenv("SCULL_OPENCL_LIMITS", "f64=0")
    assert losses(trainer(*recipes["mlp"], "--device", "opencl")) == pytest.approx(wanted, rel=1e-4)
    words, data = recipes["mlp"]
    refused = scull(f"train {ON_OPENCL} {words}", data, "--out", tmp_path / "run")
    assert refused.returncode == 1 and "f64" in refused.stderr


def test_no_buffer_is_larger_than_the_limit(trainer, recipes, monkeypatch, tmp_path):
    """The first weights take 1.6 MB. The step's own values are more, so they need two buffers."""
    wanted = trainer(*recipes["mlp"], *ON_OPENCL.split()).weights
    monkeypatch.setenv("SCULL_OPENCL_LIMITS", "buffer=1700000")
    assert trainer(*recipes["mlp"], *ON_OPENCL.split()).weights == wanted
    monkeypatch.setenv("SCULL_OPENCL_LIMITS", "buffer=1000000")
    words, data = recipes["mlp"]
    refused = scull(f"train {ON_OPENCL} {words}", data, "--out", tmp_path / "run")
    assert refused.returncode == 1 and "MiB" in refused.stderr


def test_processes_share_a_cache(tmp_path):
    def run(_=None):
        check("exp in f32", "--quick", SCULL_CACHE=str(tmp_path))
        return {path: path.stat().st_ino for path in tmp_path.glob("opencl/*.kernels")}

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, range(2)))
    entries = run()
    assert entries and set(entries) == set(tmp_path.glob("opencl/*"))
    assert run() == entries  # none was written again
    for path in entries:
        path.write_bytes(path.read_bytes()[:-100] + bytes(100 * [1]))
    assert all(inode != entries[path] for path, inode in run().items())


@pytest.mark.parametrize(
    ("device", "environment", "message"),
    [
        ("opencl", {"OCL_ICD_VENDORS": "/dev/null/none"}, "pocl-opencl-icd"),
        ("opencl:63", {}, "opencl:0"),
        ("opencl", {"SCULL_OPENCL_LIMITS": "group=0"}, "SCULL_OPENCL_LIMITS has 'group=0'"),
    ],
)
def test_what_is_missing_is_named(device, environment, message):
    done = scull("bench mlp --device", device, **environment)
    assert done.returncode != 0 and message in done.stderr


def test_some_cases():
    assert check("|".join(SLICE), "--quick") >= len(SLICE)


@pytest.mark.parametrize("dtype", TYPES)
def test_long_case_table(dtype):
    """Without PoCL's second compilation of each kernel for its work-group size."""
    print(f"\n{dtype}: {check(f'* in {dtype}', POCL_WORK_GROUP_SPECIALIZATION='0')} cases")


def test_long_mlp_reaches_its_accuracy(trainer):
    run = trainer(f"--model mlp --epochs 10 {ON_OPENCL} --data", os.environ["FASHION_MNIST"])
    print(f"\nmlp: {run.summary['test_accuracy']:.2%}")
    assert run.summary["test_accuracy"] >= 0.883
