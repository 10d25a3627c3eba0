"""What `scull bench --profile` estimates for more threads than this machine has."""

import statistics
import tempfile
from pathlib import Path

import chats
from common import Settings, figure, json_of, table

THREADS = ("16", "64")


def scaling(settings: Settings) -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "chats.jsonl")
        chats.write_chats(data)
        for name in settings.chosen(["resnet8", "gpt-mini", "chats"]):
            command = settings.scull_bench(chats.MODEL if name == "chats" else name, 1, 1)
            if name == "chats":
                command += ["--data", str(data), "--lora", "8", "--batch", "4"]
            runs = [
                json_of([*command, "--profile"], settings.cores)["estimated_speedup"]
                for _ in range(settings.rounds)
            ]
            medians = (statistics.median(run[threads] for run in runs) for threads in THREADS)
            rows.append([f"`{name}`", *map(figure, medians)])
    return table(["Estimated speed against one thread", *(f"{n} threads" for n in THREADS)], rows)
