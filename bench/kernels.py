"""The core kernels, by turns with PyTorch's."""

import re
import statistics

from common import PEERS, Settings, figure, json_of, output_of, table

Measures = dict[str, dict[str, float]]  # by kernel, then by measure
TORCH_LINE = re.compile(r"^(.+?) +([\d.]+) ms +[\d.]+ GB/s$", re.MULTILINE)


def measure(settings: Settings) -> Measures:
    cores = settings.cores
    rows = json_of(settings.scull_bench("kernels", 8, len(cores)), cores)["kernels"]
    torch = output_of([settings.python, str(PEERS / "torch_kernels.py"), "cpu"], cores)
    measures: Measures = {row.pop("name"): row for row in rows}
    for name, ms in TORCH_LINE.findall(torch):
        if name != "copy":
            measures[name]["torch_ms"] = float(ms)
    return measures


def kernels(settings: Settings) -> str:
    runs = [measure(settings) for _ in range(settings.rounds)]
    rows = []
    for name in settings.chosen(runs[0]):
        m = {key: statistics.median(run[name][key] for run in runs) for key in runs[0][name]}
        ours = [name, figure(m["ms"]), figure(m["gb_s"]), f"{m['share']:.0%}"]
        torch = m.get("torch_ms")
        rows.append(
            ours + ([figure(torch), f"{torch / m['ms']:.2f}"] if torch else ["not run", ""])
        )
    head = ["Kernel", "ms", "GB/s", "Share of `memcpy`", "PyTorch, ms", "PyTorch / Scull"]
    return table(head, rows)
