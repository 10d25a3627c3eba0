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
import kernels
import steps
import turns
from common import ROOT, Settings

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "speed.svg"
TABLES = {
    "threads": steps.threads,
    "models": turns.models,
    "matmul": turns.matmul,
    "conv": turns.conv,
    "kernels": kernels.kernels,
}
SECTIONS = ["steps", *TABLES]


def with_section(page: str, section: str, text: str) -> str:
    between = re.compile(f"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page, count = between.subn(lambda _: f"\n{text}\n", page)
    if count != 1:
        sys.exit(f"{PAGE} must have the line <!-- {section} --> once, and <!-- end --> after it")
    return page


def run(settings: Settings, section: str, writes: bool) -> None:
    measured = steps.measure(settings) if section == "steps" else None
    text = steps.tables(measured) if measured else TABLES[section](settings)
    text += f"\nMedians of {settings.rounds} round(s) on {len(settings.cores)} core(s).\n"
    print(text, flush=True)
    if writes:
        PAGE.write_text(with_section(PAGE.read_text("utf-8"), section, text), "utf-8")
        if measured:
            CHART.write_text(chart.svg(measured), "utf-8")


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    build = Path(os.environ.get("SCULL_BUILD", ROOT / "build"))
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all")
    add("--only", default="", metavar="PATTERN", help="the rows whose names hold this")
    add("--write", action="store_true", help="put the tables and the chart in docs/")
    add("--rounds", type=int, default=3)
    add("--effort", type=float, default=1, help="multiplies the time spent on each figure")
    add("--threads", type=int, default=len(cores), help="and as many cores")
    add("--peers", nargs="+", choices=list(steps.PEER_NAMES), default=list(steps.PEER_NAMES))
    add("--build", type=Path, default=build / "test", help="the folder that Scull was built in")
    python = os.environ.get("SCULL_PEERS_PYTHON", str(build / "peers" / "bin" / "python"))
    add("--python", default=python, help="a Python with PyTorch, JAX and Optax")
    add("--paddle-python", default=str(build / "paddle" / "bin" / "python"))
    o = parser.parse_args()
    if o.rounds < 1 or o.effort < 0 or not 1 <= o.threads <= len(cores):
        parser.error(f"give --rounds from 1, --effort from 0, and --threads from 1 to {len(cores)}")
    if not set(o.sections) <= set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}; --only chooses workloads")
    if o.write and o.only:
        parser.error("--write replaces whole tables; leave out --only")

    settings = Settings(
        o.build, o.python, o.paddle_python, o.peers, cores[: o.threads], o.rounds, o.effort, o.only
    )
    sections = o.sections or SECTIONS
    for section in sections if o.write else []:
        with_section(PAGE.read_text("utf-8"), section, "")  # fails before the wait
    for section in sections:
        run(settings, section, o.write)


if __name__ == "__main__":
    main()
