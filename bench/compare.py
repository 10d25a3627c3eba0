"""Times Scull by turns with its peers, and prints the medians as Markdown tables.

A time moves with whatever else the machine is doing, so only ratios within one table mean much.
scripts/test --bench installs the peers and builds the programs that this runs.
"""

import argparse
import os
import re
import sys
from pathlib import Path

import chart
import chats
import images
import imported
import kernels
import quantized
import replicas
import scaling
import steps
import tables
import texts
import turns
from common import ROOT, Settings

import examples

PAGES = [ROOT / "docs" / f"{name}.md" for name in ("performance", "performance-in-detail")]
README = ROOT / "README.md"
CHART = ROOT / "docs" / "speed.svg"
TABLES = {
    "threads": steps.threads,
    "scaling": scaling.scaling,
    "models": turns.models,
    "exported": imported.exported,
    "chats": chats.chats,
    "preferences": chats.preferences,
    "quantized": quantized.steps,
    "generation": quantized.generation,
    "finetuning": imported.finetuning,
    "texts": texts.texts,
    "images": images.images,
    "examples": examples.examples,
    "matmul": turns.matmul,
    "conv": turns.conv,
    "kernels": kernels.kernels,
    "replicas": replicas.replicas,
    "tables": tables.tables,
}
SECTIONS = ["steps", *TABLES]


def replace_section(page: Path, section: str, text: str) -> None:
    between = re.compile(f"(<!-- {section} -->\n).*?(<!-- end -->)", re.DOTALL)
    contents, count = between.subn(lambda m: f"{m[1]}\n{text}\n{m[2]}", page.read_text("utf-8"))
    if count != 1:
        sys.exit(f"{page} must have the line <!-- {section} --> once, and <!-- end --> after it")
    page.write_text(contents, "utf-8")


def run(settings: Settings, section: str, writes: bool) -> None:
    measured = steps.measure(settings) if section == "steps" else None
    text = steps.tables(measured) if measured else TABLES[section](settings)
    method = f"\nMedians. Rounds: {settings.rounds}. Cores: {len(settings.cores)}.\n"
    print(text + method, flush=True)
    if writes and section != "preferences":  # which has no table in the docs
        page = next(p for p in PAGES if f"<!-- {section} -->" in p.read_text("utf-8"))
        replace_section(page, section, text + method)
        if section == "chats":
            replace_section(README, section, text)
        if measured:
            replace_section(README, section, steps.headline(measured))
            CHART.write_text(chart.svg(measured), "utf-8")


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    build = Path(os.environ.get("SCULL_BUILD", ROOT / "build"))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all")
    add("--only", default="", metavar="PATTERN", help="the rows whose names hold this")
    add("--write", action="store_true", help="put the tables and the chart in docs/ and the README")
    add("--rounds", type=int, default=3)
    add("--effort", type=float, default=1, help="multiplies the time spent on each figure")
    add("--threads", type=int, default=len(cores), help="and as many cores")
    add("--peers", nargs="+", choices=list(steps.PEER_NAMES), default=list(steps.PEER_NAMES))
    add("--build", type=Path, default=build / "test", help="the folder that Scull was built in")
    python = os.environ.get("SCULL_PEERS_PYTHON", str(build / "peers" / "bin" / "python"))
    add("--python", default=python, help="a Python with PyTorch, JAX and Optax")
    add("--paddle-python", default=str(build / "paddle" / "bin" / "python"))
    add("--onnx-python", default=str(build / "exports-venv" / "bin" / "python"))
    add("--llama", type=Path, default=build / "llama-native" / "bin", help="llama.cpp's programs")
    o = parser.parse_args()
    if o.rounds < 1 or o.effort < 0 or not 1 <= o.threads <= len(cores):
        parser.error(f"give --rounds from 1, --effort from 0, and --threads from 1 to {len(cores)}")
    if not set(o.sections) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}; --only chooses workloads")
    if o.write and o.only:
        parser.error("--write replaces whole tables; leave out --only")

    models = Path(os.environ.setdefault("SCULL_MODELS", str(build / "models")))
    pythons = o.python, o.paddle_python, o.onnx_python
    settings = Settings(
        o.build, *pythons, models, o.llama, o.peers, cores[: o.threads], o.rounds, o.effort, o.only
    )
    for section in o.sections or SECTIONS:
        run(settings, section, o.write)


if __name__ == "__main__":
    main()
