"""Plug-ins: the example, built against an installed Scull, and a device with streams."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from run_files import TINY, metrics, model_bytes, weights

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/plugin"
BUILD = Path(os.environ["SCULL"]).resolve().parent
FILE = "scull-device-example.so"
SGD = "--optimizer sgd --momentum 0 --weight-decay 0 --lr 0.05 --steps 8 --threads 1"


def run(*command):
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def example(prefix, tmp_path_factory):
    """The folder that holds the plug-in."""
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "plugin")
    run("cmake", "-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", source / "build")
    return source / "build"


@pytest.fixture
def changed(prefix, tmp_path):
    """Builds the example with one piece of its text replaced, and gives the plug-in's path."""

    def build(old, new):
        source = shutil.copytree(EXAMPLE, tmp_path / "changed")
        (file,) = [path for path in source.glob("*.c") if old in path.read_text()]
        file.write_text(file.read_text().replace(old, new, 1))
        files = source.glob("*.c")
        run("cc", "-shared", "-fPIC", f"-I{prefix}/include", *files, "-lm", "-o", source / FILE)
        return source / FILE

    return build


def launches(done):
    found = re.findall(r"example: (\d+) launches of (.+)", done.stderr)
    return {kernel: int(count) for count, kernel in found}


def save_table():
    rng = np.random.default_rng(0)
    rows = [f"u{rng.integers(9)},i{rng.integers(7)},{rng.random():.3f},{i % 2}" for i in range(64)]
    Path("clicks.csv").write_text("\n".join(["user,item,price,click", *rows]))


@pytest.mark.parametrize(
    ("words", "kernels"),
    [
        ("--model mlp:hidden=16x8,dropout=0.25 --data data.npz", {"sgd": 6, "dropout": 4}),
        (
            "--model ctr:hidden=8,width=4,dropout=0.25 --data clicks.csv --target click",
            {"sgd": 4, "sparse_sgd": 1, "dropout": 2},
        ),
    ],
    ids=["mlp", "ctr"],
)
def test_the_example_trains_to_the_cpus_result(scull, example, monkeypatch, words, kernels):
    monkeypatch.setenv("SCULL_PLUGIN_PATH", f"/nowhere:{example}")
    save_table()
    scull(f"train {words} {SGD} --batch 16 --out cpu")
    done = scull(f"train {words} {SGD} --batch 16 --out example --device example")
    # Other fusions may sum in another order.
    for name, wanted in weights("cpu").items():
        np.testing.assert_allclose(weights("example")[name], wanted, rtol=0, atol=1e-6)
    assert launches(done) == {f"{op} in f32": 8 * count for op, count in kernels.items()}
    (notice,) = [line for line in done.stderr.splitlines() if "on the CPU" in line]
    assert "matmul" in notice and "program" in notice and "MiB" in notice


def test_fallback_can_be_an_error(scull, example):
    words = f"{TINY} --data data.npz --out run --no-fallback --device {example / FILE}"
    scull.refuses(words, "'example'", "matmul", "program")


def test_the_check_reaches_each_kernel_in_each_type(scull, example):
    done = scull(f"devices --check {example / FILE} --json --cases", "direct *|matmul in f32")
    report = json.loads(done.stdout)
    native = {f"{op['op']} in {op['type']}" for op in report["ops"] if op["native"]}
    wanted = {"sgd in f16", "sgd in f32", "sparse_sgd in f16", "sparse_sgd in f32"}
    assert native == set(launches(done)) == wanted | {"dropout in f32"}
    assert report["cases"] > 50 and report["failed"] == 0 and report["faults"] == []
    text = scull(f"devices --check {example / FILE} --cases", "direct dropout").stdout
    assert re.search(r"^dropout +native: f32; decomposed: f16 bf16 f64$", text, re.MULTILINE)
    assert re.search(r"^program +on the CPU: ", text, re.MULTILINE)


@pytest.mark.parametrize(
    ("old", "new", "op"),
    [
        ("fmaf(-rate, get(g, i)", "fmaf(rate, get(g, i)", "sgd"),
        ("sum += get", "sum = get", "sparse_sgd"),
        ("round < 10", "round < 9", "dropout"),
        ("example_address(from), (size_t)bytes", "example_address(from), bytes - 1", "memory"),
    ],
)
def test_the_check_names_a_planted_fault(scull, changed, old, new, op):
    # In a linear block, dropout and sgd both run on the device.
    cases = "linear block in f32|direct sparse_sgd in f32|direct dropout in f32"
    cases = "direct sgd in f32" if op == "memory" else cases
    done = scull(f"devices --check {changed(old, new)} --quick --cases", cases, status=1)
    assert f"scull: the device 'example' is wrong in: {op}\n" in done.stderr
    assert re.findall(r"^(\w+) +WRONG", done.stdout, re.MULTILINE) == [op]
    assert "FAILED" in done.stdout and "is due" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "mention"),
    [
        ("= SCULL_DEVICE_VERSION", "= 99", "version 99"),
        (".upload = upload", ".upload = NULL", "`upload`"),
        ("*scull_plugin(void)", "*another_name(void)", "`scull_plugin`"),
    ],
)
def test_a_bad_plugin_is_refused_by_name(scull, changed, monkeypatch, old, new, mention):
    path = changed(old, new)
    monkeypatch.setenv("SCULL_PLUGIN_PATH", str(path.parent))
    scull.refuses("bench mlp --device example", str(path), mention)


@pytest.mark.parametrize(
    ("before", "mention"),
    [
        ("*device = d;", "`open` failed for example"),
        ("*workspace_bytes = ", "`prepare` failed for sparse_sgd"),
        ("const float *x = ", "`launch` failed for dropout"),
        ("memcpy(example_address(to)", "gave no reason"),
    ],
)
def test_a_failure_without_a_reason_gets_one(scull, changed, before, mention):
    release = "host->release(host->user, d);" if before == "*device = d;" else ""
    path = changed(before, f"{release} return SCULL_ERR_DEVICE; {before}")
    save_table()
    words = "--model ctr:hidden=8,width=4,dropout=0.25 --data clicks.csv --target click"
    done = scull(f"train {words} {SGD} --batch 16 --out run --device {path}", status=1)
    assert mention in done.stderr


def listed(scull):
    return {device["name"]: device for device in scull.json("devices")["devices"]}


def test_the_working_directory_is_never_searched(scull, example, monkeypatch):
    shutil.copy(example / FILE, ".")
    monkeypatch.setenv("SCULL_PLUGIN_PATH", ":.:./")
    monkeypatch.setenv("LD_LIBRARY_PATH", ".")
    scull.refuses("bench mlp --device example", "no device 'example'", "absolute path")
    scull.refuses(f"bench mlp --device {FILE}", "no device")
    scull(f"{TINY} --data data.npz --steps 1 --out run --device ./{FILE}")


def test_an_installed_plugin_needs_no_setting(scull, prefix, example):
    (library,) = prefix.rglob("libscull.so")
    folder = library.parent / "scull-plugins"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    shutil.copy(example / FILE, folder)
    (folder / "scull-device-broken.so").write_text("not a library")
    scull.path = str(prefix / "bin/scull")
    devices = listed(scull)
    assert list(devices) == ["cpu", "ref", "cuda", "broken", "example"]
    assert devices["example"]["available"] and not devices["broken"]["available"]
    assert "scull-device-broken.so" in devices["broken"]["description"]


def test_there_is_no_xpu(scull):
    scull.refuses(
        "bench mlp --device xpu", "no Kunlun XPU plug-in", "SDK", "docs/reference/devices.md"
    )


def test_wrong_uses_of_the_check(scull):
    scull.refuses("devices --check abacus", "no device 'abacus'")
    scull.refuses("devices --check cpu --cases nothing", "no case matches", status=2)
    scull.refuses("devices --quick", "--check", status=2)


@pytest.mark.parametrize("temper", range(4))
def test_a_run_on_streams_is_the_cpus(scull, monkeypatch, temper):
    """Results come late there, around evaluations, saves and a short last batch."""
    monkeypatch.setenv("SCULL_PLUGIN_PATH", str(BUILD / "tests"))
    words = f"{TINY} --data data.npz --test test.npz --steps 14 --save-every 6 --threads 1"
    scull(f"{words} --out cpu")
    scull(f"{words} --out lazy --device lazy:{temper} --no-fallback")
    assert model_bytes("lazy") == model_bytes("cpu")
    assert metrics("lazy", "step") == metrics("cpu", "step")


def test_bench_gives_the_peak_of_a_device_with_its_own_memory(scull, monkeypatch):
    monkeypatch.setenv("SCULL_PLUGIN_PATH", str(BUILD / "tests"))
    options = "--device lazy --batch 4 --threads 1"
    planned = scull.json(f"inspect mlp:hidden=128 {options}")["peak_mib"]
    lines = scull(f"bench mlp mlp:hidden=128 {options} --seconds 0 --json").stdout.splitlines()
    assert json.loads(lines[1])["peak_mib"] == pytest.approx(planned, abs=0.2)


def test_an_interrupt_counts_the_step_that_is_under_way(scull, monkeypatch):
    monkeypatch.setenv("SCULL_PLUGIN_PATH", str(BUILD / "tests"))
    words = "train --model mlp:hidden=8 --batch 16 --data data.npz --steps 100000000 --threads 1"
    log = Path("lazy/metrics.jsonl")
    with scull.start(f"{words} --out lazy --device lazy --json") as process:
        while process.poll() is None and not (log.exists() and log.stat().st_size):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        step = json.loads(process.communicate()[0])["step"]
    scull(f"{words} --out cpu --stop-after {step}")
    assert model_bytes("lazy") == model_bytes("cpu")
    assert metrics("lazy") == metrics("cpu")
