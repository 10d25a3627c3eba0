"""What keeps tests off the network, and what those that judge whole training runs share.

This file also has pytest put its folder on the path, so that any test can import libscull.py.
"""

import itertools
import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item):
    """Only tests/finetune may reach the Hub, or see the user's cache and token.

    This is a hook and not a fixture, so that it holds for fixtures of every scope too.
    """
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as home:
        if Path(__file__).parent / "finetune" not in item.path.parents:
            for name in list(os.environ):
                if name.startswith(("HF_", "HUGGINGFACE_", "HUGGING_FACE_")):
                    patch.delenv(name)
            patch.setenv("HF_HUB_OFFLINE", "1")
            patch.setenv("HF_HOME", home)
        yield


@dataclass
class Trained:
    folder: Path
    summary: dict

    @property
    def weights(self):
        return (self.folder / "model.safetensors").read_bytes()

    @property
    def steps(self):
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if "loss" in line]


@pytest.fixture(scope="session")
def trainer(tmp_path_factory):
    """Runs `scull train` with the options in a string, into a new folder unless given one."""
    numbers, runs = itertools.count(), tmp_path_factory.mktemp("runs")

    def train(options, *more, out=None, command=None, isa=""):
        out = out or runs / str(next(numbers))
        arguments = [*(command or [os.environ["SCULL"]]), "train", *options.split(), *more]
        done = subprocess.run(
            [*map(str, arguments), "--out", str(out), "--json"],
            env={**os.environ, "SCULL_ISA": isa},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return Trained(out, json.loads(done.stdout))

    return train
