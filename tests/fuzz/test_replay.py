"""Each fuzz target on its seeds, on seeded changes to them, and on all that once showed a fault."""

import os
import subprocess
from pathlib import Path

import pytest
from seeds import TARGETS, write

CHANGES = {"onnx": 1, "checkpoint": 24}


@pytest.mark.parametrize("target", TARGETS)
def test_replay(target, tmp_path):
    def replay(changes, files):
        program = Path(os.environ["SCULL"]).resolve().parent / "tests/fuzz/fuzz_replay"
        env = os.environ | {"SCULL_FUZZ_TARGET": target, "TMPDIR": str(tmp_path)}
        command = [program, str(changes), *files]
        done = subprocess.run(command, env=env, capture_output=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr[-4000:].decode(errors="replace")
        return dict(zip(files, map(int, done.stdout.split()), strict=True))

    seeds, found = write(target, tmp_path)
    assert replay(CHANGES.get(target, 16), seeds) == dict.fromkeys(seeds, 0)
    replay(0, found)
