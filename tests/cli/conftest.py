"""Runs the command that SCULL names, in a folder of the test's own."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from run_files import blobs


class Scull:
    """Arguments are a string, which is split at spaces, then any that must stay whole."""

    def __init__(self):
        self.path = str(Path(os.environ["SCULL"]).resolve())

    def start(self, words, *more, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [self.path, *words.split(), *map(str, more)]
        return subprocess.Popen(command, encoding="utf-8", **(pipes | options))

    def __call__(self, words, *more, status=0, **options):
        with self.start(words, *more, **options) as process:
            try:
                out, err = process.communicate(timeout=120)
            finally:
                process.kill()
        assert process.returncode == status, err
        assert "Sanitizer" not in err and "runtime error" not in err, err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def json(self, words, *more):
        return json.loads(self(words, *more, "--json").stdout)

    def refuses(self, words, *parts, status=1, **options):
        """The last line of standard error must hold each of the parts."""
        done = self(words, status=status, **options)
        message = done.stderr.splitlines()[-1]
        assert done.stdout == ""
        for part in parts:
            assert part in message


@pytest.fixture
def scull(tmp_path, monkeypatch):
    """With data.npz and test.npz at hand: 60 and 30 items of 3 classes."""
    command = Scull()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # a mistyped path may be a name on the Hub
    np.savez("data.npz", **blobs(60))
    np.savez("test.npz", **blobs(30, seed=1))
    return command
