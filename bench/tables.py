"""Loading a CSV file of 1 GB, from its bytes to the arrays that training reads."""

import random
import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from common import PEERS, Settings, figure, json_of, output_of, table

BYTES, REPEATS = 10**9, 10  # drawing every row would take minutes
Row = dict[str, object]


def skewed(draw: random.Random, values: int) -> int:
    return int(values ** draw.random())


def clicks(draw: random.Random) -> Row:
    """As Criteo's: 13 counts with gaps, and 26 hashed categories of 10 to 100,000 values."""
    counts = [skewed(draw, 5000) if draw.random() < 0.8 else "" for _ in range(13)]
    ids = [f"{skewed(draw, 10 ** (1 + i % 5)) * 2654435761 % 2**32:08x}" for i in range(26)]
    return {f"c{i}": value for i, value in enumerate(counts + ids)}


def measurements(draw: random.Random) -> Row:
    return {f"c{i}": round(draw.gauss(0, 1), 6 if i % 2 else 20) for i in range(28)}


def orders(draw: random.Random) -> Row:
    return {
        "day": datetime(2020, 1, 1) + timedelta(seconds=draw.randrange(10**8)),
        "price": f"{skewed(draw, 9999) / 7:.2f}",
        "count": skewed(draw, 90),
        "region": draw.choice(["North", "South", "East", "West"]),
        "city": f'"City {skewed(draw, 3000)}, Region"',
        "product": f"SKU-{skewed(draw, 50000)}",
        "latitude": f"{draw.uniform(-90, 90):.5f}",
    }


KINDS = {kind.__name__: kind for kind in (clicks, measurements, orders)}


def write(path: Path, kind: Callable[[random.Random], Row], size: float) -> None:
    draw, rows = random.Random(0), bytearray()
    while len(rows) < size / REPEATS:
        rows += f"{draw.randrange(2)},{','.join(map(str, kind(draw).values()))}\n".encode()
    with path.open("wb") as file:
        file.write(f"label,{','.join(kind(draw))}\n".encode())
        file.writelines([rows] * REPEATS)


def tables(settings: Settings) -> str:
    rows = []
    for name in settings.chosen(KINDS):
        with tempfile.TemporaryDirectory() as folder:
            path, turns = Path(folder, "table.csv"), []
            write(path, KINDS[name], BYTES * settings.effort)
            ours = [str(settings.build / "scull"), "inspect", "ctr", "--data", str(path)]
            peer = [settings.onnx_python, str(PEERS / "pandas_load.py"), str(path)]
            for _ in range(settings.rounds):
                started = time.perf_counter()
                output_of([*ours, "--target", "label"], settings.cores)
                seconds = time.perf_counter() - started
                theirs = json_of(peer, settings.cores)
                turns.append((seconds, theirs["encoded"], theirs["read"]))
            speeds = [
                path.stat().st_size / 1e6 / statistics.median(s) for s in zip(*turns, strict=True)
            ]
        rows.append([name, *map(figure, speeds)])
    return table(["MB/s", "Scull", "pandas", "pandas, `read_csv` alone"], rows)
