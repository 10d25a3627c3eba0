"""Estimates how a step scales over GPUs. It runs nothing on one: docs/replicas.md has the model.

Usage: scaling.py SCULL. The bytes are those of the replica's plan, as `scull inspect` shows it.
"""

import math
import re
import subprocess
import sys

from common import figure, table

# The model, a GPU's items, and the ms that PyTorch's fastest mode took on one H200, in bf16.
WORKLOADS = {
    "resnet18": ("resnet18", 256, 14.0),
    "gpt2": ("gpt2", 16, 33.3),
    "ctr-large": ("ctr:rows=1000000,width=64", 16384, 2.5),
}
# Assumed: bytes a ms between the GPUs of a machine, between machines, and in a GPU's memory.
NVLINK, NETWORKS, MEMORY = 350e6, {"8 x 400 Gb/s": 320e6, "100 Gb/s": 11e6}, 4200e6
GPUS_IN_A_MACHINE, BUCKET, MS_A_HOP, MS_A_MESSAGE = 8, 4 << 20, 0.01, 0.002


def sent(scull: str, model: str, items: int) -> dict[str, list[int]]:
    """The bytes that one replica gives to each collective, by kind."""
    command = [scull, "inspect", model, "--batch", str(2 * items), "--device", "cpu,cpu"]
    plan = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found: dict[str, list[int]] = {"reduce": [], "gather": []}
    for kind, bits, shape in re.findall(r"^all_(\w+) .* from \w(\d+)\[(.*)\]", plan, re.MULTILINE):
        found[kind].append(int(bits) // 8 * math.prod(map(int, shape.split(","))))
    return found


def step_ms(alone: float, sums: list[int], rows: int, gpus: int, bandwidth: float) -> float:
    def exchange(size: int) -> float:
        latency = min(len(sums), math.ceil(size / BUCKET)) * MS_A_HOP * math.log2(gpus)
        return 2 * (gpus - 1) / gpus * size / bandwidth + latency

    exposed = max(exchange(sum(sums[-2:])), exchange(sum(sums)) - 2 / 3 * alone)
    return alone + exposed + (gpus - 1) * (rows / bandwidth + 3 * rows / MEMORY + MS_A_MESSAGE)


def main() -> None:
    lines = []
    for name, (model, items, alone) in WORKLOADS.items():
        plan = sent(sys.argv[1], model, items)
        sums, rows = plan["reduce"], sum(plan["gather"])
        for network, bandwidth in NETWORKS.items():
            line = [
                f"`{name}`",
                figure(alone),
                f"{sum(sums) / 1e6:.0f} + {rows / 1e6:.0f}",
                network,
            ]
            for gpus in 8, 64, 512:
                slowest = NVLINK if gpus <= GPUS_IN_A_MACHINE else bandwidth
                ms = step_ms(alone, sums, rows, gpus, slowest)
                line.append(f"{figure(ms)} ({alone / ms:.0%})")
            lines.append(line)
    head = ["Estimate", "One GPU, ms", "MB: sums + rows", "A machine's network"]
    print(table([*head, "8 GPUs", "64 GPUs", "512 GPUs"], lines), end="")


if __name__ == "__main__":
    main()
