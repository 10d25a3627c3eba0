"""No output replaces an input, a run's own file, or a file of the user's that nobody named."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from image_files import network, photos
from kinds_of_run import adapters, table, write_net
from run_files import TINY, blobs, model_bytes, save_safetensors, weights

TRAIN = f"{TINY} --data data.npz --steps 2"
IMPORTED = "train --model net.onnx --data data.npz --test test.npz --init other --steps 2"
RUNS_FILES = [
    "run.json",
    "metrics.jsonl",
    "model.safetensors",
    "checkpoint.safetensors",
    "checkpoint.best.safetensors",
    "events.out.tfevents.000001",
    "onnx/model.onnx",
    "onnx/net.data",
]


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def is_harmless(scull, words, *parts, status=2):
    before = everything()
    scull.refuses(words, *parts, status=status)
    assert everything() == before


@pytest.mark.parametrize("name", ["data.npz", "test.npz", "other", "net.onnx", "net.data"])
def test_a_trace_replaces_no_input(scull, name):
    write_net()
    os.symlink(".", "here")
    os.link(name, "twin")
    for spelling in name, f"here/{name}", Path(name).resolve(), "twin":
        is_harmless(scull, f"{IMPORTED} --out run --trace {spelling}", "--trace would replace")
    if name not in ("test.npz", "other"):
        is_harmless(scull, f"bench net.onnx --data data.npz --seconds 0 --trace {name}", name)


def test_a_trace_replaces_nothing_that_is_read_unnamed(scull):
    photos("photos", each=2)
    Path("photos/labels.csv").write_text("mine")
    Path("net.onnx").write_bytes(network())
    Path("config.json").write_text('{"mean": [0.5, 0.4, 0.3]}')
    Path("photos/red/1.png").rename("elsewhere.png")
    Path("photos/red/1.png").symlink_to("../../elsewhere.png")
    train = "train --model net.onnx --data photos --new-head --steps 1 --out run --trace"
    for name in "photos/blue/1.png", "photos/labels.csv", "config.json":
        is_harmless(scull, f"{train} {name}", "--trace would replace")
    is_harmless(scull, f"{train} elsewhere.png --skip-unreadable", "--trace would replace")
    scull(f"{train} trace.json")
    is_harmless(scull, "predict run --data photos/red --out photos/labels.csv", "the run's data")


def test_a_trace_replaces_no_tokenizer(scull):
    train = f"{adapters().train} --steps 1 --out run --trace"
    is_harmless(scull, f"{train} tokenizer.json", "tokenizer")
    scull(f"{train} trace.json")
    is_harmless(scull, "train --resume --out run --steps 2 --trace tokenizer.json", "the run's")
    is_harmless(scull, "train --resume --out run --steps 2 --trace run/tokenizer.json", "own copy")


@pytest.mark.parametrize("name", RUNS_FILES)
def test_no_output_replaces_a_file_of_any_run(scull, name):
    write_net()
    if "/" not in name:
        is_harmless(scull, f"{IMPORTED} --out run --trace run/{name}", "a run's own")
    scull(f"{IMPORTED} --out run")
    os.symlink("run", "alias")
    is_harmless(scull, f"train --resume --out run --steps 3 --trace alias/{name}", "a run's own")
    is_harmless(scull, f"{TRAIN} --out second --trace run/{name}", "a run's own")
    if name.endswith(".onnx"):
        scull(f"{TRAIN} --out second")
        is_harmless(scull, f"export second --out run/{name}", "a run's own copy")


def test_predictions_and_exports_spare_what_the_run_began_with(scull):
    write_net()
    np.savez("new.npz", **blobs(5))
    scull(f"{IMPORTED} --out run")
    is_harmless(scull, "predict run --data new.npz --out new.npz", "the data")
    is_harmless(scull, "predict run --data new.npz --out data.npz", "the run's data")
    is_harmless(scull, "predict run --data new.npz --out test.npz", "the run's test data")
    is_harmless(scull, "export run --out net.onnx", "the run's model")
    is_harmless(scull, f"{TRAIN} --init run --out next --trace net.data", "the run's model")
    scull(f"{table().train} --steps 1 --out sales")
    shutil.copy("table.csv", "more.csv")
    is_harmless(scull, "predict sales --data more.csv --out table.csv", "the run's data")


def test_outputs_may_replace_earlier_ones_even_in_the_runs_folder(scull):
    write_net()
    for steps in 2, 4:
        scull(f"{IMPORTED} --steps {steps} --keep-best --resume --out run --trace run/trace.json")
        scull("predict run --data test.npz --out run/said.npz")
        scull("export run --out run/onnx/tuned.onnx")
    Path("data.npz").unlink()  # so that a report times nothing
    for _ in range(2):
        scull("report run")
    assert len(np.load("run/said.npz")["prediction"]) == 30


@pytest.mark.parametrize(
    "name", ["run.json", "metrics.jsonl", "frozen.safetensors", "model.safetensors"]
)
@pytest.mark.parametrize("more", ["", "--resume"])
def test_a_run_replaces_nothing_of_the_users_in_its_folder(scull, name, more):
    Path("proj").mkdir()
    Path("proj", name).write_text('{"mine": true}\n')
    words = f"{TRAIN} --freeze fc1.* --out proj {more}"
    is_harmless(scull, words, f"proj/{name}", "no run of Scull's", status=1)


def test_a_failed_runs_copy_may_be_replaced_unless_it_is_the_original(scull):
    Path("proj/onnx").mkdir(parents=True)
    write_net("proj/onnx/model.onnx")
    write_net(seed=1)
    Path("proj/onnx/net.data").write_bytes(Path("net.data").read_bytes())
    train = "train --data data.npz --steps 8 --model"
    for folder in "proj", "run":
        scull(f"{train} proj/onnx/model.onnx --lr 1e30 --out {folder}", status=1)
    is_harmless(scull, f"{train} net.onnx --out proj", "proj/onnx/model.onnx", status=1)
    scull(f"{train} net.onnx --out run")


def test_a_run_shares_a_folder_with_other_files(scull):
    names = ["notes.txt", "run.json.partial", "report.html", "events.out.tfevents.000001"]
    Path("proj").mkdir()
    for name in names:
        Path("proj", name).write_text("mine")
    scull(f"{TRAIN} --out proj")
    is_harmless(scull, "report proj --seconds 0", "report.html", "--out", status=1)
    assert all(Path("proj", name).read_text() == "mine" for name in names)


@pytest.mark.parametrize("more", ["", "--steps 4", "--steps 4 --keep-best --freeze fc1.*"])
def test_a_resume_keeps_weights_that_the_user_changed(scull, more):
    train = f"{TRAIN} --test test.npz {more} --resume --out"
    scull(f"{train} unbroken")
    scull(f"{train} run --stop-after 2")
    save_safetensors("run/model.safetensors", {n: w + 1 for n, w in weights("run").items()})
    changed = model_bytes("run")
    assert "model.changed.1.safetensors" in scull(f"{train} run").stderr
    assert Path("run/model.changed.1.safetensors").read_bytes() == changed
    assert model_bytes("run") == model_bytes("unbroken")


def test_a_resume_keeps_weights_that_a_program_saved_there(scull):
    scull(f"{TRAIN} --out run")
    scull(f"{TRAIN} --seed 1 --out other")
    shutil.copy("other/model.safetensors", "run")
    scull("train --resume --out run")
    assert Path("run/model.changed.1.safetensors").read_bytes() == model_bytes("other")


@pytest.mark.parametrize("name", ["said.csv", "said.npz"])
def test_a_private_file_stays_private(scull, name):
    scull(f"{TRAIN} --out run")
    Path(name).touch(0o600)
    scull(f"predict run --data test.npz --out {name}")
    assert Path(name).stat().st_size and Path(name).stat().st_mode & 0o777 == 0o600


def test_predictions_in_an_npz_do_not_replace_a_pipe(scull):
    scull(f"{TRAIN} --out run")
    os.mkfifo("pipe.npz")
    scull.refuses("predict run --data test.npz --out pipe.npz", "pipe.npz", "a pipe")
    assert Path("pipe.npz").is_fifo()
