"""Checks that each folder includes only from itself and from the layers below it."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = (
    "base", "devices", "comm", "graph", "passes", "runtime", "plan", "nn", "step", "direct",
    "model", "check", "formats", "text", "data", "onnx", "weights", "config", "arch", "sources",
    "tasks", "run", "bench", "jobs",
)  # fmt: skip
SEE_DEVICES = ("devices", "runtime", "plan", "model")
PUBLIC_USERS = ("include", "cli", "examples")
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def objection(source: Path, header: Path) -> str | None:
    """Why `source` may not include `header`. Both are relative to the repository's root."""
    if source.parts[0] in PUBLIC_USERS:
        if header.name == "device.h" and source.parts[0] == "cli":
            return "device.h is for devices"
        allowed = header.parts[0] in (source.parts[0], "include")
        return None if allowed else f"{source.parts[0]}/ may use only the public headers"
    layer = source.parts[1]
    if layer not in LAYERS:
        return f"src/{layer} is not among the layers in {Path(__file__).name}"
    if header.parts[0] == "include":
        return None
    if header.parts[0] != "src" or header.parts[1] not in LAYERS[: LAYERS.index(layer) + 1]:
        return f"that is not below {layer}"
    if header.parts[1] == "devices" and layer not in SEE_DEVICES:
        return "only runtime, plan and model see the devices"
    return None


def violations(root: Path) -> Iterator[str]:
    for folder in ("src", *PUBLIC_USERS):
        for path in sorted((root / folder).rglob("*.[ch]")):
            source = path.relative_to(root)
            for name in INCLUDE.findall(path.read_text()):
                found = [base / name for base in (path.parent, root / "src", root / "include")]
                header = next((h for h in found if h.is_file()), None)
                if header and (why := objection(source, Path(os.path.relpath(header, root)))):
                    yield f"{source} includes {name}: {why}"


if __name__ == "__main__":
    tree = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parent.parent
    sys.exit("\n".join(violations(tree)) or 0)
