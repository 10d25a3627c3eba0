"""Times Scull by turns with PyTorch and JAX, and prints the medians as a Markdown table.

A time moves with whatever else the machine is doing, so only ratios within one run mean much.
Each program gets a process of its own, on the same cores.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).resolve().parent / "peers"
PEER_NAMES = {"eager": "PyTorch eager", "compile": "`torch.compile`", "jax": "JAX"}
JAX_WORKLOADS = ("mlp", "resnet8", "gpt-mini")
MEASURES = {"ms": "ms a step", "first_step_s": "First step, s", "peak_mib": "Peak MiB"}


@dataclass(frozen=True)
class Settings:
    scull: str
    python: str
    threads: int


def command(settings: Settings, program: str, workload: str) -> list[str]:
    if program == "scull":
        return [settings.scull, "bench", workload, "--json", "--threads", str(settings.threads)]
    if program == "jax":
        return [settings.python, str(PEERS / "jax_step.py"), workload]
    return [settings.python, str(PEERS / "torch_step.py"), "cpu", program, workload]


def measure(settings: Settings, program: str, workload: str) -> dict[str, float]:
    environment = {**os.environ, "OMP_NUM_THREADS": str(settings.threads)}
    arguments = command(settings, program, workload)
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    line = json.loads(done.stdout.splitlines()[-1])
    print(f"{workload}, {program}: {line['ms']} ms", file=sys.stderr)
    return {key: float(line[key]) for key in MEASURES}


def medians(
    settings: Settings, programs: list[str], workload: str, rounds: int
) -> dict[str, dict[str, float]]:
    programs = [p for p in programs if p != "jax" or workload in JAX_WORKLOADS]
    runs = [{p: measure(settings, p, workload) for p in programs} for _ in range(rounds)]
    return {
        p: {key: statistics.median(run[p][key] for run in runs) for key in MEASURES}
        for p in programs
    }


def table(key: str, peers: list[str], results: dict[str, dict[str, dict[str, float]]]) -> str:
    rows = [[MEASURES[key], "Scull", *(PEER_NAMES[p] for p in peers), "Best peer / Scull"]]
    rows.append(["---"] * len(rows[0]))
    for workload, by_program in results.items():
        figures = {program: measured[key] for program, measured in by_program.items()}
        cells = [f"{figures[p]:.4g}" if p in figures else "not run" for p in ["scull", *peers]]
        best = min((figures[p] for p in peers if p in figures), default=None)
        ratio = f"{best / figures['scull']:.2f}" if best and figures["scull"] else ""
        rows.append([f"`{workload}`", *cells, ratio])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["mlp", "resnet8"])
    parser.add_argument("--scull", default="build/test/scull", help="the command to time")
    parser.add_argument(
        "--python",
        default=os.environ.get("SCULL_PEERS_PYTHON", sys.executable),
        help="a Python with PyTorch, JAX and Optax",
    )
    parser.add_argument("--peers", nargs="+", choices=list(PEER_NAMES), default=list(PEER_NAMES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(cores))
    options = parser.parse_args()
    if options.rounds < 1 or not 1 <= options.threads <= len(cores):
        parser.error(f"--rounds must be 1 or more, and --threads from 1 to {len(cores)}")

    os.sched_setaffinity(0, cores[: options.threads])  # JAX sizes its pool from this
    settings = Settings(options.scull, options.python, options.threads)
    programs = ["scull", *options.peers]
    results = {w: medians(settings, programs, w, options.rounds) for w in options.workloads}
    print(f"Medians of {options.rounds} round(s) on {options.threads} thread(s).\n")
    print("\n".join(table(key, options.peers, results) for key in MEASURES), end="")


if __name__ == "__main__":
    main()
