"""Whatever the system does to a run, --resume finishes it with the bytes of an unbroken one.
SCULL_TEST_LONG makes every call fail in turn; without it, a seeded few do."""

import os
import random
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from kinds_of_run import KINDS, LONG, files_of, with_faulty_system
from run_files import TINY, load_safetensors

LENGTH = "--steps 6 --save-every 2 --threads 1"
SOME_KINDS = list(KINDS) if LONG else ["imported"]


def with_fault(scull, words, fault="", at=0, has_clock=True):
    """The process, and its calls: each is the time, the call's name, and what it was on."""
    variables = {"FAULT": fault, "FAULT_AT": str(at), "FAULT_LOG": "calls.log"}
    variables |= {"FAULT_CLOCK": "1"} if has_clock else {}
    variables |= with_faulty_system(scull)
    if fault == "malloc":  # libzip 1.7 loses a block of its own when it cannot open a member
        Path("exempt").write_text("leak:zip_fopen_index_encrypted\n")
        variables["LSAN_OPTIONS"] = "suppressions=exempt:print_suppressions=0"
        variables["ASAN_OPTIONS"] += ":fast_unwind_on_malloc=0"
    done = subprocess.run(
        [scull.path, *words.split()],
        env=os.environ | variables,
        capture_output=True,
        errors="replace",
        timeout=120,
    )
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return done, [line.split() for line in Path("calls.log").read_text().splitlines()]


def some_of(calls, few, seed):
    """Of the calls' numbers, which the log's last line counts."""
    numbers = range(1, int(calls[-1][2]) + 1)
    return numbers if LONG else random.Random(seed).sample(numbers, few)


def start_from(folder):
    shutil.rmtree("run", ignore_errors=True)
    if folder:
        shutil.copytree(folder, "run")


def step_reached(stderr):
    found = re.search(r"(resumes|is finished,) at step (\d+)", stderr)
    return int(found[2]) if found else 0


@pytest.mark.parametrize("fault", ["ENOSPC", "EIO", "kill"])
@pytest.mark.parametrize("start", ["", "stopped", "damaged"])
@pytest.mark.parametrize("kind", SOME_KINDS)
def test_each_call_on_files_may_fail(scull, kind, start, fault):
    train = f"{KINDS[kind]().train} {LENGTH} --resume --out"
    scull(f"{train} unbroken")
    if start:
        scull(f"{train} {start} --stop-after 3")
    if start == "damaged":
        Path("damaged/checkpoint.safetensors").write_bytes(b"")
    start_from(start)
    done, calls = with_fault(scull, f"{train} run")
    first_step, numbers = step_reached(done.stderr), some_of(calls, 2, start + fault)
    assert (first_step > 0) == bool(start)
    for number in numbers:
        start_from(start)
        done, calls = with_fault(scull, f"{train} run", fault, number)
        call = calls[number - 1]
        if fault == "kill":
            assert done.returncode == -signal.SIGKILL
        elif call[1] not in ("link", "remove"):  # a rename does for the one; the other may wait
            cause = "No space left" if fault == "ENOSPC" else "Input/output error"
            message = done.stderr.splitlines()[-1]
            assert done.returncode == 1 and cause in message and "run" in message, call
            assert not list(Path("run").rglob("*.partial"))
        for path in Path("run").glob("*.safetensors"):
            assert (start == "damaged" and not path.stat().st_size) or load_safetensors(path)

        renamed = [c[-1] for c in calls[: number - 1] if c[1] == "rename"]
        gained = max(renamed.count("run/checkpoint.safetensors") - (start == "damaged"), 0)
        resumed = scull(f"{train} run").stderr
        assert step_reached(resumed) >= first_step + gained, call
        assert start == "damaged" or fault != "kill" or "warning" not in resumed, call
        assert files_of("run") == files_of("unbroken"), call
    print(f"\n{len(numbers)} faults")


@pytest.mark.parametrize("kind", SOME_KINDS)
def test_a_power_cut_finds_all_that_a_checkpoint_speaks_for(scull, kind):
    """Follows the calls, and keeps what a disk may still lack: files' bytes, and folders' names."""
    _, calls = with_fault(scull, f"{KINDS[kind]().train} {LENGTH} --out new/run")
    unsynced, checkpoints = set(), 0
    for _, call, *names in calls[:-1]:
        paths = [Path(name).resolve() for name in names]
        if call == "write":
            unsynced.add(paths[0])
        elif call == "sync":
            unsynced.discard(paths[0])
        elif call == "mkdir" or paths[0].name.startswith(("metrics.jsonl", "events.out.")):
            unsynced.add(paths[0].parent)
        elif call == "rename":
            assert paths[0] not in unsynced
            if paths[1].name == "checkpoint.safetensors":
                assert not unsynced
                checkpoints += 1
            unsynced.add(paths[1].parent)
        elif call == "create":
            assert names[0].endswith(".partial")
    assert checkpoints >= 3 and not unsynced


@pytest.mark.parametrize("more", ["", "--device cpu,cpu"] if LONG else [""])
@pytest.mark.parametrize("kind", SOME_KINDS)
def test_kills_at_random_moments(scull, kind, more):
    train = f"{KINDS[kind]().train} {more} --steps 24 --save-every 3 --threads 2 --resume --out"
    started = time.monotonic()
    scull(f"{train} unbroken")
    seconds, rng = time.monotonic() - started, random.Random(kind + more)
    kills = 0
    while kills < (40 if LONG else 5):
        with scull.start(f"{train} run") as process:
            time.sleep(rng.random() * seconds)
            process.kill()
            errors = process.communicate()[1]
        assert process.returncode in (0, -signal.SIGKILL) and "warning" not in errors, errors
        kills += process.returncode != 0
        if not process.returncode:
            assert files_of("run") == files_of("unbroken")
            shutil.rmtree("run")
        seconds *= 1.05 if process.returncode else 0.8  # so most are killed, whatever the load
    scull(f"{train} run")
    assert files_of("run") == files_of("unbroken")


def test_a_long_run_saves_by_itself(scull):
    _, calls = with_fault(scull, f"{TINY} --data data.npz --steps 500 --threads 1 --out run")
    times = [int(call[0]) for call in calls if call[-1] == "run/checkpoint.safetensors"]
    gaps = [later - earlier for earlier, later in zip([0, *times], times[:-1], strict=False)]
    assert len(gaps) > 1 and all(300 <= gap < 320 for gap in gaps)


@pytest.mark.parametrize("kind", SOME_KINDS)
def test_threads_that_cannot_start_change_nothing(scull, kind):
    train = f"{KINDS[kind]().train} --steps 3 --threads 3"
    _, calls = with_fault(scull, f"{train} --out unbroken", "thread", has_clock=False)
    assert int(calls[-1][2]) >= 3
    for number in range(1, int(calls[-1][2]) + 1):
        done, _ = with_fault(scull, f"{train} --out {number}", "thread", number, has_clock=False)
        assert done.returncode == 0 and files_of(str(number)) == files_of("unbroken")
    done, _ = with_fault(scull, f"{train} --out run --device cpu,cpu", "thread", 1, has_clock=False)
    assert done.returncode == 1 and "cannot start 2 replicas" in done.stderr


@pytest.mark.parametrize("kind", SOME_KINDS)
def test_other_libraries_may_run_out_of_memory(scull, kind):
    """They use malloc, and not the host's allocator. A sound file must not pass for damaged."""
    train = f"{KINDS[kind]().train} --steps 3 --threads 1 --resume --out"
    scull(f"{train} unbroken")
    scull(f"{train} stopped --stop-after 2")
    start_from("stopped")
    numbers = some_of(with_fault(scull, f"{train} run", "malloc")[1], 8, kind)
    wrong, stopped, unbroken = {}, files_of("stopped"), files_of("unbroken")
    start_from("stopped")
    for number in numbers:
        done, _ = with_fault(scull, f"{train} run", "malloc", number)
        message = done.stderr.strip().rpartition("\n")[2]
        is_told = done.returncode == 1 and "memory" in message.lower()
        if "damaged" in done.stderr or (done.returncode and not is_told):
            wrong[number] = done.returncode, message
        if done.returncode and files_of("run") == stopped:
            continue
        if done.returncode:
            assert "warning" not in scull(f"{train} run").stderr, number
        assert files_of("run") == unbroken, number
        start_from("stopped")
    assert not wrong, "\n".join(map(str, wrong.items()))
    print(f"\n{len(numbers)} faults")
