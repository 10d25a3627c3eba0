"""Quantized weights: a training step beside f32's, and generation beside llama.cpp's."""

import json
import statistics
import tempfile
from pathlib import Path

import chats
from common import PEERS, Settings, figure, json_of, output_of, table

MIXES = ("Q8_0", "Q4_K_M")
PROMPT_TOKENS = 512


def file_of(settings: Settings, model: str, kind: str) -> Path:
    """It is made once, and kept."""
    path = settings.models / f"{model}-{kind}.gguf"
    if path.exists():
        return path
    settings.models.mkdir(parents=True, exist_ok=True)
    made = path.with_suffix(".partial.gguf")
    made.unlink(missing_ok=True)
    if kind == "F32":
        command = [
            settings.build / "scull",
            "export",
            chats.MODEL,
            "--out",
            made,
            "--quantize",
            "f32",
        ]
    elif model == "SmolLM2-135M":
        command = [settings.llama / "llama-quantize", file_of(settings, model, "F32"), made, kind]
    else:
        tokenizer = file_of(settings, "SmolLM2-135M", "F32")
        command = [settings.onnx_python, PEERS / "random_gguf.py", model, kind, tokenizer, made]
    output_of([*map(str, command)], settings.cores)
    return made.rename(path)


def steps(settings: Settings) -> str:
    kinds = ["F32", *MIXES]
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "chats.jsonl")
        chats.write_chats(data)
        job = ["--data", str(data), "--lora", "8", "--batch", "4"]
        files = [str(file_of(settings, "SmolLM2-135M", kind)) for kind in kinds]
        commands = [settings.scull_bench(file, 4, len(settings.cores)) + job for file in files]
        turns = [
            [json_of(c, settings.cores)["ms"] for c in commands] for _ in range(settings.rounds)
        ]
    times = [statistics.median(column) for column in zip(*turns, strict=True)]
    rows = [[k, figure(t), figure(t / times[0])] for k, t in zip(kinds, times, strict=True)]
    return table(["SmolLM2-135M", "ms a step", "Against F32"], rows)


def our_speeds(settings: Settings, path: Path, tokens: int) -> list[float]:
    """From three whole commands, of which the first only starts and loads."""

    def seconds(prompt: str, count: int) -> float:
        command = [str(settings.build / "scull"), "generate", str(path), "--prompt", prompt]
        command += ["--tokens", str(count), "--template", "none", "--temperature", "0", "--json"]
        taken, _, line = chats.run(settings, command)
        assert len(json.loads(line)["tokens"]) == count
        return taken

    start = seconds("1, 2, 3,", 1)
    prompt = seconds("1, 2, 3," + " the" * PROMPT_TOKENS, 1) - start
    return [PROMPT_TOKENS / prompt, tokens / (seconds("1, 2, 3,", 1 + tokens) - start)]


def their_speeds(settings: Settings, path: Path, tokens: int) -> list[float]:
    """The better of its two kinds of attention."""
    command = [str(settings.llama / "llama-bench"), "-m", str(path), "-t", str(len(settings.cores))]
    command += ["-p", str(PROMPT_TOKENS), "-n", str(tokens), "-fa", "0,1", "-r", "1", "-o", "json"]
    tests = json.loads(output_of(command, settings.cores))
    return [max(t["avg_ts"] for t in tests if t[key]) for key in ("n_prompt", "n_gen")]


def generation(settings: Settings) -> str:
    rows = []
    for model in settings.chosen(["SmolLM2-135M", "1B"]):
        for kind in MIXES:
            path, tokens = file_of(settings, model, kind), 32 if model == "1B" else 256
            turns = [
                our_speeds(settings, path, tokens) + their_speeds(settings, path, tokens)
                for _ in range(settings.rounds)
            ]
            speeds = [statistics.median(column) for column in zip(*turns, strict=True)]
            for task, ours, theirs in zip(
                ("prompt", "generation"), speeds, speeds[2:], strict=False
            ):
                rows.append(
                    [f"{model}, {kind}, {task}", *map(figure, (ours, theirs, ours / theirs))]
                )
    return table(["Tokens a second", "Scull", "llama.cpp", "Scull / llama.cpp"], rows)
