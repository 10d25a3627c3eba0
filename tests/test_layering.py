"""The layering check refuses what it should. `scripts/test --layering` runs it on the real tree."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).resolve().parents[1] / "scripts" / "check_layers.py"


@pytest.mark.parametrize(
    ("source", "name", "header", "allowed"),
    [
        ("src/plan/a.c", "devices/b.h", "src/devices/b.h", True),
        ("src/base/a.c", "graph/b.h", "src/graph/b.h", False),
        ("src/base/a.c", "../graph/b.h", "src/graph/b.h", False),
        ("src/passes/a.c", "devices/b.h", "src/devices/b.h", False),
        ("src/devices/a.c", "graph/b.h", "src/graph/b.h", False),
        ("src/novel/a.c", "base/b.h", "src/base/b.h", False),
        ("cli/a.c", "base/b.h", "src/base/b.h", False),
    ],
)
def test_includes(tmp_path, source, name, header, allowed):
    for path, text in (source, f'#include "{name}"\n'), (header, ""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    done = subprocess.run(
        [sys.executable, CHECK, tmp_path], capture_output=True, text=True, check=False
    )
    assert (done.returncode == 0) == allowed
    assert (source in done.stderr) != allowed
