"""What the tests that judge whole training runs share."""

import itertools
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest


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
