"""Replicas through threads, or through each MPI that SCULL_TEST_MPI names."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import write_net
from launchers import MPIS, Launcher, ranks_of, wait_for_step
from run_files import TINY, auc, blobs, metrics, mlp_output, model_bytes, weights

IS_LONG = "SCULL_TEST_LONG" in os.environ
MODELS = {
    "mlp": "--model mlp --data data.npz --batch 19",
    "gpt-mini": "--model gpt-mini --data text.txt --batch 7"
    + ("" if IS_LONG else " --model gpt-mini:layers=1,width=32,heads=2 --context 16"),
    "ctr": "--model ctr:dropout=0.2 --data table.csv --target y --batch 19",
}
WRONG_OPTIONS = [("--momentum 7", "--momentum is '7'"), ("--nothing", "'--nothing' is no option")]
ENDLESS = TINY + " --data data.npz --steps 100000000 --save-every 50 --out run"


@pytest.fixture(params=MPIS or ["threads"])
def launch(request, scull):
    rng = np.random.default_rng(0)
    Path("text.txt").write_text(" ".join(map(str, rng.integers(0, 99, 2000))))
    rows = [(f"a{i % 11}", f"b{i % 4}", i % 7, "yes" if i % 11 < 5 else "no") for i in range(61)]
    Path("table.csv").write_text("a,b,c,y\n" + "".join(f"{a},{b},{c},{y}\n" for a, b, c, y in rows))
    return Launcher(request.param, scull.path)


@pytest.fixture(params=MPIS)
def mpirun(request, scull):
    return Launcher(request.param, scull.path)


def assert_close(run, other, tolerance):
    for name, wanted in weights(other).items():
        np.testing.assert_allclose(weights(run)[name], wanted, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("model", MODELS)
def test_any_number_of_replicas_learns_what_one_does(scull, launch, model):
    """A run fails by itself if its replicas end with other bits than one another."""
    # AdamW blows the rounding of a gradient that should be 0 up to the rate, so f32 takes SGD.
    exact = [("--precision f64", 1e-9)] if launch.name == "threads" and not IS_LONG else []
    for options, tolerance in [("--optimizer sgd --lr 0.05", 2e-6), *exact]:
        train = f"train {MODELS[model]} {options} --steps 6 --out"
        one = f"{tolerance}-1"
        scull(f"{train} {one} --threads 1")
        for count in 2, 3, 5:
            run = f"{tolerance}-{count}"
            launch(count, f"{train} {run}")
            assert_close(run, one, tolerance)
            for key in "loss", "grad_norm":
                got, wanted = ([line[key] for line in metrics(r)] for r in (run, one))
                np.testing.assert_allclose(got, wanted, rtol=50 * tolerance)
            if count == 3 or IS_LONG:
                Launcher("threads", scull.path)(count, f"{train} again{run}")
                assert model_bytes(f"again{run}") == model_bytes(run)


def test_micro_batches_and_a_resume_on_other_counts_change_nothing(scull, launch):
    train = f"train {MODELS['ctr']} --precision f64 --steps 9 --resume --out"
    scull(f"{train} one")
    launch(2, f"{train} run --micro-batch 4 --stop-after 3")
    scull(f"{train} run --stop-after 5")
    done = launch(5, f"{train} run --json")
    assert json.loads(done.stdout)["finished"]
    assert done.stderr.count("resumes at step 5") == 1
    assert [line["step"] for line in metrics("run")] == list(range(1, 10))
    assert_close("run", "one", 1e-9)


def test_evaluation_counts_each_item_once(launch):
    test = blobs(23, seed=2)
    test["target"] = (test["target"] + (np.arange(23) % 4 == 0)) % 2
    np.savez("two.npz", **test)
    train = "train --model mlp:hidden=8 --batch 7 --data two.npz --test two.npz --steps 3"
    scores = json.loads(launch(3, f"{train} --out run --json").stdout)
    logits = mlp_output("run", test["input"])
    margin = logits[:, 1] - logits[:, 0]
    wanted = {
        "test_loss": np.logaddexp(0, np.where(test["target"], -margin, margin)).mean(),
        "test_accuracy": ((margin > 0) == test["target"]).mean(),
        "test_auc": auc(margin, test["target"] == 1),
    }
    for got in scores, json.loads(launch(5, "eval run --data two.npz --json").stdout):
        assert {key: got[key] for key in wanted} == pytest.approx(wanted, rel=1e-5)
    assert launch(2, "predict run --data two.npz --out said.csv").stdout.count("said.csv") == 1


def test_a_trace_shows_the_exchange_beside_the_backward_pass(launch):
    bench = "bench mlp:hidden=256x256x256 --seconds 0 --batch 8 --trace trace.json --json"
    assert json.loads(launch(2, bench).stdout)["replicas"] == 2
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    flights = [
        e for e in events if e["cat"] == "exchange" and e["args"]["kernel"] == "f32[256,256]"
    ]
    assert len(flights) == 2 * 5
    products = [e["ts"] for e in events if e["name"] == "matmul"]
    waits = [e for e in events if e["tid"] == 1 and "await" in e["name"]]
    # Only the order is ours. How soon an exchange ends depends on which replica is ahead.
    for flight in flights:
        first_wait = min(e["ts"] for e in waits if e["ts"] > flight["ts"])
        assert flight["tid"] != 1
        assert any(flight["ts"] < ts < first_wait for ts in products)
        assert 0 < flight["dur"] <= max(e["ts"] + e["dur"] for e in waits) - flight["ts"]


@pytest.mark.parametrize(("option", "message"), WRONG_OPTIONS)
def test_an_error_that_all_share_is_told_once(launch, option, message):
    done = launch(3, f"{TINY} --data data.npz --out run {option}", status=2)
    assert done.stderr.count("scull: ") == done.stderr.count(message) == 1
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("option", "message"), [*WRONG_OPTIONS, ("--device cpu,cpu", "'cpu,cpu' is several devices")]
)
def test_a_wrong_option_of_one_rank_ends_all(mpirun, option, message):
    train = TINY + " --data data.npz --out run"
    done = mpirun(1, f"{train} : -n 1 {mpirun.scull} {train} {option}", status=2)
    assert done.stderr.count("scull: ") == done.stderr.count(f"replica 1: {message}") == 1


def test_an_interrupt_saves(launch):
    with launch.running(2, ENDLESS.replace("--save-every 50", "")) as job:
        wait_for_step("run", 1)
        # Sent to mpirun, it would be followed by a kill a second later.
        os.kill(job.pid if launch.name == "threads" else ranks_of(job)[1], signal.SIGINT)
        out, err = job.communicate(timeout=60)
    assert job.returncode == 1, err
    assert f"saved at step {len(metrics('run'))} of" in out


def test_replicas_need_one_kind_of_device(scull):
    train = TINY + " --data data.npz --out run --device"
    scull.refuses(f"{train} cpu,ref", "replica 1 differs", "kind of device is ref against cpu")
    scull.refuses(f"{train} cpu,nothing", "replica 1 failed: there is no device 'nothing'")
    scull.refuses("inspect mlp --device cpu,nothing", "replica 1 failed: there is no device")
    scull.refuses(f"{train} cpu,cpu --timeout 0", "--timeout", status=2)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("--lr 0.5", "--lr is 0.5 against 0.05"),
        ("--data test.npz", "the data is 30 samples"),
        ("--data missing.npz", ") failed: missing.npz"),
    ],
)
def test_a_rank_that_differs_is_named(mpirun, second, message):
    train = TINY + " --data data.npz --out run"
    done = mpirun(1, f"{train} : -n 1 {mpirun.scull} {train} {second}", status=1)
    (line,) = (line for line in done.stderr.splitlines() if message in line)
    assert "replica 1 (on " in line
    assert not Path("run").exists()


def test_a_rank_with_other_weights_or_no_checkpoint_is_named(scull, mpirun):
    """The weights are compared in the same way at the end of a run."""
    train = TINY + " --data data.npz --steps 4 --resume"
    scull(f"{train} --out a --stop-after 1")
    scull(f"{train} --out b --stop-after 2")
    for first, second, message in [
        ("--out run --init a", "--out run --init b", "'fc1.weight' differs between replica 1"),
        ("--out a", "--out elsewhere", "the step to go on from is 0 against 1"),
    ]:
        done = mpirun(1, f"{train} {first} : -n 1 {mpirun.scull} {train} {second}", status=1)
        assert done.stderr.count(message) == 1


def test_onnx_files_are_compared_by_their_content(mpirun):
    for folder in "a", "b", "c":
        Path(folder).mkdir()
        write_net(f"{folder}/net.onnx")
    Path("c/net.onnx").write_bytes(Path("c/net.onnx").read_bytes().replace(b"Relu", b"Tanh"))
    train = "train --data data.npz --steps 2 --resume --out run --model"

    def beside(first, second, status):
        second = f"{mpirun.scull} {train} {second}"
        return mpirun(1, f"{train} {first} : -n 1 {second}", status).stderr

    assert "--model is a file with the checksum" in beside("a/net.onnx", "c/net.onnx", 1)
    beside("a/net.onnx", "b/net.onnx", 0)


def demanding_program(mpirun, case):
    """See tests/mpi/host.c."""
    program = Path(mpirun.scull).parent / "tests" / f"host_{mpirun.name}"
    command = [*mpirun.command(2), program, case]
    return subprocess.run(command, env=mpirun.environment, capture_output=True, timeout=60)


@pytest.mark.parametrize("case", ["reopen", "threads", "funneled", "fork", "failure"])
def test_a_demanding_program(mpirun, case):
    done = demanding_program(mpirun, case)
    assert (done.returncode, done.stdout.count(b"done")) == (0, 2), done.stderr


def test_a_rank_does_not_wait_for_ever_for_one_that_has_ended(mpirun):
    done = demanding_program(mpirun, "alone")
    assert done.returncode and b"has not opened its context in time" in done.stderr


def test_a_bad_file_on_one_rank_costs_no_steps(mpirun):
    for folder in "a", "b":
        Path(folder).mkdir()
        for name, array in blobs(60).items():
            np.save(f"{folder}/{name}.npy", array)
    train = f"{TINY} --steps 100000000 --out run --data"
    with mpirun.running(2, f"{train} a : -n 1 {mpirun.scull} {train} b") as job:
        wait_for_step("run", 2)
        os.truncate("b/input.npy", 0)
        err = job.communicate(timeout=60)[1]
    assert job.returncode == 1 and "b/input.npy: it was cut short" in err
    assert f"saved at step {len(metrics('run'))}," in err


def test_a_stalled_rank_ends_the_job_in_time(scull, mpirun):
    with mpirun.running(3, ENDLESS + " --timeout 2") as job:
        wait_for_step("run", 120)
        os.kill(ranks_of(job)[2], signal.SIGSTOP)
        stopped = time.monotonic()
        err = job.communicate(timeout=60)[1]
    assert job.returncode != 0
    assert time.monotonic() - stopped > 2
    assert "replica 2 (on " in err
    assert "gave no answer for 2 s" in err
    assert "warning" not in scull("train --out run --resume --stop-after 1").stderr


def test_ranks_on_cards_learn_what_one_card_does(scull, mpirun):
    devices = scull.json("devices")["devices"]
    cards = sum(d["available"] and d["name"].startswith("cuda") for d in devices)
    if not cards:
        pytest.skip("there is no card")
    train = f"train {MODELS['mlp']} --steps 6 --device cuda --out"
    scull(f"{train} one")
    assert ("not NCCL" in mpirun(max(cards, 2), f"{train} run").stderr) == (cards == 1)
    assert_close("run", "one", 1e-4)


def test_a_program_hands_over_its_own_communicator(mpirun):
    example = Path(mpirun.scull).parent / "tests" / f"example_{mpirun.name}"
    command = [*mpirun.command(3), example]
    done = subprocess.run(command, env=mpirun.environment, capture_output=True, check=True)
    assert done.stdout == b"2 replicas; ids sum to 3; w = 3.00\n"
