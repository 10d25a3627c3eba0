"""What the sections of compare.py share."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
PEERS = ROOT / "bench" / "peers"
Variables = dict[str, str] | None  # to add to the environment


@dataclass(frozen=True)
class Settings:
    build: Path
    python: str  # with PyTorch, JAX and Optax
    paddle_python: str
    onnx_python: str  # with PyTorch, Transformers, PEFT and what exporting needs
    models: Path  # keeps exports
    llama: Path  # has llama.cpp's programs, built for this processor
    peers: list[str]
    cores: list[int]
    rounds: int
    effort: float  # multiplies the time spent on each figure
    only: str

    def chosen(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if fnmatch(name, f"*{self.only}*")]

    def scull_bench(self, workload: str, seconds: float, threads: int) -> list[str]:
        options = ["--seconds", str(seconds * self.effort), "--threads", str(threads), "--json"]
        return [str(self.build / "scull"), "bench", workload, *options]

    def precisions(self) -> list[str]:
        """Without native products bf16 only saves memory, and PyTorch takes very long over it."""
        is_native = "avx512bf16" in output_of(self.scull_bench("mlp", 0, 1), self.cores)
        return ["f32", "bf16"] if is_native else ["f32"]


def start(
    command: Sequence[str], cores: list[int], variables: Variables = None, stderr: int | None = None
) -> "subprocess.Popen[str]":
    """With one thread for each of the cores, unless the command says otherwise."""
    os.sched_setaffinity(0, cores)  # which it inherits. Scull and JAX size their pools from this
    environment = os.environ | {"OMP_NUM_THREADS": str(len(cores))} | (variables or {})
    pipe = subprocess.PIPE
    try:
        return subprocess.Popen(
            command, env=environment, stdin=pipe, stdout=pipe, stderr=stderr, text=True
        )
    except OSError as error:
        sys.exit(f"{error}; scripts/test --bench installs and builds all that this needs")


def output_of(command: Sequence[str], cores: list[int], variables: Variables = None) -> str:
    process = start(command, cores, variables, subprocess.PIPE)
    output, messages = process.communicate()
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{messages}")
    return output


def json_of(command: Sequence[str], cores: list[int], variables: Variables = None) -> Any:
    return json.loads(output_of(command, cores, variables).splitlines()[-1])


def figure(value: float) -> str:
    """Three digits, with no exponent."""
    return f"{float(f'{value:.3g}'):g}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, ["---"] * len(head), *rows])
