"""The command under test."""

import json
import os
import subprocess
from pathlib import Path

SCULL = Path(os.environ["SCULL"]).resolve()  # tests change their folder


def run(*words):
    command = [SCULL, *map(str, words), "--json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def scull(*words):
    """The results of a command that must succeed."""
    done = run(*words)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def losses_of(folder):
    lines = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line]
