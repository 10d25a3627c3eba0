"""Times one rank of a DistributedDataParallel step over gloo, on its share of the batch.

Usage: torch_ddp_step.py RENDEZVOUS_FILE RANK RANKS WORKLOAD. Prints one JSON line.
"""

import json
import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from workloads import make

rendezvous, rank, ranks, name = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", f"file://{rendezvous}", rank=rank, world_size=ranks)
model, loss_of, batch, kind = make(name, "cpu")
# Its fastest settings: no copy into the buckets, and no broadcast of batch norm's statistics.
model = torch.nn.parallel.DistributedDataParallel(
    model, gradient_as_bucket_view=True, broadcast_buffers=False
)
optimizer = {
    "momentum": lambda: torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, fused=True),
    "sgd": lambda: torch.optim.SGD(model.parameters(), 0.01),
    "adamw": lambda: torch.optim.AdamW(model.parameters(), 3e-4, fused=True),
}[kind]()
batches = [
    ([x.chunk(ranks)[rank] for x in inputs], target.chunk(ranks)[rank])
    for inputs, target in (batch() for _ in range(4))
]


def timed_round(steps):
    start = time.perf_counter()
    for i in range(steps):
        inputs, target = batches[i % 4]
        optimizer.zero_grad()
        loss_of(model(*inputs), target).backward()
        optimizer.step()
    return (time.perf_counter() - start) / steps


def first_ranks(choice):
    shared = torch.tensor(int(choice))
    dist.broadcast(shared, 0)
    return bool(shared)


timed_round(2)
steps = 1 if first_ranks(timed_round(1) > 0.02) else 8
times, end = [], time.perf_counter() + float(os.environ.get("BENCH_SECONDS", 4))
while first_ranks(time.perf_counter() < end or len(times) < 5):
    times.append(timed_round(steps))
print(json.dumps(dict(workload=name, ms=round(1e3 * statistics.median(times[1:]), 4))))
dist.destroy_process_group()
# gloo's threads sometimes abort a normal exit.
sys.stdout.flush()
os._exit(0)
