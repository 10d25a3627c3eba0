"""Times Scull's core kernels by turns with PyTorch's, and prints the medians as a Markdown table.

Both use each core that this process may use, so `taskset` sets the threads.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys

from compare import PEERS, Settings

Measures = dict[str, dict[str, float]]  # by kernel, then by measure
TORCH_LINE = re.compile(r"^(.+?) +([\d.]+) ms +[\d.]+ GB/s$", re.MULTILINE)


def output_of(settings: Settings, arguments: list[str]) -> str:
    environment = os.environ | {"OMP_NUM_THREADS": str(settings.threads)}
    return subprocess.check_output(arguments, env=environment, text=True)


def measure(settings: Settings) -> Measures:
    bench = [settings.scull, "bench", "kernels", "--json", "--threads", str(settings.threads)]
    rows = json.loads(output_of(settings, bench))["kernels"]
    torch = output_of(settings, [settings.python, str(PEERS / "torch_kernels.py"), "cpu"])
    measures: Measures = {row.pop("name"): row for row in rows}
    for name, ms in TORCH_LINE.findall(torch):
        if name != "copy":
            measures[name]["torch_ms"] = float(ms)
    return measures


def table(runs: list[Measures]) -> str:
    rows = [["Kernel", "ms", "GB/s", "Share of `memcpy`", "PyTorch, ms", "PyTorch / Scull"]]
    rows.append(["---"] * len(rows[0]))
    for name, first in runs[0].items():
        m = {key: statistics.median(run[name][key] for run in runs) for key in first}
        ours = [name, f"{m['ms']:.3g}", f"{m['gb_s']:.3g}", f"{m['share']:.0%}"]
        torch = m.get("torch_ms")
        rows.append(
            ours + ([f"{torch:.4g}", f"{torch / m['ms']:.2f}"] if torch else ["not run", ""])
        )
    return "\n".join("| " + " | ".join(row) + " |" for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scull", default="build/test/scull", help="the command to time")
    python = os.environ.get("SCULL_PEERS_PYTHON", sys.executable)
    parser.add_argument("--python", default=python, help="a Python with PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    settings = Settings(options.scull, options.python, len(os.sched_getaffinity(0)))
    runs = [measure(settings) for _ in range(options.rounds)]
    print(f"Medians of {options.rounds} round(s) on {settings.threads} thread(s).\n")
    print(table(runs))


if __name__ == "__main__":
    main()
