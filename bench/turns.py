"""Single operations and other models, in workers that take turns on each case. See worker.h."""

import math
import signal
import statistics
import sys
from collections.abc import Iterator
from contextlib import ExitStack

from common import PEERS, Settings, figure, start, table

LAYERS = {  # rows, inputs and outputs of each linear layer in the four workloads
    "mlp": [(128, 784, 512), (128, 512, 256), (128, 256, 10)],
    "resnet8": [(128, 64, 10)],
    "ctr": [(1024, 429, 256), (1024, 256, 128), (1024, 128, 1)],
    "gpt-mini": [(1024, 256, 768), (1024, 256, 256), (1024, 256, 1024), (1024, 1024, 256)],
}
CONVOLUTIONS = [  # items, channels, height, width, out channels, size, stride, groups
    (32, 96, 28, 28, 96, 3, 1, 96),
    (32, 144, 28, 28, 144, 3, 2, 144),
    (32, 240, 14, 14, 240, 5, 1, 240),
    (16, 27, 19, 23, 27, 3, 1, 27),
    (1, 32, 112, 112, 32, 3, 1, 32),
    (32, 24, 28, 28, 144, 1, 1, 1),
    (32, 256, 14, 14, 64, 1, 1, 1),
    (32, 64, 28, 28, 128, 1, 2, 1),
    (16, 37, 17, 17, 51, 1, 1, 1),
    (1, 512, 7, 7, 512, 1, 1, 1),
    (16, 19, 27, 31, 35, 3, 1, 1),
    (16, 33, 29, 29, 47, 3, 2, 1),
    (16, 20, 13, 13, 50, 5, 1, 1),
    (4, 3, 111, 111, 64, 7, 2, 1),
    (16, 128, 14, 14, 128, 3, 1, 32),
    (1, 64, 56, 56, 64, 3, 1, 1),
    (1, 256, 7, 7, 256, 3, 1, 1),
    (1, 3, 224, 224, 32, 3, 2, 1),
]
MODELS = {
    "mobilenet": "Six inverted residuals with depthwise 3x3s and batch norm; 32 x 3x64x64; SGD",
    "vgg": "Six 3x3 convolutions with max pooling; 32 x 3x32x32; SGD",
    "llama": "Two blocks of width 288: RMS norm, rotary, grouped heads, SiLU; 3 x 256; AdamW",
    "wide-mlp": "600-1000-1000-1000-37 with layer norm and GELU; batch 203; AdamW",
}


class Worker:
    """It is stopped between its turns, since idle threads spin for a while."""

    def __init__(self, settings: Settings, command: list[str], seconds: float) -> None:
        self.command = [*command, str(seconds * settings.effort)]
        self.process = start(self.command, settings.cores)
        self.name = self.answer()

    def answer(self) -> str:
        assert self.process.stdout
        line = self.process.stdout.readline().strip()
        if not line:
            sys.exit(f"{' '.join(self.command)} failed")
        self.process.send_signal(signal.SIGSTOP)
        return line

    def ask(self, request: str) -> list[float]:
        self.process.send_signal(signal.SIGCONT)
        print(request, file=self.process.stdin, flush=True)
        return [float(word) for word in self.answer().split()]

    def close(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.communicate()


Times = dict[str, tuple[list[float], list[float]]]  # for each case, Scull's and the peer's


def by_turns(
    settings: Settings, peer: list[str], requests: dict[str, str], seconds: float, tolerance: float
) -> tuple[str, Times]:
    """Gives the peer's name and the median times."""
    times: Times = {}
    with ExitStack() as stack:
        workers = []
        for command in [str(settings.build / "bench" / "scull_worker")], peer:
            workers.append(Worker(settings, command, seconds))
            stack.callback(workers[-1].close)
        for name in settings.chosen(requests):
            rounds = [[w.ask(requests[name]) for w in workers] for _ in range(settings.rounds)]
            ours, theirs = (
                [statistics.median(column) for column in zip(*answers, strict=True)]
                for answers in zip(*rounds, strict=True)
            )
            if not math.isclose(ours[0], theirs[0], rel_tol=tolerance):
                sys.exit(f"{name}: Scull's check value is {ours[0]}, but the peer's {theirs[0]}")
            times[name] = ours[1:], theirs[1:]
        return workers[1].name, times


def products() -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each layer's output, its input's gradient, and its weights' gradient."""
    for workload, layers in LAYERS.items():
        for layer in layers:
            rows, inputs, outputs = layer
            shapes = [(rows, inputs, outputs, 0, 1), (outputs, rows, inputs, 1, 0)]
            if layer != LAYERS["mlp"][0]:  # the data has no gradient
                shapes.insert(1, (rows, outputs, inputs, 0, 0))
            for m, k, n, a, b in shapes:
                yield f"`{workload}` {m}x{k}x{n} {'NT'[a]}{'NT'[b]}", (m, k, n, a, b)


def request(kind: str, numbers: tuple[int, ...]) -> str:
    return " ".join(map(str, [kind, *numbers]))


def matmul(settings: Settings) -> str:
    shapes = dict(products())
    requests = {name: request("matmul", shape) for name, shape in shapes.items()}
    onednn = [str(settings.build / "bench" / "onednn_worker")]
    peer, times = by_turns(settings, onednn, requests, 0.05, 1e-5)
    rows = []
    for name, ([ours], [theirs]) in times.items():
        speeds = (2e-6 * math.prod(shapes[name][:3]) / ms for ms in (ours, theirs))
        rows.append([name, figure(1e3 * ours), *map(figure, speeds), f"{theirs / ours:.0%}"])
    return table(["M x K x N", "Scull, µs", "Scull, GFLOP/s", f"{peer}, GFLOP/s", "Share"], rows)


def name_of_convolution(shape: tuple[int, ...]) -> str:
    items, channels, height, width, outputs, size, stride, groups = shape
    kind = "" if groups == 1 else " depthwise" if groups == channels else f" in {groups} groups"
    steps = f", stride {stride}" if stride > 1 else ""
    return f"{size}x{size}{kind}{steps}: {items} x {channels}x{height}x{width} to {outputs}"


def conv(settings: Settings) -> str:
    requests = {name_of_convolution(shape): request("conv", shape) for shape in CONVOLUTIONS}
    torch = [settings.python, str(PEERS / "torch_worker.py")]
    peer, times = by_turns(settings, torch, requests, 0.02, 1e-4)
    rows = []
    for name, (ours, theirs) in times.items():
        ratios = (f"{b / a:.2f}" for a, b in zip(ours, theirs, strict=True))
        sums = figure(sum(ours)), figure(sum(theirs)), f"{sum(theirs) / sum(ours):.2f}"
        rows.append([name, *sums, *ratios])
    passes = ["Forward", "Input's gradient", "Weights' gradient"]
    return table(["Convolution", "Scull, ms", f"{peer}, ms", "PyTorch / Scull", *passes], rows)


def models(settings: Settings) -> str:
    torch = [settings.python, str(PEERS / "torch_worker.py")]
    peer, times = by_turns(settings, torch, {name: f"model {name}" for name in MODELS}, 0.5, 1e-2)
    rows = [
        [f"`{name}`", MODELS[name], figure(ours), figure(theirs), f"{theirs / ours:.2f}"]
        for name, ([ours], [theirs]) in times.items()
    ]
    return table(["Model", "What it is", "Scull, ms", f"{peer}, ms", "PyTorch / Scull"], rows)
