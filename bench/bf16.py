"""The workloads and the job on chats in bf16, beside Scull's own f32 and the peers in bf16."""

import statistics
import sys
import tempfile

import chats
from common import PEERS, Settings, figure, json_of, output_of, table
from steps import PEER_NAMES, SECONDS, WORKLOADS

RATIOS = ["Scull f32 / bf16", "Best peer / Scull bf16"]


def is_native(settings: Settings) -> bool:
    """Elsewhere bf16 only saves memory, and PyTorch takes very long over it."""
    return "avx512bf16" in output_of(settings.scull_bench("mlp", 0, 1), settings.cores)


def row(name: str, figures: list[float]) -> list[str]:
    """figures: Scull's in f32 and in bf16, and then the peers'."""
    wide, narrow, *theirs = figures
    return [name, *map(figure, figures), f"{wide / narrow:.2f}", f"{min(theirs) / narrow:.2f}"]


def step_table(settings: Settings) -> str:
    modes = ["eager", *(["compile"] if "compile" in settings.peers else [])]
    rows, version = [], ""
    for workload in settings.chosen(WORKLOADS):
        ours = settings.scull_bench(workload, SECONDS, len(settings.cores))
        theirs = [settings.python, str(PEERS / "torch_step.py"), "cpu-bf16"]
        commands = [ours, [*ours, "--precision", "bf16"]]
        commands += [[*theirs, mode, workload] for mode in modes]
        with tempfile.TemporaryDirectory() as cache:
            seconds = str(SECONDS * settings.effort)
            variables = {"BENCH_SECONDS": seconds, "TORCHINDUCTOR_CACHE_DIR": cache}
            rounds = [
                [json_of(command, settings.cores, variables) for command in commands]
                for _ in range(settings.rounds)
            ]
        times = [[run["ms"] for run in runs] for runs in zip(*rounds, strict=True)]
        print(f"{workload}: {times} ms", file=sys.stderr)
        rows.append(row(f"`{workload}`", list(map(statistics.median, times))))
        version = rounds[0][-1]["version"]
    peers = (f"{PEER_NAMES[mode]} {version}, bf16" for mode in modes)
    return table(["ms a step", "Scull f32", "Scull bf16", *peers, *RATIOS], rows)


def chat_table(settings: Settings) -> str:
    figures = chats.measure(settings, ["f32", "bf16"])
    rows = [row(name, [each[i] for each in figures]) for i, name in enumerate(chats.MEASURES)]
    return table(["`chats`", "Scull f32", "Scull bf16", "TRL f32", "TRL bf16", *RATIOS], rows)


def bf16(settings: Settings) -> str:
    tables = [step_table(settings)] if settings.chosen(WORKLOADS) else []
    return "\n".join(tables + ([chat_table(settings)] if settings.chosen(["chats"]) else []))
