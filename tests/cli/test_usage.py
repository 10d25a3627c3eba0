"""Help, exit statuses, and the commands that need no data."""

import json
import os
import pty
import re
from pathlib import Path

import pytest
from run_files import TINY

COMMANDS = [
    "train",
    "preview",
    "eval",
    "predict",
    "generate",
    "chat",
    "export",
    "report",
    "inspect",
    "bench",
    "devices",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_the_manual_page_have_each_command(scull, command):
    assert command in scull("--help").stdout and "  --json " in scull(f"{command} --help").stdout
    page = (Path(__file__).parents[2] / "docs/scull.1").read_text()
    assert re.search(rf'^\.BI? "?{command}\b', page, re.MULTILINE)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--batch 0", "--batch"),
        ("--batch 1.5", "--batch"),
        ("--batch 99999999999999999999", "--batch"),
        ("--lr -1", "--lr"),
        ("--lr nan", "--lr"),
        ("--lr", "--lr"),
        ("--holdout 1", "--holdout"),
        ("--threads 0", "--threads"),
        ("--precision f8", "f32|bf16|f16|f64"),
        ("--optimizer adamw --betas 0.9", "--betas"),
        ("--optimizer adamw --momentum 0.9", "--momentum"),
        ("--optimizer sgd --nesterov", "--nesterov"),
        ("--betas 0.9,0.99", "--betas"),
        ("--no-decay *.bias", "--no-decay"),
        ("--loss-scale-every 5", "--loss-scale-every"),
        ("--epochs 1 --steps 1", "--steps"),
        ("--test test.npz --holdout 0.1", "--holdout"),
        ("--eval-every 2", "--eval-every"),
        ("--loss mse --class-axis 1", "--class-axis"),
        ("--class-axis 0", "--class-axis"),
        ("--freeze nothing*", "nothing*"),
        ("--freeze *", "nothing to train"),
        ("--resume=yes", "--resume"),
        ("--nonsense", "--nonsense"),
        ("stray", "stray"),
        ("--model vgg", "mlp, resnet8"),
        ("--model mlp:depth=3", "depth"),
        ("--model mlp:hidden=8x0", "hidden"),
        ("--model mlp:dropout=2", "dropout"),
    ],
)
def test_wrong_usage_is_named_and_leaves_nothing(scull, options, named):
    scull.refuses(f"{TINY} --data data.npz --out run {options}", named, status=2)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("fly", "fly"),
        ("train --model mlp --out run", "--data"),
        ("train --model mlp --data data.npz", "--out"),
        ("train --data data.npz --out run", "--model"),
        ("eval --data data.npz", "give the --out folder of 'scull train'"),
        ("eval run data.npz", "too many for 'scull eval RUN|MODEL --data DATA'"),
        ("eval run", "--data is missing; give the file or folder of samples"),
        ("finetune", "did you mean train?"),
        ("train --model net.pt --data data.npz --out run", "scull.from_torch"),
        ("eval run --data data.npz --lr 1", "--lr"),
        ("predict run --data data.npz --out a.txt", ".npz or .csv"),
        ("predict run --data data.npz --out ./data.npz", "replace"),
        ("bench vgg", "vgg"),
        ("bench", "missing; name one of mlp"),
        ("inspect", "missing; name one of mlp"),
        ("bench kernels:elements=4096 --seconds 0 --batch 8", "--batch"),
        ("bench kernels:elements=4096 --seconds 0 --precision f16", "--precision"),
        ("bench kernels:elements=5", "4096"),
    ],
)
def test_missing_or_wrong_arguments(scull, words, named):
    scull.refuses(words, named, status=2)


def test_devices(scull):
    devices = {device["name"]: device for device in scull.json("devices")["devices"]}
    assert devices["cpu"]["available"] and devices["ref"]["available"]
    assert devices["cpu"]["description"] in scull("devices").stdout
    assert "not available: cuda" not in scull("devices").stdout


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        ("mlp", 535_818),
        ("resnet8", 77_754),
        ("resnet18", 11_689_512),
        ("gpt-mini", 3_257_856),
        ("gpt2", 124_475_904),
        ("ctr", 41_743_105),
    ],
)
def test_inspect_counts_pytorchs_parameters(scull, model, parameters):
    report = scull.json(f"inspect {model}")
    assert report["parameters"] == parameters
    assert report["tensor_bytes"] > 4 * parameters and report["kernels"] > 0


def test_inspect_gives_a_runs_reasons(scull):
    scull(f"{TINY} --data data.npz --steps 1 --out run --train fc2.*,fc1.bias --freeze fc2.bias")
    assert {w["name"]: (w["shape"], w["reason"]) for w in scull.json("inspect run")["weights"]} == {
        "fc1.weight": ([8, 6], "frozen: does not match --train"),
        "fc1.bias": ([8], "trained: matches --train"),
        "fc2.weight": ([3, 8], "trained: matches --train"),
        "fc2.bias": ([3], "frozen: matches --freeze"),
    }
    assert "peak memory" in scull("inspect run").stdout


def test_bench_gives_a_line_for_each_workload(scull):
    names = ["mlp:hidden=8", "ctr:rows=10,hidden=4"]
    lines = scull("bench --batch 4 --seconds 0 --json", *names).stdout.splitlines()
    results = [json.loads(line) for line in lines]
    assert [result["workload"] for result in results] == names
    assert all(result[key] > 0 for result in results for key in ("ms", "first_step_s", "peak_mib"))


def test_bench_times_each_kernel_beside_memcpy(scull):
    rows = scull.json("bench kernels:elements=8192 --seconds 0")["kernels"]
    assert len({row["name"] for row in rows}) == 10
    assert rows[0]["gb_s"] * rows[0]["ms"] * 1e6 == pytest.approx(8 * 8192)
    assert all(row["share"] == pytest.approx(row["gb_s"] / row["copy_gb_s"]) for row in rows)
    assert "sgd dense f32" in scull("bench kernels:elements=4096 --seconds 0").stdout


def test_progress_is_plain_lines_off_a_terminal(scull):
    messages = scull(f"{TINY} --data data.npz --steps 9 --out run").stderr
    assert re.search(r"^epoch 3/3  step 9/9  loss \S+ +\d+ samples/s  00:00 left$", messages, re.M)
    assert "--momentum 0.9" in messages and "\r" not in messages and "\033" not in messages


def test_progress_is_a_bar_on_a_terminal(scull):
    screen, terminal = pty.openpty()
    words, shown = f"{TINY} --data data.npz --steps 1000000 --out run", b""
    with scull.start(words, stderr=terminal, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(terminal)
        while b"samples/s" not in shown:
            shown += os.read(screen, 4096)
        process.kill()
    os.close(screen)
    assert re.search(rb"\repoch \d+/250000 .* \d+%  loss \S+ +\d+ samples/s", shown)
