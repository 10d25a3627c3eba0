"""Whole steps of the four CPU workloads, each program in a process of its own."""

import statistics
import sys
import tempfile
from dataclasses import dataclass

from common import PEERS, Settings, figure, json_of, table

WORKLOADS = ("mlp", "resnet8", "ctr", "gpt-mini")
PEER_NAMES = {
    "eager": "PyTorch eager",
    "compile": "torch.compile",
    "jax": "JAX",
    "paddle": "PaddlePaddle",
}
MEASURES = {"ms": "ms a step", "first_step_s": "First step, s", "peak_mib": "Peak MiB"}
SECONDS = 2


@dataclass(frozen=True)
class Steps:
    figures: dict[str, dict[str, dict[str, float]]]  # by workload, program and measure
    versions: dict[str, str]  # by peer


def command(settings: Settings, program: str, workload: str) -> list[str]:
    if program == "scull":
        return settings.scull_bench(workload, SECONDS, len(settings.cores))
    if program == "jax":
        return [settings.python, str(PEERS / "jax_step.py"), workload]
    if program == "paddle":
        return [settings.paddle_python, str(PEERS / "paddle_step.py"), workload]
    return [settings.python, str(PEERS / "torch_step.py"), "cpu", program, workload]


def measure(settings: Settings) -> Steps:
    steps = Steps({}, {})
    for workload in settings.chosen(WORKLOADS):
        # JAX has no sparse gradients.
        programs = [p for p in ["scull", *settings.peers] if (p, workload) != ("jax", "ctr")]
        runs: dict[str, list[dict[str, float]]] = {program: [] for program in programs}
        with tempfile.TemporaryDirectory() as cache:
            seconds = str(SECONDS * settings.effort)
            variables = {"BENCH_SECONDS": seconds, "TORCHINDUCTOR_CACHE_DIR": cache}
            for program in programs * settings.rounds:
                run = json_of(command(settings, program, workload), settings.cores, variables)
                print(f"{workload}, {program}: {run['ms']} ms", file=sys.stderr)
                runs[program].append(run)
                if program != "scull":
                    steps.versions[program] = run["version"]
        figures = steps.figures[workload] = {
            program: {key: statistics.median(run[key] for run in runs[program]) for key in MEASURES}
            for program in programs
        }
        if "compile" in figures:  # only its first round began with an empty cache
            figures["compile"]["first_step_s"] = runs["compile"][0]["first_step_s"]
    return steps


def table_of(steps: Steps, key: str) -> str:
    peers = [peer for peer in PEER_NAMES if peer in steps.versions]
    rows = []
    for workload, by_program in steps.figures.items():
        ours = by_program["scull"][key]
        theirs = {peer: by_program[peer][key] for peer in peers if peer in by_program}
        cells = [figure(theirs[peer]) if peer in theirs else "not run" for peer in peers]
        ratio = figure(min(theirs.values()) / ours) if theirs else ""
        rows.append([f"`{workload}`", figure(ours), *cells, ratio])
    head = [MEASURES[key], "Scull", *(PEER_NAMES[peer] for peer in peers), "Best peer / Scull"]
    return table(head, rows)


def tables(steps: Steps) -> str:
    versions = ", ".join(f"{PEER_NAMES[p]} {version}" for p, version in steps.versions.items())
    return "\n".join([*(table_of(steps, key) for key in MEASURES), f"The peers: {versions}.\n"])


def headline(steps: Steps) -> str:
    rows = []
    for workload, by_program in steps.figures.items():
        ours, theirs = by_program["scull"], [by_program[p] for p in by_program if p != "scull"]
        cells = (
            f"{figure(ours[key])} and {figure(min(peer[key] for peer in theirs))}"
            for key in MEASURES
        )
        speed = min(peer["ms"] for peer in theirs) / ours["ms"]
        rows.append([f"`{workload}`", f"{speed:.2f} times", *cells])
    return table(["Scull and the best peer", "Speed", *MEASURES.values()], rows)


def threads(settings: Settings) -> str:
    """Scull alone: on one core, on all, and with four threads to each core."""
    cores, count = settings.cores, len(settings.cores)
    ways = [(1, cores[:1]), (count, cores), (4 * count, cores), (4, cores[:1])]
    rows = []
    for workload in settings.chosen(WORKLOADS):
        rounds = [
            [json_of(settings.scull_bench(workload, 1, n), on)["ms"] for n, on in ways]
            for _ in range(settings.rounds)
        ]
        one, full, crowded, on_one = map(statistics.median, zip(*rounds, strict=True))
        ratios = (f"{ratio:.2f}" for ratio in (one / full, full / crowded, one / on_one))
        rows.append([f"`{workload}`", figure(one), figure(full), *ratios])
    head = ["Workload", "1 thread, ms", f"{count} threads, ms", f"Speed of {count} against 1"]
    return table([*head, f"Of {4 * count} against {count}", "Of 4 against 1, on one core"], rows)
