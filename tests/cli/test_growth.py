"""Time and memory grow no faster than the job. What is timed needs SCULL_TEST_LONG, and the tensor
past 2^31 elements, with 9 GiB of memory and 25 of disk, SCULL_TEST_HUGE."""

import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from image_files import network, save, scene
from kinds_of_run import LONG, host
from onnx_files import model, node, tensor
from run_files import TINY, blobs, metrics, softmax

MIB = 2**20


def measure(scull, words):
    """CPU seconds, bytes allocated and bytes resident."""
    return np.array(host(scull, f"measure 0 {words}").split(), float)


def write_table(rows, columns, categories=5):
    rng = np.random.default_rng(0)
    cells = rng.integers(1000, size=(rows, columns)).astype(str).astype(object)
    cells[:, ::2] = np.char.add("c", (np.arange(rows) % categories).astype(str))[:, None]
    lines = [[f"x{i}" for i in range(columns)], *cells.tolist()]
    Path("table.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    return "--model ctr:hidden=4,width=2 --target x1", "table.csv"


def write_arrays(rows, features=8, classes=3):
    inputs = np.random.default_rng(0).random((rows, features), "f4")
    np.savez("arrays.npz", input=inputs, target=np.arange(rows) % classes)
    return "arrays.npz"


def write_layers(count):
    rng, nodes, tensors = np.random.default_rng(0), [], []
    for i in range(count):
        x, y = f"h{i}" if i else "x", f"h{i + 1}" if i + 1 < count else "y"
        lines = f"a{i} = Gemm {x} w{i} b{i}", f"t{i} = Tanh a{i}", f"{y} = Add t{i} {x}"
        nodes += map(node, lines)
        tensors += [tensor(f"w{i}", rng.random((4, 4), "f4") / count)]
        tensors += [tensor(f"b{i}", rng.random(4, "f4") / count)]
    Path("deep.onnx").write_bytes(model(nodes, None, tensors))
    return "--model deep.onnx", write_arrays(32, 4, 4)


def write_photos(count):
    Path("net.onnx").write_bytes(network())
    save(scene(), "one.jpg")
    for i in range(count):
        Path(f"photos/{i % 3}").mkdir(parents=True, exist_ok=True)
        shutil.copy("one.jpg", f"photos/{i % 3}/{i}.jpg")
    return "--model net.onnx --new-head", "photos"


AXES = {  # the smaller size, and what writes the job's files
    "rows of a table": (30_000, lambda n: write_table(n, 6)),
    "columns": (300, lambda n: write_table(128, n)),
    "categories": (10_000, lambda n: write_table(2 * n, 2, n)),
    "rows of arrays": (100_000, lambda n: ("--model mlp:hidden=4", write_arrays(n))),
    "classes": (3000, lambda n: ("--model mlp:hidden=1 --batch 2", write_arrays(n, 1, n))),
    "images": (500, write_photos),
    "parameters": (2000, lambda n: (f"--model mlp:hidden={n}", write_arrays(128, 1000))),
    "layers": (400, write_layers),
}


@pytest.mark.skipif(not LONG, reason="it is timed")
@pytest.mark.parametrize("axis", AXES)
def test_ten_times_the_job(scull, axis):
    """The job trains for an epoch, resumes for another, and evaluates."""
    size, write = AXES[axis]
    costs = []
    for n in size, 10 * size:
        options, data = write(n)
        length = "--steps" if axis == "classes" else "--epochs"  # else the job grows as a square
        jobs = [f"train {options} --data {data} {length} {i} --resume --out run" for i in (1, 2)]
        jobs += [] if axis == "classes" else [f"eval run --data {data}"]
        tries = []
        for _ in range(3):
            shutil.rmtree("run", ignore_errors=True)
            each = np.array([measure(scull, job) for job in jobs])
            tries.append([each[:, 0].sum(), each[:, 2].max() / MIB])
        costs.append(np.min(tries, 0))
    (seconds, memory), (more_seconds, more_memory) = costs
    print(f"\n{axis}: {seconds:.2f} to {more_seconds:.2f} s, {memory:.0f} to {more_memory:.0f} MiB")
    assert more_seconds < 15 * seconds  # the larger job also leaves the caches
    assert more_memory < 10 * memory


def test_memory_is_flat_over_many_steps(scull):
    steps = 100_000 if LONG else 400
    np.savez("test.npz", **blobs(3))
    train = f"{TINY} --data data.npz --test test.npz --save-every {steps // 20}"
    few, many = (measure(scull, f"{train} --steps {n} --out {n}") for n in (steps // 10, steps))
    print(
        f"\nsteps: {few[0]:.2f} to {many[0]:.2f} s, {few[2] / MIB:.2f} to {many[2] / MIB:.2f} MiB"
    )
    assert many[1] < few[1] + 1024
    assert not LONG or (many[0] < 15 * few[0] and many[2] < few[2] + MIB / 2)


def test_saving_and_resuming_hold_no_second_copy(scull):
    if b"__asan_init" in Path(scull.path).read_bytes():
        pytest.skip("AddressSanitizer has memory of its own")
    np.savez("ids.npz", ids=np.array([[0], [2**18 - 1]]), target=np.arange(2))
    train = "train --model ctr:hidden=0,width=64 --optimizer sgd --data ids.npz --resume --out run"
    for words in f"{train} --steps 1", f"{train} --steps 2", "eval run --data ids.npz":
        assert 64 * MIB < measure(scull, words)[2] < 96 * MIB


def map_tensors(path):
    with open(path, "rb") as file:
        length = struct.unpack("<Q", file.read(8))[0]
        header = json.loads(file.read(length))
    header.pop("__metadata__")
    return {
        name: np.memmap(path, "f4", "r", 8 + length + at["data_offsets"][0], tuple(at["shape"]))
        for name, at in header.items()
    }


@pytest.mark.skipif(not os.environ.get("SCULL_TEST_HUGE"), reason="it is huge")
def test_a_tensor_past_two_to_the_31_elements(scull):
    edge, width = 2**25, 64
    ids, target = np.array([5, edge - 1, edge + 1, edge + 999]), np.array([0, 1, 2, 1])
    np.savez("ids.npz", ids=ids[:, None], target=target)
    train = f"train --model ctr:hidden=0,width={width} --data ids.npz --optimizer sgd --lr 0.5"
    train += " --schedule constant --steps 2 --resume --out run"

    def state():
        w = map_tensors("run/model.safetensors")
        table = w.pop("table.weight")
        assert table.size > 2**31
        return [np.array(x, "f8") for x in (table[ids], table[edge + 2 : edge + 999], *w.values())]

    try:
        costs = [measure(scull, f"{train} --stop-after 1")]
        rows, unused, head, bias = state()
        costs.append(measure(scull, train))
        new_rows, new_unused, *_ = state()
    finally:
        losses = [line["loss"] for line in metrics("run")]
        shutil.rmtree("run")
    p = softmax(rows @ head.T + bias)
    assert losses[1] == pytest.approx(-np.log(p[range(4), target]).mean(), rel=1e-5)
    assert new_rows - rows == pytest.approx(-0.5 * (p - np.eye(3)[target]) / 4 @ head, abs=1e-6)
    assert (new_unused == unused).all() and len(np.unique(unused)) > unused.size / 2
    seconds, peak = sum(cost[0] for cost in costs), max(cost[2] for cost in costs)
    print(f"\n{(edge + 1000) * width} elements: {seconds:.0f} s, {peak / MIB:.0f} MiB")
    assert peak < 1.02 * 4 * edge * width
