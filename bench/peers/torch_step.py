"""Times one PyTorch training step. Usage: torch_step.py cpu|cpu-bf16|cuda MODE WORKLOAD...

MODE: eager, compile, or graph (compile, then the whole step replayed as one CUDA graph).
Prints one JSON line a workload. cpu runs in f32, and the others under bf16 autocast.
"""

import json
import math
import sys

import timing
import torch
from torch.utils.flop_counter import FlopCounterMode
from workloads import make

device, mode, *names = sys.argv[1:]
narrows = device != "cpu"
device = device.removesuffix("-bf16")
cuda = device == "cuda"
torch.backends.cudnn.benchmark = True
sync = torch.cuda.synchronize if cuda else lambda: None


def measure(name):
    model, loss_of, batch, kind = make(name, device)
    params = list(model.parameters())
    optimizer = {
        "momentum": lambda: torch.optim.SGD(params, 0.01, momentum=0.9, fused=True),
        "sgd": lambda: torch.optim.SGD(params, 0.01),
        "adamw": lambda: torch.optim.AdamW(params, 3e-4, fused=True, capturable=mode == "graph"),
    }[kind]()

    def forward(inputs, target):
        with torch.autocast(device, torch.bfloat16, enabled=narrows, cache_enabled=mode != "graph"):
            return loss_of(model(*inputs), target)

    batches = [batch() for _ in range(4)]
    if mode != "eager":
        if name.startswith("ctr"):  # the compiler takes no sparse gradients
            model.top = torch.compile(model.top)
        else:
            forward = torch.compile(forward)

    def step(i):
        optimizer.zero_grad()
        forward(*batches[i % 4]).backward()
        optimizer.step()

    flop = None
    if mode == "eager" and not name.startswith("ctr"):
        step(0), sync()
        first = timing.since_start()
        with FlopCounterMode(display=False) as counter:
            step(0)
        flop = counter.get_total_flops()
    else:
        side = torch.cuda.stream(torch.cuda.Stream()) if mode == "graph" else torch.enable_grad()
        with side:
            step(0), sync()
            first = timing.since_start()
            step(1), step(2), sync()
    if mode == "graph":
        graph = torch.cuda.CUDAGraph()
        optimizer.zero_grad()
        with torch.cuda.graph(graph):
            step(0)
        step = lambda i: graph.replay()

    # A GPU has a queue to fill, so there no step counts as slow.
    ms = timing.median_ms(step, sync, math.inf) if cuda else timing.median_ms(step)
    return dict(
        workload=name,
        mode=mode,
        version=torch.__version__,
        ms=ms,
        first_step_s=first,
        peak_mib=torch.cuda.max_memory_allocated() >> 20 if cuda else timing.peak_mib(),
        gflop=flop and round(flop / 1e9, 3),
    )


for name in names:
    print(json.dumps(measure(name)), flush=True)
    if cuda:
        torch.cuda.empty_cache(), torch.cuda.reset_peak_memory_stats()
