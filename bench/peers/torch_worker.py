"""Answers ../scull_worker.c's conv and model requests in PyTorch. Usage: torch_worker.py SECONDS

Work on images is timed in both memory formats, and the faster counts.
"""

import math
import statistics
import sys
import time

import numpy as np
import torch
from torch_models import MODELS
from workloads import cross_entropy

seconds = float(sys.argv[1])
FORMATS = torch.channels_last, torch.contiguous_format


def noise(shape, scale):
    count = math.prod(shape)
    bits = np.arange(count, 2 * count, dtype=np.uint32) * np.uint32(2654435761)
    bits = (bits ^ bits >> 15) * np.uint32(2246822519)
    return torch.from_numpy((bits * 2.0**-32 - 0.5) * scale).float().view(shape)


def weight_noise(shape, scale):
    return noise(shape, scale / math.sqrt(math.prod(shape[1:])))


def ids(shape, classes):
    return (torch.arange(math.prod(shape)) ** 2 % classes).view(shape)


def weighted_squares(x):
    return (x.flatten().double() ** 2 * (torch.arange(x.numel()) % 7)).sum().item()


def median_ms(call):
    call()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def conv(memory_format, items, channels, height, width, outputs, size, stride, groups):
    def images(n, c, h, w):
        return noise((n, h, w, c), 1).permute(0, 3, 1, 2).contiguous(memory_format=memory_format)

    x = images(items, channels, height, width)
    w = weight_noise((outputs, channels // groups, size, size), 1).to(memory_format=memory_format)
    window = [stride] * 2, [size // 2] * 2, [1, 1], False, [0, 0], groups
    forward = lambda: torch.convolution(x, w, None, *window)
    dy, backward = images(*forward().shape), torch.ops.aten.convolution_backward.default
    dx = lambda: backward(dy, x, w, None, *window, [True, False, False])[0]
    dw = lambda: backward(dy, x, w, None, *window, [False, True, False])[1]
    results = forward().permute(0, 2, 3, 1), dx().permute(0, 2, 3, 1), dw()
    return math.prod(map(weighted_squares, results)), *map(median_ms, (forward, dx, dw))


def model(memory_format, name):
    build, dtype, shape, classes, kind = MODELS[name]
    net = build(classes)
    for key, weight in net.named_parameters():
        if weight.dim() > 1 or key.endswith(".bias"):
            weight.data = weight_noise(weight.shape, 5 if weight.dim() > 1 else 0)
    net.to(memory_format=memory_format)
    is_text = dtype == torch.int64
    x = ids(shape, classes) if is_text else noise(shape, 2).to(memory_format=memory_format)
    labels = ids(shape if is_text else shape[:1], classes)
    if kind == "sgd":
        optimizer = torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9, fused=True)
    else:
        optimizer = torch.optim.AdamW(net.parameters(), 1e-5, fused=True)

    def step():
        optimizer.zero_grad()
        loss = cross_entropy(net(x), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    losses = [step() for _ in range(3)]
    return losses[0] - losses[2], median_ms(step)


print("PyTorch", torch.__version__, flush=True)
for line in sys.stdin:
    request, *words = line.split()
    if request == "conv":
        answers = [conv(f, *map(int, words)) for f in FORMATS]
    else:
        has_images = len(MODELS[words[0]][2]) == 4
        answers = [model(f, *words) for f in (FORMATS if has_images else FORMATS[1:])]
    print(*min(answers, key=lambda answer: sum(answer[1:])), flush=True)
