"""Runs the programs of the build that SCULL is in, on a card or on one of the stand-ins."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest


class Programs:
    def __init__(self, monkeypatch):
        self.build, self.monkeypatch = Path(os.environ["SCULL"]).parent, monkeypatch

    def use(self, stand_in):
        """`simulated` or `cardless`, as tests/cuda/CMakeLists.txt makes them."""
        folder = self.build / "tests/cuda" / stand_in
        self.monkeypatch.setenv("LD_LIBRARY_PATH", str(folder), prepend=":")

    def __call__(self, words, *more, status=0, under=(), **environment):
        name, *arguments = words.split()
        command = [*under, self.build / name, *arguments, *map(str, more)]
        done = subprocess.run(
            command, env=os.environ | environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done


@pytest.fixture
def run(monkeypatch):
    return Programs(monkeypatch)


@pytest.fixture
def check_example(run):
    def check():
        example = "tests/cuda/example_kernels_cuda"
        if not (run.build / example).exists():
            pytest.skip("it was not built, for want of the toolkit")
        assert "\n0 differences" in run(example).stdout

    return check


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    path, items = tmp_path_factory.mktemp("data") / "images.npz", 64
    pixels = np.random.default_rng(0).random((items, 1, 12, 12), np.float32)
    np.savez(path, input=pixels, target=np.arange(items) % 10)
    return path


@pytest.fixture
def check_repeats_and_moves(trainer, run, images, tmp_path):
    def resume(folder, device, *more):
        run("scull train --resume --no-fallback --device", device, "--out", folder, *more)
        return (folder / "model.safetensors").read_bytes()

    def losses(trained):
        assert len(trained.steps) == 8
        return [step["loss"] for step in trained.steps]

    def check(options, tolerance):
        """Two runs and a resumed one have the same bits. One that moves follows the CPU's."""
        recipe = f"{options} --steps 8 --batch 8 --lr 0.001 --no-fallback --data {images} --device"
        whole = trainer(recipe, "cuda")
        assert trainer(recipe, "cuda").weights == whole.weights
        assert resume(trainer(recipe, "cuda", "--stop-after", 3).folder, "cuda") == whole.weights
        moved = trainer(recipe, "cpu", "--stop-after", 2)
        resume(moved.folder, "cuda", "--stop-after", 3)
        resume(moved.folder, "cpu")
        wanted = pytest.approx(losses(trainer(recipe, "cpu")), rel=tolerance)
        assert losses(whole) == wanted and losses(moved) == wanted

    return check
