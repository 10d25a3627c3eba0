"""Scull and PyTorch on one card, against the project's aims. Usage: gpu.py BUILD [SECTION...]

The sections are steps, lora and kernels; all by default. It goes on after a failure, and exits with
1 if any aim is missed. The section `warm-up` only fills PyTorch's cache of compiled code, and may
run beside other work. The Python that runs this has PyTorch, Transformers and PEFT.

Memory is the peak of each side's own allocations: with workspaces and four batches, and without
the driver's context or the libraries' code.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from common import PEERS, figure
from kernels import TORCH_LINE

COMPILED = ("gpt2", "resnet18", "mlp", "resnet8", "gpt-mini")
WORKLOADS = (*COMPILED, "ctr", "ctr-large")
ELEMENTS = 1 << 28  # as in peers/torch_kernels.py
Figures = dict[str, Any]
misses: list[str] = []


def output_of(*command: object, **variables: str) -> str:
    """What it printed, even if it then failed."""
    words, environment = [*map(str, command)], os.environ | variables
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        misses.append(" ".join(words))
        print(f"FAILED {misses[-1]}\n{done.stderr[-2000:]}", flush=True)
    return done.stdout


def scull(*words: str, **variables: str) -> Figures:
    text = output_of(f"{sys.argv[1]}/scull", *words, "--device", "cuda", "--json", **variables)
    return dict(json.loads(text or "{}"))


def torch_steps(mode: str, *workloads: str, seconds: float = 1) -> dict[str, Figures]:
    command = [sys.executable, PEERS / "torch_step.py", "cuda", mode, *workloads]
    lines = output_of(*command, BENCH_SECONDS=str(seconds)).splitlines()
    return {run["workload"]: run for run in map(json.loads, filter(lambda s: s[:1] == "{", lines))}


def aim(what: str, value: Callable[[], float], least: float = 0, most: float = 1e9) -> None:
    try:
        is_met, text = least <= value() <= most, figure(value())
    except KeyError:
        is_met, text = False, "not measured"
    wanted = f"at least {least}" if least else f"at most {most}"
    print(f"{'met   ' if is_met else 'MISSED'} {what}: {text} ({wanted})", flush=True)
    if not is_met:
        misses.append(what)


def ratio(a: dict[str, Figures], b: dict[str, Figures], name: str, key: str) -> float:
    return float(a[name][key] / b[name][key])


def steps() -> None:
    ours: dict[str, Figures] = {}
    for name in WORKLOADS:
        with tempfile.TemporaryDirectory() as cache:
            words = [name, "--precision", "bf16", "--no-fallback"]
            # NVRTC has a cache too, in which the tests have left these kernels.
            nothing_kept = {"SCULL_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}
            cold = scull("bench", *words, "--seconds", "0.01", **nothing_kept)
            ours[name] = scull("bench", *words, "--seconds", "1", "--profile", SCULL_CACHE=cache)
        print(json.dumps(ours[name]), file=sys.stderr)  # with each kernel's time
        print(f"{name}: {ours[name].get('ms')} ms a step")
        for cache, run, most in (("cold", cold, 10), ("warm", ours[name], 3)):
            aim(
                f"{name}, first step, {cache}, s", partial(run.__getitem__, "first_step_s"), 0, most
            )
    eager = torch_steps("eager", *WORKLOADS)
    for name in WORKLOADS:
        print(f"{name}: {eager.get(name, {}).get('ms')} ms a step in PyTorch eager")
        least = 3 if name == "ctr-large" else 1
        aim(f"{name}, speed against eager", partial(ratio, eager, ours, name, "ms"), least)
    for name in COMPILED:
        # A process each. In one, PyTorch would compile the later ones anew, for unknown extents,
        # and their peaks would include what the earlier ones still hold.
        graph = torch_steps("graph", name)
        print(f"{name}: {graph.get(name, {}).get('ms')} ms a step in compiled PyTorch")
        least_gain = 1.1 if name == "resnet18" else 1
        aim(f"{name}, speed against compiled", partial(ratio, graph, ours, name, "ms"), least_gain)
        aim(f"{name}, memory against compiled", partial(ratio, ours, graph, name, "peak_mib"), 0, 1)


def lora() -> None:
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        theirs = output_of(sys.executable, PEERS / "torch_lora.py", folder, BENCH_SECONDS="1")
        job = [folder, "--data", f"{folder}/texts.jsonl", "--lora", "8", "--batch", "8"]
        job += ["--precision", "bf16", "--no-fallback", "--seconds", "1", "--profile"]
        ours = scull("bench", *job, SCULL_CACHE=cache, CUDA_CACHE_DISABLE="1")
    print(json.dumps(ours), file=sys.stderr)  # with each kernel's time
    print(f"Scull: {ours.get('ms')} ms and {ours.get('peak_mib')} MiB; PyTorch eager: {theirs}")
    runs = [{"lora": json.loads(theirs or "{}")}, {"lora": ours}]
    aim(
        "LoRA on a 1B shape, speed against eager", partial(ratio, runs[0], runs[1], "lora", "ms"), 2
    )
    aim(
        "LoRA on a 1B shape, first step, s",
        partial(runs[1]["lora"].__getitem__, "first_step_s"),
        0,
        10,
    )


def share_of_copy(row: Figures, theirs: dict[str, Figures]) -> float:
    """Of the faster copy, so that a slow one of ours flatters nothing."""
    peers_gb_s = 8e-6 * ELEMENTS / theirs["copy"]["ms"]
    return float(row["gb_s"] / max(row["copy_gb_s"], peers_gb_s))


def kernels() -> None:
    rows = scull("bench", f"kernels:elements={ELEMENTS}", "--seconds", "2").get("kernels", [])
    ours = {row["name"]: row for row in rows}
    lines = output_of(sys.executable, PEERS / "torch_kernels.py", "cuda")
    theirs = {name: {"ms": float(ms)} for name, ms in TORCH_LINE.findall(lines)}
    for name, row in ours.items():
        if "sparse" in name:
            aim(f"{name}, speed against PyTorch", partial(ratio, theirs, ours, name, "ms"), 2)
        else:
            aim(f"{name}, share of a copy", partial(share_of_copy, row, theirs), 0.85)
    calls = [
        json.loads(output_of(*command, "cuda") or "{}")
        for command in (
            [f"{sys.argv[1]}/bench/small_calls"],
            [sys.executable, PEERS / "torch_calls.py"],
        )
    ]
    for name in ("dropout", "sgd"):
        aim(
            f"{name} of 1,024, time against PyTorch",
            partial(ratio, calls[0], calls[1], name, "us"),
            0,
            1,
        )


def warm_up() -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(torch_steps, "graph", seconds=0.01), COMPILED))


if __name__ == "__main__":
    sections = {"steps": steps, "lora": lora, "kernels": kernels, "warm-up": warm_up}
    for section in sys.argv[2:] or ("steps", "lora", "kernels"):
        sections[section]()
    sys.exit(f"{len(misses)} missed or failed" if misses else 0)
