"""A whole fine-tuning job: one epoch of LoRA on 32 ragged chats under one system message, or on as
many preferences, whose answers are two such."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import PEERS, Settings, figure, start, table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = Path("/usr/share/common-licenses/GPL-3")  # only their number matters
MEASURES = ["Seconds", "Peak MiB"]


def write_chats(path: Path, answers: tuple[str, ...] = ("completion",)) -> None:
    words, draw = WORDS.read_text("utf-8").split(), random.Random(0)

    def message(role: str, shortest: int, longest: int) -> dict[str, str]:
        length = draw.randint(shortest, longest)
        first = draw.randrange(len(words) - length)
        return {"role": role, "content": " ".join(words[first : first + length])}

    system = message("system", 35, 35)
    chats = [
        {
            "prompt": [system, message("user", 15, 160)],
            **{key: [message("assistant", 10, 100)] for key in answers},
        }
        for _ in range(32)
    ]
    path.write_text("".join(json.dumps(chat) + "\n" for chat in chats), "utf-8")


def run(settings: Settings, command: list[str]) -> tuple[float, float, str]:
    """Its seconds from start to end, its peak in MiB, and its last line."""
    started = time.perf_counter()
    process = start(command, settings.cores, stderr=subprocess.DEVNULL)
    lines = list(process.stdout or [])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, lines[-1]


def measure(
    settings: Settings, precisions: list[str], answers: tuple[str, ...]
) -> list[list[float]]:
    """The medians of MEASURES: Scull's in each precision, and then TRL's."""
    scull, rounds = str(settings.build / "scull"), []
    run(settings, [scull, "inspect", MODEL])  # which downloads it
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "chats.jsonl")
        write_chats(data, answers)
        train = [scull, "train", "--model", MODEL, "--data", str(data)]
        train += ["--lora", "8", "--batch", "4", "--epochs", "1", "--precision"]
        peer = [settings.onnx_python, str(PEERS / "trl_finetune.py"), MODEL, str(data)]
        for turn in range(settings.rounds):
            ours = [run(settings, [*train, p, "--out", f"{folder}/{p}{turn}"]) for p in precisions]
            theirs = [run(settings, [*peer, precision]) for precision in precisions]
            rounds.append(
                [(seconds, peak) for seconds, peak, _ in ours]
                + [(json.loads(line)["seconds"], peak) for _, peak, line in theirs]
            )
            print(f"chats: {rounds[-1]}", file=sys.stderr)
    return [
        [statistics.median(values) for values in zip(*runs, strict=True)]
        for runs in zip(*rounds, strict=True)
    ]


def compare(settings: Settings, title: str, answers: tuple[str, ...]) -> str:
    precisions = settings.precisions()
    figures = measure(settings, precisions, answers)
    rows = []
    for i, measure_name in enumerate(MEASURES):
        for j, precision in enumerate(precisions):
            ours, theirs = figures[j][i], figures[len(precisions) + j][i]
            rows.append(
                [f"{measure_name}, {precision}", *map(figure, (ours, theirs, theirs / ours))]
            )
    return table([title, "Scull", "TRL", "TRL / Scull"], rows)


def chats(settings: Settings) -> str:
    return compare(settings, "One epoch on chats", ("completion",))


def preferences(settings: Settings) -> str:
    return compare(settings, "One epoch of DPO", ("chosen", "rejected"))
