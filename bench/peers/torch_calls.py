"""PyTorch's counterpart of bench/small_calls.c. Usage: torch_calls.py cpu|cuda"""

import json
import sys
import time

import torch

CALLS = 10_000
x, y = torch.zeros(2, 1024, device=sys.argv[1])
sync = torch.cuda.synchronize if x.is_cuda else lambda: None


def measure(call):
    call(), sync()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    sync()
    return {"us": (time.perf_counter() - start) / CALLS * 1e6}


dropout = measure(lambda: torch.nn.functional.dropout(x, 0.1))
print(json.dumps({"dropout": dropout, "sgd": measure(lambda: y.add_(x, alpha=-1e-3))}))
