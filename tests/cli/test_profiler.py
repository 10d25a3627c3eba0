"""--trace and bench --profile."""

import json
from pathlib import Path

import pytest
from run_files import TINY, model_bytes

BENCH = "bench mlp:hidden=8 --batch 4 --seconds 0 --threads 1"


def steps_and_kernels(path):
    events = json.loads(Path(path).read_text())["traceEvents"]
    assert all(e["ph"] == "X" and e["ts"] >= 0 and e["dur"] >= 0 for e in events)
    return [e for e in events if "step" in e["args"]], [e for e in events if "kernel" in e["args"]]


@pytest.mark.parametrize("length", [2, 9])
def test_a_trace_has_kernels_within_steps_and_changes_nothing(scull, length):
    words = f"{TINY} --data data.npz --steps {length} --micro-batch 9"
    scull(f"{words} --out plain")
    scull(f"{words} --out run --trace trace.json")
    assert model_bytes("run") == model_bytes("plain")
    steps, kernels = steps_and_kernels("trace.json")
    assert [step["args"]["step"] for step in steps] == [1, 2, 3, 4, 5][:length]
    assert {"backward", "update"} <= {kernel["cat"] for kernel in kernels}
    for k in kernels:
        assert any(s["ts"] <= k["ts"] <= s["ts"] + s["dur"] - k["dur"] for s in steps)


def test_a_trace_that_cannot_be_written_stops_the_run_first(scull):
    words = f"{TINY} --data data.npz --out run --trace"
    scull.refuses(f"{words} missing/trace.json", "missing/trace.json")
    scull.refuses(f"{words} ./data.npz", "replace the data", status=2)
    assert not Path("run").exists()
    scull.refuses("bench kernels --trace trace.json", "--trace", status=2)


def test_the_profile_has_each_kernel_of_the_plan(scull):
    profile = scull.json(f"{BENCH} --profile --trace trace.json")
    rows = profile["kernels"]
    steps, kernels = steps_and_kernels("trace.json")
    assert len(steps) == 5
    in_order = [row["kernel"] for row in sorted(rows, key=lambda row: row["place"])]
    assert in_order * 5 == [kernel["args"]["kernel"] for kernel in kernels]
    assert [row["ms"] for row in rows] == sorted((row["ms"] for row in rows), reverse=True)
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    # Each layer's output and weight gradient, and the second one's input gradient.
    flops = 2 * 4 * (2 * 784 * 8 + 3 * 8 * 10)
    assert sum(row["gflop_s"] * row["ms"] for row in rows) * 1e6 == pytest.approx(flops)
    assert 0 < profile["gflop_s"] < profile["peak_gflop_s"] and profile["peak_gb_s"] > 0
    assert profile["peak_gflop_s"] < 1000, "no one core does that: the loop was optimized away"


def test_the_profile_estimates_scaling_on_the_cpu_alone(scull):
    profile = scull.json(f"{BENCH} --profile")
    assert set(profile["estimated_speedup"]) == {"16", "64"}
    assert all(row["estimated_ms_on_16"] > 0 for row in profile["kernels"])
    assert "estimated speed" in scull(f"{BENCH} --profile").stdout
    assert "estimated" not in scull(f"{BENCH} --profile --device ref").stdout


def test_bench_times_a_model_on_its_own_data_with_the_options_of_train(scull):
    words = "bench mlp:hidden=8 --batch 5 --seconds 0 --profile"
    plain, frozen = (
        scull.json(f"{words} --data data.npz --optimizer adamw {more}")
        for more in ("", "--freeze *weight")
    )
    assert plain["batch"] == 5 and plain["ms"] > 0
    assert len(frozen["kernels"]) < len(plain["kernels"])
    scull.refuses(f"{words} --optimizer adamw", "--optimizer", "--data", status=2)
