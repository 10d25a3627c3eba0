"""Models that reach Scull as ONNX files: exports of many kinds, and published ones to fine-tune."""

import os
import statistics
import sys
import time
from collections.abc import Callable

from common import PEERS, ROOT, Settings, figure, json_of, output_of, start, table

EXPORTED = ["mlp", "resnet18", "mobilenet_v3", "unet", "vit", "bert", "gpt2", "llama", "lstm"]
EXPORTED += ["embedding", "convnext", "regnet", "densenet", "gru", "audio"]
TWINS = {
    "resnet8": ["--optimizer", "sgd", "--lr", "0.01", "--momentum", "0.9", "--batch", "128"],
    "gpt-mini": ["--lr", "0.0003", "--weight-decay", "0.01", "--batch", "8"],
}
EXPORTERS = ("legacy", "dynamo")
Run = Callable[[], dict[str, float]]


def medians(settings: Settings, runs: list[Run]) -> list[dict[str, float]]:
    """The runs take turns."""
    rounds = [[run() for run in runs] for _ in range(settings.rounds)]
    keys = [name for name in ("ms", "peak_mib") if all(name in run for run in rounds[0])]
    return [
        {name: statistics.median(run[name] for run in own) for name in keys}
        for own in zip(*rounds, strict=True)
    ]


def scull_run(settings: Settings, model: str, options: list[str], seconds: float) -> Run:
    command = settings.scull_bench(model, seconds, len(settings.cores))
    return lambda: dict(json_of([*command, *options], settings.cores))


def peer_run(settings: Settings, script: str, words: list[str], seconds: float) -> Run:
    command = [settings.onnx_python, str(PEERS / script), *words]
    variables = {"BENCH_SECONDS": str(seconds * settings.effort)}
    return lambda: dict(json_of(command, settings.cores, variables))


def imported_runs(settings: Settings, name: str, options: list[str]) -> list[Run]:
    folder = settings.models / "bench"
    data = folder / f"{name}.npz"
    if not data.exists():
        folder.mkdir(parents=True, exist_ok=True)
        export = [str(PEERS / "torch_exported.py"), "export", str(folder), name]
        output_of([settings.onnx_python, *export], settings.cores)
    return [
        scull_run(settings, f"{folder / name}-{exporter}.onnx", ["--data", str(data), *options], 1)
        for exporter in EXPORTERS
    ]


def exported(settings: Settings) -> str:
    rows = []
    for name in settings.chosen([*EXPORTED, *TWINS]):
        if name in TWINS:
            other = scull_run(settings, name, [], 1)
        else:
            other = peer_run(settings, "torch_exported.py", ["time", name], 1)
        runs = imported_runs(settings, name, TWINS.get(name, ["--lr", "0.0001", "--batch", "9999"]))
        theirs, *ours = (run["ms"] for run in medians(settings, [other, *runs]))
        label = f"`{name}`" + (", against the built-in one" if name in TWINS else "")
        ratios = (f"{theirs / ms:.2f}" for ms in ours)
        rows.append([label, figure(theirs), *map(figure, ours), *ratios])
        print(*rows[-1], file=sys.stderr)
    exporters = ["Older exporter", "Dynamo"]
    head = ["Model", "PyTorch, ms", *(f"{name}, ms" for name in exporters)]
    return table([*head, *(f"{name}, speed" for name in exporters)], rows)


def line_by_line(settings: Settings, command: list[str]) -> Run:
    """A program that prints a line after each step. The mean counts each new shape's planning."""

    def run() -> dict[str, float]:
        process = start(["stdbuf", "-oL", *command], settings.cores)
        times = [time.perf_counter() for _ in process.stdout or []]
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{' '.join(command)} failed")
        ms = 1e3 * (times[-1] - times[0]) / (len(times) - 1)
        return {"ms": ms, "peak_mib": usage.ru_maxrss / 1024}

    return run


def finetuning(settings: Settings) -> str:
    folder = settings.models
    files = json_of(
        [settings.onnx_python, str(PEERS / "torch_finetune.py"), "files"], settings.cores
    )
    lora = ["--data", files["tokens"], "--lora", "8", "--batch", "1"]
    photos = ["--data", files["photos"], "--new-head", "--batch", "32"]
    jobs = {
        name: [
            scull_run(settings, files[model], options, 2),
            peer_run(settings, "torch_finetune.py", [job], 2),
        ]
        for name, job, model, options in (
            ("SmolLM2-135M, LoRA of rank 8, 256 tokens", "lora", "smollm2", lora),
            ("ResNet-18, 32 photos", "photos", "resnet18", photos),
            (
                "ResNet-18, 32 photos, the head alone",
                "head",
                "resnet18",
                [*photos, "--train", "fc.*"],
            ),
        )
    }
    example = [str(settings.build / "tests" / "example_embedding"), files["minilm"]]
    example += [files["tokenizer"], files["pairs"], str(folder / "tuned.onnx")]
    peer = [settings.onnx_python, str(ROOT / "tests" / "finetune" / "embedding_peer.py")]
    jobs["MiniLM-L6, 16 pairs"] = [
        line_by_line(settings, command) for command in (example, [*peer, files["pairs"]])
    ]
    rows = []
    for name in settings.chosen(jobs):
        ours, theirs = medians(settings, jobs[name])
        row = [name]
        for key in "ms", "peak_mib":
            row += [figure(ours[key]), figure(theirs[key]), f"{theirs[key] / ours[key]:.2f}"]
        rows.append(row)
    head = ["Job", "Scull, ms", "PyTorch, ms", "Speed", "Scull, MiB", "PyTorch, MiB", "Ratio"]
    return table(head, rows)
