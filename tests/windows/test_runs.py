"""Runs on Windows have Linux's bits, however they end, and their files are kept whole."""

import contextlib
import json
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from run_files import TINY_GPT, blobs, metrics, model_bytes

# None of these ends by itself, so a signal always finds it running.
ENDLESS = "--steps 100000000 --schedule constant --threads 2"
MODELS = {
    "mlp": "--model mlp:hidden=1100x1000 --data data.npz --batch 50",  # its files are mapped
    "gpt-mini": "--model gpt-mini:layers=2,width=64,heads=2 --context 32 --data book.txt",
}


@pytest.fixture(autouse=True)
def arrays(in_a_new_folder):
    np.savez("data.npz", **blobs(130))


@contextlib.contextmanager
def training(command, options):
    """Enters once the run in `run` has saved twice."""
    with open("log", "wb") as log:
        words = command.words(f"train {options} {ENDLESS} --save-every 2 --out run")
        with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + 600
                while not Path("run/checkpoint.previous.safetensors").exists():
                    assert process.poll() is None, Path("log").read_text()
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                yield process
            finally:
                process.kill()


def finish_as_on_linux(windows, linux, options):
    # Wine's server learns of a kill a moment after we do, and only then ends the lock.
    deadline = time.monotonic() + 600
    while Path("run/.lock").exists():
        assert time.monotonic() < deadline
        time.sleep(0.01)
    # The log is flushed before each save, so this is past the last checkpoint.
    end = Path("run/metrics.jsonl").read_bytes().count(b"\n") + 5
    resumed = windows(f"train --resume --out run --threads 2 --stop-after {end}")
    assert b"resum" in resumed.stderr
    linux(f"train {options} {ENDLESS} --out unbroken --stop-after {end}")
    assert model_bytes("run") == model_bytes("unbroken")
    assert metrics("run") == metrics("unbroken") and len(metrics("run")) == end
    assert not [*Path("run").glob("*.partial"), *Path("run").glob(".*")]


@pytest.mark.parametrize("name", MODELS)
def test_a_kill_and_a_resume(windows, linux, name):
    with training(windows, MODELS[name]) as process:
        assert process.poll() is None
    finish_as_on_linux(windows, linux, MODELS[name])


def test_ctrl_c_saves(windows, linux):
    with training(windows, MODELS["mlp"]) as process:
        process.send_signal(signal.SIGINT)  # which Wine turns into Ctrl-C
        assert process.wait(600) == 1
    assert "interrupted" in Path("log").read_text() and model_bytes("run")
    finish_as_on_linux(windows, linux, MODELS["mlp"])


def test_a_run_is_locked(windows):
    with training(windows, MODELS["mlp"]):
        refused = windows("train --resume --out", ".\\RUN\\", status=1)
    assert b"another process is using this folder" in refused.stderr


def test_a_run_goes_from_one_system_to_the_other(windows, linux):
    options = f"train {MODELS['gpt-mini']} --steps 6"
    linux(f"{options} --out unbroken")
    linux(f"{options} --out run --stop-after 2")
    windows("train --resume --out run --stop-after 4")
    linux("train --resume --out run --data book.txt")
    assert model_bytes("run") == model_bytes("unbroken")


def test_replicas_on_threads(windows, linux):
    for command, out in (windows, "a"), (linux, "b"):
        command(f"train {MODELS['mlp']} --steps 4 --device cpu,cpu --out {out}")
    assert model_bytes("a") == model_bytes("b")


def test_names_in_any_script_with_backslashes_and_past_260_characters(windows):
    folder = Path("données 数据 😀", *["ж" * 50] * 6)
    folder.mkdir(parents=True)
    Path("book.txt").rename(folder / "книга.txt")
    data, out = (str(folder / name).replace("/", "\\") for name in ("книга.txt", "new/学習"))
    done = windows(f"train {TINY_GPT} --steps 4 --stop-after 2 --data", data, "--out", out)
    assert "学習".encode() in done.stdout + done.stderr
    stored = json.loads((folder / "new/学習/run.json").read_text())
    assert f"{folder.resolve()}/книга.txt" in json.dumps(stored, ensure_ascii=False)
    windows("train --resume --out", "Z:" + str(folder.resolve() / "new/学習"), cwd="/")
    assert len(metrics(folder / "new/学習")) == 4


def test_text_in_and_out_is_utf8_with_plain_line_ends(windows, linux):
    linux(f"train {TINY_GPT} --data book.txt --steps 30 --lr 0.01 --out run")
    words = "generate run --tokens 40 --temperature 0 --prompt", 'né 数 "*" a\\b'
    said = windows(*words).stdout
    assert said == linux(*words).stdout and said.endswith(b"\n")
    assert windows("--help").stdout == linux("--help").stdout


def test_no_output_replaces_an_input_or_a_runs_file(windows):
    windows(f"train {MODELS['mlp']} --steps 1 --out run")
    before = Path("data.npz").read_bytes(), model_bytes("run")
    assert b"replace" in windows("predict run --data data.npz --out .\\DATA.NPZ", status=2).stderr
    for name in "run\\Model.SafeTensors", "RUN\\Checkpoint.Best.safetensors":
        refused = windows("train --resume --out run --trace", name, status=2)
        assert b"a run's own" in refused.stderr
    assert (Path("data.npz").read_bytes(), model_bytes("run")) == before


def test_a_refused_run_leaves_no_folder(windows):
    windows("train --model mlp --data missing.npz --out run", status=1)
    assert not Path("run").exists()
