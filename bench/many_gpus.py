"""Estimates how a step scales over GPUs. It runs nothing on one: docs/replicas.md has the model.

Usage: many_gpus.py SCULL. The bytes are those of a replica's plan, as `scull inspect` shows it.
"""

import math
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass

from common import figure, table

FIELDS, ROWS = 26, 1_000_000
# The model, a GPU's samples, and the ms that PyTorch's fastest mode took on one H200, in bf16.
WORKLOADS = {
    "resnet18": ("resnet18", 256, 14.0),
    "gpt2": ("gpt2", 16, 33.3),
    "ctr-large": (f"ctr:rows={ROWS},width=64 --optimizer sgd", 16384, 2.5),
}
# Assumed: bytes a ms between the GPUs of a machine, between machines, to the host, and in memory.
NVLINK, NETWORKS, PCIE, MEMORY = 350e6, {"8 x 400 Gb/s": 320e6, "100 Gb/s": 11e6}, 50e6, 4200e6
GPUS_IN_A_MACHINE, BUCKET, ID_BYTES = 8, 4 << 20, 8
MS_A_HOP, MS_A_MESSAGE, MS_AN_ID = 0.01, 0.002, 7e-6  # routes.c measures the last

Plan = dict[str, list[int]]


def plan_of(scull: str, options: str, samples: int) -> Plan:
    """The bytes that one of two replicas gives to each collective, by kind."""
    command = f"inspect {options} --batch {2 * samples} --precision bf16 --device cpu,cpu"
    done = subprocess.run([scull, *command.split()], capture_output=True, text=True, check=True)
    found: Plan = defaultdict(list)
    line = r"^(all_\w+|reduce_scatter) .* from [a-z]+(\d+)\[(.*)\]"
    for kind, bits, shape in re.findall(line, done.stdout, re.MULTILINE):
        found[kind].append(int(bits) // 8 * math.prod(map(int, shape.split(","))))
    return found


def distinct_share(samples: int) -> float:
    """Of a batch's ids. The workload draws each as floor(ROWS ** u), for a uniform u."""
    chances = (math.log1p(1 / row) / math.log(ROWS) for row in range(1, ROWS))
    return sum(1 - (1 - chance) ** samples for chance in chances) / samples


@dataclass
class Job:
    alone: float  # ms
    gpus: int
    network: float

    @property
    def bandwidth(self) -> float:
        return NVLINK if self.gpus <= GPUS_IN_A_MACHINE else self.network

    def ring(self, sizes: list[int], passes: int) -> float:
        hops = min(len(sizes), math.ceil(sum(sizes) / BUCKET)) * math.log2(self.gpus)
        return passes * (self.gpus - 1) / self.gpus * sum(sizes) / self.bandwidth + hops * MS_A_HOP

    def exposed(self, sizes: list[int], passes: int) -> float:
        return max(self.ring(sizes[-2:], passes), self.ring(sizes, passes) - 2 / 3 * self.alone)

    def messages(self, rounds: int) -> float:
        return rounds * (self.gpus - 1) * MS_A_MESSAGE

    def all_to_all(self, size: float) -> float:
        """The GPUs of a machine share its network."""
        far = (self.gpus - GPUS_IN_A_MACHINE) / self.gpus
        return max(size / NVLINK, far * size * GPUS_IN_A_MACHINE / self.network)

    def unsharded(self, plan: Plan) -> dict[str, float]:
        rows = sum(plan["all_gather"])
        return {
            "dense": self.exposed(plan["all_reduce"], 2),
            "messages": self.messages(1),
            "rows": (self.gpus - 1) * (rows / self.bandwidth + 3 * rows / MEMORY),
        }

    def sharded(self, plan: Plan, ids: int, distinct: float) -> dict[str, float]:
        weights, rows = [2 * half for half in plan["all_gather"]], sum(plan["all_to_all"])
        return {
            "dense": self.exposed(plan["reduce_scatter"], 1) + self.ring(weights, 1),
            "messages": self.messages(7 if rows else 3),
            "rows": self.all_to_all(2 * distinct * (rows + ids * ID_BYTES))
            + (3 + 2 * distinct) * rows / MEMORY,
            "ids on the host": ids * (MS_AN_ID + (4 + 2 * distinct) * ID_BYTES / PCIE),
        }


def main() -> None:
    lines, notes = [], []
    for name, (model, samples, alone) in WORKLOADS.items():
        whole, parts = (plan_of(sys.argv[1], model + way, samples) for way in ("", " --shard"))
        ids = FIELDS * samples if parts["all_to_all"] else 0
        distinct = distinct_share(samples) if ids else 0
        for network, bandwidth in NETWORKS.items():
            jobs = [Job(alone, gpus, bandwidth) for gpus in (8, 64, 512)]
            sharded = [job.sharded(parts, ids, distinct) for job in jobs]
            for way, costs in ("", [j.unsharded(whole) for j in jobs]), (" --shard", sharded):
                steps = (alone + sum(cost.values()) for cost in costs)
                cells = (f"{figure(ms)} ({alone / ms:.0%})" for ms in steps)
                lines.append([f"`{name}{way}`", figure(alone), network, *cells])
            if ids:
                shares = ", ".join(f"{what} {ms:.2f}" for what, ms in sharded[1].items())
                notes.append(f"{name} --shard on 64 GPUs with {network}, in ms: {shares}")
                off_host = sum(sharded[1].values()) - sharded[1]["ids on the host"]
                best = alone / (alone + off_host), alone / (alone + sharded[1]["rows"])
                notes.append("  with the ids free {:.0%}; with the rows alone {:.0%}".format(*best))
        if ids:
            megabytes = distinct * sum(parts["all_to_all"]) / 1e6
            notes.append(f"{distinct:.0%} of its {ids} ids are distinct: {megabytes:.0f} MB")
    head = ["Estimate", "One GPU, ms", "A machine's network", "8 GPUs", "64 GPUs", "512 GPUs"]
    print(table(head, lines), *notes, sep="\n")


if __name__ == "__main__":
    main()
