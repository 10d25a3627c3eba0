"""Files and folders that another process moves, deletes or changes while a run is training."""

import contextlib
import os
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from image_files import photos
from kinds_of_run import LONG, files_of, with_faulty_system
from launchers import wait_for_step
from onnx_files import model, node, tensor, value
from run_files import TINY, TINY_GPT, blobs, contents, metrics, save_idx, save_safetensors

ENDLESS = "--schedule constant --steps 100000000 --threads 1"
LARGEST_IN_MEMORY = 256 << 20


class Outcome:
    status = out = message = None


@contextlib.contextmanager
def paused(scull, words, interrupts=False):
    """Trains into "run", and stands still within the block."""
    outcome = Outcome()
    with scull.start(f"{words} {ENDLESS} --out run") as process:
        try:
            wait_for_step("run", 2)
            process.send_signal(signal.SIGSTOP)
            os.waitpid(process.pid, os.WUNTRACED)
            yield outcome
            if interrupts:
                process.send_signal(signal.SIGINT)
            process.send_signal(signal.SIGCONT)
            outcome.out, errors = process.communicate(timeout=20)
        finally:
            process.kill()
    assert "Sanitizer" not in errors and "runtime error" not in errors, errors
    outcome.status, outcome.message = process.returncode, errors.splitlines()[-1]


def assert_saved(scull, words, outcome, name):
    """With the files put back, the run goes on from its last step, as an unbroken one does."""
    step = metrics("run")[-1]["step"]
    assert outcome.status == 1 and name in outcome.message
    assert f"saved at step {step}," in outcome.message
    stop = f"{ENDLESS} --stop-after {step + 1}"
    assert f"resumes at step {step} " in scull(f"{words} {stop} --resume --out run").stderr
    scull(f"{words} {stop} --out unbroken")
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize("more", ["", "--test test.npz --keep-best --freeze fc1.*"])
def test_a_run_goes_with_its_folder(scull, more):
    train = f"{TINY} --data data.npz --save-every 500 {more}"
    with paused(scull, train, interrupts=True) as first:
        Path("run").rename("moved")
        scull(f"{train} --steps 5 --seed 1 --out run")
        second = files_of("run")
    assert files_of("run") == second and "was moved" in first.out
    step = metrics("moved")[-1]["step"]
    assert f"resumes at step {step} " in scull("train --resume --out moved --stop-after 1").stderr


def test_a_run_whose_folder_is_deleted_leaves_the_next_alone(scull):
    with paused(scull, f"{TINY} --data data.npz", interrupts=True) as first:
        shutil.rmtree("run")
        scull(f"{TINY} --data data.npz --steps 5 --out run")
        second = files_of("run")
    assert files_of("run") == second
    assert first.status == 1 and "its folder was deleted" in first.message


def test_without_locks_the_earlier_process_gives_way(scull):
    train = f"{TINY} --data data.npz"
    no_locks = {"FAULT": "flock"} | with_faulty_system(scull)
    with paused(scull, train, interrupts=True) as first:
        scull(f"{train} --steps 5 --seed 1 --out run", env=os.environ | no_locks)
        second = contents("run")[:2]
    assert contents("run")[:2] == second and "another process has begun" in first.message


def arrays():
    Path("arrays").mkdir()
    for name, array in blobs(60).items():
        np.save(f"arrays/{name}.npy", array)
    return f"{TINY} --data arrays", "arrays/input.npy"


def text():
    Path("book.txt").write_text("It is a tale, told by an idiot. " * 30)
    return f"train {TINY_GPT} --batch 2 --data book.txt", "book.txt"


def idx():
    save_idx("idx", "train", blobs(60))
    return f"{TINY} --data idx", "idx/train-labels-idx1-ubyte"


def evaluation_data():
    save_safetensors("test.safetensors", blobs(30))
    return f"{TINY} --data data.npz --test test.safetensors", "test.safetensors"


def overwrite(name):
    with open(name, "r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\1")


@pytest.mark.parametrize("change", [lambda name: os.truncate(name, 0), overwrite])
@pytest.mark.parametrize("kind", [arrays, text, idx, evaluation_data])
def test_data_that_changes_stops_the_run_after_a_save(scull, kind, change):
    train, name = kind()
    original = Path(name).read_bytes()
    with paused(scull, train) as outcome:
        change(name)
    Path(name).write_bytes(original)
    assert_saved(scull, train, outcome, name)


@pytest.mark.parametrize("is_fortran", [False, True] if LONG else [False])
def test_data_too_large_to_copy_may_be_cut_short_too(scull, is_fortran):
    """Its rows are read in place, and must be those that a copy of the labelled ones gives."""
    width, small = 1024, blobs(60)
    rows = LARGEST_IN_MEMORY // (8 * width) + 1
    for folder, count in ("large", rows), ("small", 60):
        Path(folder).mkdir()
        np.save(f"{folder}/target.npy", np.resize(small["target"], count))
        array = np.lib.format.open_memmap(
            f"{folder}/input.npy", "w+", "f8", (count, width), fortran_order=is_fortran
        )
        array[:60, :6] = small["input"].reshape(60, 6)
        del array
    train = "train --model mlp:hidden=0 --batch 20 --no-shuffle --data"
    with paused(scull, f"{train} large") as outcome:
        os.truncate("large/input.npy", 1000)
    assert outcome.status == 1 and "input.npy: it was cut short" in outcome.message
    assert f"saved at step {metrics('run')[-1]['step']}," in outcome.message
    scull(f"{train} small {ENDLESS} --stop-after 2 --out copied")
    assert metrics("run")[:2] == metrics("copied")


def test_data_that_is_only_deleted_or_replaced_is_still_whole(scull):
    train, name = arrays()
    with paused(scull, f"{train} --stop-after 3000") as outcome:
        np.save("new.npy", np.zeros(3))
        os.replace("new.npy", name)
        Path("arrays/target.npy").unlink()
    assert outcome.status == 0


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu", "lazy"])
def test_a_deleted_image_stops_the_run_after_a_save(scull, device):
    photos("photos", each=2)
    if device == "lazy":  # which has a step under way while the next batch is read
        device = Path(scull.path).with_name("tests") / "scull-device-lazy.so"
    train = "train --model mlp:hidden=0 --data photos --image-size 8 --batch 6 --no-shuffle"
    train += f" --device {device}"
    with paused(scull, train) as outcome:
        Path("photos/red/1.png").rename("1.png")  # the second replica's
    Path("1.png").rename("photos/red/1.png")
    assert_saved(scull, train, outcome, "red/1.png")


def write_wide_net(width):
    first, second = np.full((width, 6), 0.01, "f4"), np.full((3, width), 1 / width, "f4")
    nodes = [node("a = Flatten x"), node("b = Gemm a w1", transB=1)]
    nodes.append(node("y = Gemm b w2", transB=1))
    tensors = [tensor("w1", first), tensor("w2", second)]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 2, 3])], tensors))
    return "train --model net.onnx --data data.npz --batch 4"


def test_a_small_model_is_not_needed_once_it_is_read(scull):
    with paused(scull, f"{write_wide_net(8)} --stop-after 3000") as outcome:
        os.truncate("net.onnx", 0)
    assert outcome.status == 0


def test_a_mapped_model_that_changes_stops_the_run_after_a_save(scull):
    train = write_wide_net(120_000)
    with paused(scull, train) as outcome:
        os.truncate("net.onnx", 0)
    write_wide_net(120_000)
    assert_saved(scull, train, outcome, "net.onnx: it was cut short")


def test_a_mapped_file_that_is_cut_short_as_it_is_read_is_named(scull):
    Path("large").mkdir()
    np.save("large/target.npy", np.arange(1 << 16) % 2)
    np.lib.format.open_memmap("large/input.npy", "w+", "f4", (1 << 16, 1 << 16))  # of holes
    with scull.start(f"{TINY} --data large --out run") as process:
        try:
            deadline = time.monotonic() + 20
            while "input.npy" not in Path(f"/proc/{process.pid}/maps").read_text():
                assert time.monotonic() < deadline
            os.truncate("large/input.npy", 0)
            errors = process.communicate(timeout=20)[1]
        finally:
            process.kill()
    assert process.returncode == 1 and "large/input.npy: it was cut short" in errors
