"""Whole steps of the four CPU workloads, each program in a process of its own."""

import statistics
import sys
import tempfile
from dataclasses import dataclass
from itertools import product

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


Program = tuple[str, str]  # "scull" or a peer, and a precision
Figures = dict[Program, dict[str, float]]  # by measure


@dataclass(frozen=True)
class Steps:
    figures: dict[str, Figures]  # by workload
    versions: dict[str, str]  # by peer
    precisions: list[str]


def command(settings: Settings, program: Program, workload: str) -> list[str]:
    name, precision = program
    if name == "scull":
        bench = settings.scull_bench(workload, SECONDS, len(settings.cores))
        return [*bench, "--precision", precision]
    if name == "jax":
        return [settings.python, str(PEERS / "jax_step.py"), workload]
    if name == "paddle":
        return [settings.paddle_python, str(PEERS / "paddle_step.py"), workload]
    device = "cpu" if precision == "f32" else "cpu-bf16"
    return [settings.python, str(PEERS / "torch_step.py"), device, name, workload]


def can_run(program: Program, workload: str) -> bool:
    """JAX has no sparse gradients, and only PyTorch has mixed precision on a CPU."""
    name, precision = program
    is_mixed = precision != "f32" and name in ("jax", "paddle")
    return not is_mixed and (name, workload) != ("jax", "ctr")


def measure(settings: Settings) -> Steps:
    steps = Steps({}, {}, settings.precisions())
    programs = list(product(["scull", *settings.peers], steps.precisions))
    for workload in settings.chosen(WORKLOADS):
        runs: dict[Program, list[dict[str, float]]] = {
            program: [] for program in programs if can_run(program, workload)
        }
        with tempfile.TemporaryDirectory() as cache:
            seconds = str(SECONDS * settings.effort)
            variables = {"BENCH_SECONDS": seconds, "TORCHINDUCTOR_CACHE_DIR": cache}
            for program in [*runs] * settings.rounds:
                run = json_of(command(settings, program, workload), settings.cores, variables)
                print(workload, *program, run["ms"], "ms", file=sys.stderr)
                runs[program].append(run)
                if program[0] != "scull":
                    steps.versions[program[0]] = run["version"]
        figures = steps.figures[workload] = {
            program: {key: statistics.median(run[key] for run in rounds) for key in MEASURES}
            for program, rounds in runs.items()
        }
        for program in figures:
            if program[0] == "compile":  # only its first round began with an empty cache
                figures[program]["first_step_s"] = runs[program][0]["first_step_s"]
    return steps


def lead(figures: Figures, key: str, precision: str) -> str:
    """The best peer's figure over Scull's. Against bf16, a peer may use either precision."""
    allowed = ("f32", precision)
    theirs = [m[key] for (name, p), m in figures.items() if name != "scull" and p in allowed]
    return figure(min(theirs) / figures["scull", precision][key]) if theirs else ""


def table_of(steps: Steps, key: str, precision: str) -> str:
    names = {"scull": "Scull"} | {
        peer: name
        for peer, name in PEER_NAMES.items()
        if any((peer, precision) in figures for figures in steps.figures.values())
    }
    rows = []
    for workload, figures in steps.figures.items():
        runs = (figures.get((name, precision)) for name in names)
        cells = (figure(run[key]) if run else "not run" for run in runs)
        rows.append([f"`{workload}`", *cells, lead(figures, key, precision)])
    return table([f"{MEASURES[key]}, {precision}", *names.values(), "Best peer / Scull"], rows)


def tables(steps: Steps) -> str:
    versions = ", ".join(f"{PEER_NAMES[p]} {version}" for p, version in steps.versions.items())
    times = [table_of(steps, "ms", precision) for precision in steps.precisions]
    others = [table_of(steps, key, "f32") for key in MEASURES if key != "ms"]
    return "\n".join([*times, *others, f"The peers: {versions}.\n"])


def headline(steps: Steps) -> str:
    columns = {f"Faster in {precision}": ("ms", precision) for precision in steps.precisions}
    columns |= {"Sooner to the first step": ("first_step_s", "f32")}
    columns |= {"Less memory": ("peak_mib", "f32")}
    rows = [
        [f"`{workload}`", *(lead(figures, *column) for column in columns.values())]
        for workload, figures in steps.figures.items()
    ]
    return table(["Times the best peer", *columns], rows)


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
