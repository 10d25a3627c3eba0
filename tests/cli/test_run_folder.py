"""A run is never lost: it resumes to the bytes of an unbroken one, or says why it cannot."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import LONG
from run_files import TINY, blobs, contents, metrics, model_bytes, save_idx

TRAIN = f"{TINY} --data data.npz --test test.npz --optimizer adamw"
ENDLESS = f"{TRAIN} --schedule constant --steps 100000000"
CHECKPOINT = Path("run/checkpoint.safetensors")


def wait_for(path):
    deadline = time.monotonic() + 60
    while not (Path(path).exists() and Path(path).stat().st_size):
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture
def unbroken(scull):
    scull(f"{TRAIN} --steps 10 --out unbroken")
    return contents("unbroken")


@pytest.mark.parametrize("stop", [1, 4, 6])
def test_stop_and_resume(scull, unbroken, stop):
    stopped = scull.json(f"{TRAIN} --steps 10 --stop-after {stop} --resume --out run")
    assert (stopped["step"], stopped["finished"]) == (stop, False)
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"step": 99, "loss": 1}\n{"ste')
    assert scull.json("train --resume --out run")["finished"]
    assert contents("run") == unbroken


def test_a_finished_run_only_reports(scull):
    first = scull.json(f"{TRAIN} --steps 10 --out run")
    times = [path.stat().st_mtime_ns for path in sorted(Path("run").iterdir())]
    assert scull.json(f"{TRAIN} --steps 10 --resume --out run")["test_loss"] == first["test_loss"]
    scull.refuses(f"{TRAIN} --steps 10 --out run", "run", "--resume")
    assert [path.stat().st_mtime_ns for path in sorted(Path("run").iterdir())] == times


def test_the_length_may_change(scull):
    scull(f"{TRAIN} --steps 4 --out run")
    assert "from 4 to 8 steps" in scull("train --resume --epochs 2 --out run").stderr
    assert [line["step"] for line in metrics("run")] == list(range(1, 9))
    scull.refuses("train --resume --steps 2 --out run", "step 8", status=2)


@pytest.mark.parametrize(
    ("change", "notice"),
    [
        ("--threads 3", None),
        ("--memory 1G --save-every 3", None),
        ("--device ref", "the device was cpu"),
        ("--device cpu,cpu", "from 1 to 2, so the weights will differ"),
        ("--device cpu,cpu", "the learning rate in effect changes"),
    ],
)
def test_a_resume_says_where_bits_will_differ(scull, unbroken, change, notice):
    summed = "--reduce sum" if "rate" in (notice or "") else ""
    scull(f"{TRAIN} --steps 10 --stop-after 2 --threads 1 {summed} --out run")
    messages = scull(f"train --resume --out run {change}").stderr
    assert (contents("run") == unbroken) == (notice is None) == ("will differ" not in messages)
    assert (notice or "") in messages and ("rate in effect" in messages) == bool(summed)


def test_a_resume_says_that_memory_splits_the_batch(scull):
    np.savez("wide.npz", input=np.ones((64, 4000), "f4"), target=np.arange(64) % 2)
    scull("train --model mlp:hidden=0 --data wide.npz --batch 64 --stop-after 1 --out run")
    messages = scull("train --resume --out run --memory 800K --stop-after 2").stderr
    assert "micro-batch size changes from 64 to 32" in messages


@pytest.mark.parametrize(
    "change",
    ["--lr 0.5", "--batch 8", "--seed 1", "--model mlp", "--clip 1", "--data test.npz"],
)
def test_another_setting_is_refused_by_name(scull, change):
    scull(f"{TRAIN} --steps 10 --stop-after 2 --out run")
    before = contents("run")
    train = TRAIN.replace("--data data.npz", "") if "--data" in change else TRAIN
    scull.refuses(f"{train} --resume --out run {change}", change.split()[0])
    assert contents("run") == before


def test_data_is_known_by_its_content_and_values_by_their_meaning(scull, unbroken):
    scull(f"{TRAIN} --steps 10 --stop-after 2 --out run")
    data = blobs(60)
    np.savez_compressed("moved.npz", **data)
    data["input"][59, 1, 2] += 1
    np.savez("data.npz", **data)
    scull.refuses("train --resume --out run", "--data")
    scull("train --resume --out run --data moved.npz --lr 1e-3 --model mlp:dropout=.20,hidden=8")
    assert contents("run") == unbroken


@pytest.mark.parametrize("damage", ["header", "weights", "cut", "gone"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(scull, unbroken, damage):
    scull(f"{TRAIN} --steps 10 --save-every 3 --stop-after 7 --out run")
    raw = bytearray(CHECKPOINT.read_bytes())
    raw[20 if damage == "header" else -100] ^= 1
    CHECKPOINT.write_bytes(raw[:50] if damage == "cut" else raw)
    if damage == "gone":
        CHECKPOINT.unlink()
    messages = scull("train --resume --out run").stderr
    assert "warning" in messages and "at step 6 of" in messages
    assert contents("run") == unbroken


def test_damage_to_any_byte_is_found(scull):
    train = "train --model mlp:hidden=0 --data data.npz --steps 3 --save-every 1 --resume --out"
    scull(f"{train} unbroken")
    scull(f"{train} stopped --stop-after 2")
    raw = Path("stopped/checkpoint.safetensors").read_bytes()
    version = raw.index(b'"version":"1"') + len('"version":"')  # a newer one is refused instead
    places = range(len(raw)) if LONG else [0, 7, raw.index(b"F32") + 2, len(raw) - 1]
    for at in set(places) - {version}:
        shutil.copytree("stopped", "run", dirs_exist_ok=True)
        CHECKPOINT.write_bytes(raw[:at] + bytes([raw[at] ^ 1 << at % 7]) + raw[at + 1 :])
        assert "damaged" in scull(f"{train} run").stderr, at
        assert contents("run") == contents("unbroken"), at
    print(f"\n{len(places) - 1} faults")


def test_metrics_that_lost_their_end_go_on_with_a_whole_line(scull):
    scull(f"{TRAIN} --steps 4 --stop-after 2 --out run")
    os.truncate("run/metrics.jsonl", Path("run/metrics.jsonl").stat().st_size - 5)
    assert "lost some" in scull("train --resume --out run").stderr
    assert [line["step"] for line in metrics("run")] == [1, 3, 4]


def test_no_sound_checkpoint_is_an_error(scull):
    scull(f"{TRAIN} --steps 10 --stop-after 2 --out run")
    scull(f"{TRAIN} --steps 10 --stop-after 2 --seed 1 --out other")
    Path("other/checkpoint.safetensors").replace(CHECKPOINT)
    scull.refuses("train --resume --out run", "checkpoint.safetensors", "another run", "--init")


def test_weights_with_no_checkpoint_are_not_trained_over(scull):
    scull(f"{TRAIN} --steps 10 --out run")
    before = model_bytes("run"), metrics("run")
    CHECKPOINT.unlink()
    scull.refuses("train --resume --out run --stop-after 1", "missing", "--init run")
    assert (model_bytes("run"), metrics("run")) == before


@pytest.mark.parametrize("more", ["", "--precision f16 --freeze fc1.*", "--device cpu,cpu"])
@pytest.mark.parametrize("has_spare", [True, False])
def test_a_run_outlives_its_best_checkpoint(scull, has_spare, more):
    """The test labels are wrong, so the first evaluation is the best."""
    wrong = blobs(30)
    np.savez("test.npz", input=wrong["input"], target=(wrong["target"] + 1) % 3)
    train = f"{TRAIN} --lr 0.1 --steps 16 --keep-best --threads 2 {more} --resume --out"
    assert scull.json(f"{train} unbroken")["best_step"] == 4
    scull(f"{train} run --stop-after 9")
    os.truncate("run/checkpoint.best.safetensors", 99)
    if not has_spare:
        Path("run/model.safetensors").unlink()
    done = scull(f"{train} run --json")
    result = json.loads(done.stdout)
    assert "checkpoint.best.safetensors is missing or damaged" in done.stderr
    assert result["best_step"] == (4 if has_spare else 12)
    assert (contents("run") == contents("unbroken")) == has_spare
    assert metrics("run") == metrics("unbroken")
    found = scull.json("eval run --data test.npz")["test_loss"]
    assert found == pytest.approx(result["test_loss"], rel=1e-3)
    assert "warning" not in scull(f"{train} run").stderr


def test_the_test_data_may_change_unless_it_chooses_the_weights(scull):
    scull(f"{TRAIN} --steps 8 --stop-after 5 --out plain")
    scull(f"{TRAIN} --steps 8 --stop-after 5 --keep-best --out run")
    Path("test.npz").rename("moved.npz")
    np.savez("test.npz", **blobs(30, seed=2))
    scull("train --resume --out plain --eval-every 1")
    scull.refuses("train --resume --out run", "--test", "--keep-best")
    scull.refuses("train --resume --out run --test moved.npz --eval-every 1", "--eval-every is 1")
    scull("train --resume --out run --test moved.npz")


def test_patience_compares_no_scores_on_other_test_data(scull):
    """The new data has wrong labels, so its losses are worse than all before."""
    scull(f"{TRAIN} --lr 0.1 --steps 99 --stop-after 4 --patience 1 --out run")
    wrong = blobs(30)
    np.savez("wrong.npz", input=wrong["input"], target=(wrong["target"] + 1) % 3)
    results = scull.json("train --resume --out run --test wrong.npz")
    assert (results["best_step"], results["step"]) == (8, 12)


def test_a_test_split_that_chooses_the_weights_may_not_change_either(scull):
    for split in "train", "t10k":
        save_idx("idx", split, blobs(30))
    scull(f"{TINY} --data idx --steps 4 --stop-after 3 --keep-best --out run")
    scull.refuses("train --resume --out run --test test.npz", "test.npz", "--keep-best")
    scull("train --resume --out run")


def test_a_new_run_is_version_2_and_an_old_one_stays_version_1(scull):
    def version(run):
        return json.loads(Path(run, "run.json").read_text())["version"]

    shutil.copytree(Path(__file__).with_name("version1") / "arrays", "old")
    data = "--data old/packed.npz --test old/test.npz"
    scull(f"train --resume --out old/run {data}")
    scull(f"train --init old/run {data} --steps 1 --out run")
    assert (version("old/run"), version("run")) == (1, 2)


def test_a_newer_version_is_refused(scull):
    scull(f"{TRAIN} --steps 10 --save-every 1 --stop-after 2 --out run")
    CHECKPOINT.write_bytes(CHECKPOINT.read_bytes().replace(b'"version":"1"', b'"version":"7"'))
    scull.refuses("train --resume --out run", "checkpoint.safetensors", "version 7")
    record = json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(record | {"version": 7}))
    scull.refuses("eval run --data test.npz", "run.json", "version 7")
    Path("run/run.json").write_text(json.dumps(record | {"settings": {"warp": "9"}}))
    scull.refuses("train --resume --out run", "run.json", "--warp", "newer")
    Path("run/run.json").write_text(json.dumps(record | {"schema": {"inputs": 3}}))
    scull.refuses("eval run --data test.npz", "run.json", "damaged")


def on_hangup(handler):
    return lambda: signal.signal(signal.SIGHUP, handler)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_stops_and_the_folder_is_not_shared(scull, number):
    with scull.start(
        f"{ENDLESS} --out run --json", preexec_fn=on_hangup(signal.SIG_DFL)
    ) as process:
        try:
            wait_for("run/metrics.jsonl")
            process.send_signal(signal.SIGSTOP)
            scull.refuses(f"{ENDLESS} --resume --out run", "another process")
        finally:
            process.send_signal(number)
            process.send_signal(signal.SIGCONT)
        step = json.loads(process.communicate()[0])["step"]
    assert process.returncode == 1 and metrics("run")[-1]["step"] == step
    resumed = scull(f"{ENDLESS} --stop-after {step + 3} --resume --out run")
    assert f"resumes at step {step} " in resumed.stderr
    scull(f"{ENDLESS} --stop-after {step + 3} --out unbroken")
    assert contents("run") == contents("unbroken")


def test_a_run_under_nohup_goes_on(scull):
    with scull.start(f"{ENDLESS} --out run", preexec_fn=on_hangup(signal.SIG_IGN)) as process:
        try:
            wait_for("run/metrics.jsonl")
            process.send_signal(signal.SIGHUP)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.3)
        finally:
            process.kill()


def test_a_failed_save_loses_nothing(scull, unbroken):
    scull(f"{TRAIN} --steps 10 --stop-after 2 --out run")
    names, saved = sorted(Path("run").iterdir()), CHECKPOINT.read_bytes()
    limit = len(saved) - 1
    assert limit > len(model_bytes("run"))
    scull.refuses(
        "train --resume --stop-after 3 --out run",
        "checkpoint.safetensors: cannot write",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    names.append(Path("run/events.out.tfevents.000002"))
    assert set(Path("run").iterdir()) == set(names) and CHECKPOINT.read_bytes() == saved
    scull("train --resume --out run")
    assert contents("run") == unbroken
