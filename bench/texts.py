"""One epoch on ragged texts: Scull's whole command, against the peer's training loop alone."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

import wordnet
from chats import run
from common import PEERS, Settings, figure, table

SAMPLES = 960
JOBS = {
    "text-classification": "distilbert/distilbert-base-uncased",
    "token-classification": "distilbert/distilbert-base-uncased",
    "embedding": "sentence-transformers/all-MiniLM-L6-v2",
}


def measure(settings: Settings, task: str, precision: str) -> list[float]:
    """The medians of Scull's seconds and peak, and then of the peer's."""
    scull, model, rounds = str(settings.build / "scull"), JOBS[task], []
    run(settings, [scull, "inspect", model])  # which downloads it
    with tempfile.TemporaryDirectory() as folder:
        data = wordnet.write(Path(folder, "data.jsonl"), wordnet.TASKS[task]()[:SAMPLES])
        train = [scull, "train", "--model", model, "--data", data, "--precision", precision]
        train += ["--batch", "16", "--epochs", "1"]
        peer = [settings.onnx_python, str(PEERS / "text_finetune.py"), task, model, data, folder]
        for turn in range(settings.rounds):
            seconds, peak, _ = run(settings, [*train, "--out", f"{folder}/{turn}"])
            _, their_peak, line = run(settings, [*peer, "fast", precision])
            rounds.append((seconds, peak, json.loads(line)["seconds"], their_peak))
            print(f"{task}, {precision}: {rounds[-1]}", file=sys.stderr)
    return [statistics.median(values) for values in zip(*rounds, strict=True)]


def texts(settings: Settings) -> str:
    rows = []
    for task in settings.chosen(JOBS):
        for precision in settings.precisions():
            ours, peak, theirs, their_peak = measure(settings, task, precision)
            figures = ours, theirs, theirs / ours, peak, their_peak, peak / their_peak
            rows.append([f"`{task}`, {precision}", *map(figure, figures)])
    head = ["Scull, s", "Peer, s", "Peer / Scull", "Scull, MiB", "Peer, MiB", "Scull / peer"]
    return table(["One epoch", *head], rows)
