"""Times PyTorch's counterparts of the five core kernels beside a plain copy. Usage: torch_kernels.py cpu|cuda"""

import statistics
import sys
import time

import numpy as np
import torch

device = sys.argv[1]
cuda = device == "cuda"
sync = torch.cuda.synchronize if cuda else lambda: None
n = 1 << (28 if cuda else 26)


def report(name, least_bytes, call):
    times = []
    for _ in range(8):
        sync()
        t = time.perf_counter()
        for _ in range(10 if cuda else 1):
            call()
        sync()
        times.append((time.perf_counter() - t) / (10 if cuda else 1))
    t = statistics.median(times[1:])
    print(f"{name:34s} {t * 1e3:9.3f} ms {least_bytes / t / 1e9:8.1f} GB/s", flush=True)


x, y = torch.randn(n, device=device), torch.randn(n, device=device)
report("copy", 8 * n, lambda: y.copy_(x))
report("dropout f32", 8 * n, lambda: torch.nn.functional.dropout(x, 0.1))
h = x.half()
report("dropout f16", 4 * n, lambda: torch.nn.functional.dropout(h, 0.1))
report("sgd dense f32", 12 * n, lambda: y.add_(x, alpha=-1e-3))
pieces, found, one = (
    list(x.chunk(512)),
    torch.zeros(1, device=device),
    torch.full((1,), 0.999, device=device),
)
report(
    "check finite + scale, 512 tensors",
    8 * n,
    lambda: torch._amp_foreach_non_finite_check_and_unscale_(pieces, found, one),
)
for shape, to in [
    ((-1, 1024), (1, 1024)),
    ((1024, -1), (1024, 1)),
    ((-1, 64, 49), (1, 64, 1)),
    ((-1, 3), (1, 3)),
]:
    block = int(np.prod([s for s in shape if s > 0]))
    g = x[: n // block * block].view(shape)
    report(f"broadcast grad {shape}", 4 * n, lambda: g.sum_to_size(to))
table, count = y.view(-1, 64), n // 256
rows = torch.from_numpy((len(table) ** np.random.rand(count)).astype(np.int64) - 1).to(device)
grad = torch.sparse_coo_tensor(rows[None], x[: count * 64].view(-1, 64), table.shape)
report(
    "sgd sparse, skewed rows",
    256 * (count + 2 * len(rows.unique())),
    lambda: table.add_(grad, alpha=-1e-3),
)
