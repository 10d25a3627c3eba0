"""A step of each program in examples/, as it times itself, against the same model in PyTorch."""

import contextlib
import re
import sys
import tempfile

from common import Settings, figure, output_of, table
from imported import medians, peer_run

NAMES = ("unet", "lstm", "gan", "personalise")
MODES = ("eager", "compile")


def own_time(settings: Settings, name: str) -> dict[str, float]:
    program = (settings.build / "tests" / f"example_{name}").resolve()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        output = output_of([str(program)], settings.cores)
    return {"ms": float(re.findall(r"([\d.]+) ms a step", output)[0])}


def row_for(settings: Settings, name: str) -> list[str]:
    peers = [peer_run(settings, "torch_examples.py", [name, mode], 1) for mode in MODES]
    ours, *theirs = (x["ms"] for x in medians(settings, [lambda: own_time(settings, name), *peers]))
    row = [f"`{name}.c`", *map(figure, (ours, *theirs)), f"{min(theirs) / ours:.2f}"]
    print(*row, file=sys.stderr)
    return row


def examples(settings: Settings) -> str:
    rows = [row_for(settings, name) for name in settings.chosen(NAMES)]
    return table(["Example", "Scull, ms", "PyTorch, ms", "Compiled, ms", "Speed"], rows)
