"""--shard, through threads, or through each MPI that SCULL_TEST_MPI names.

A launcher takes long to start, so without SCULL_TEST_LONG most tests run on threads alone."""

import json
import os
import random
import re
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from encoder_files import judged, related, reviews, save_records, tagged, write_encoder
from hf_files import write_model
from launchers import MPIS, Launcher, ranks_of, wait_for_step
from onnx_files import model, node, tensor, value
from run_files import TINY_GPT, contents, load_safetensors, metrics, model_bytes, read_csv, weights

IS_LONG = "SCULL_TEST_LONG" in os.environ
long_under_mpi = pytest.mark.skipif(bool(MPIS) and not IS_LONG, reason="needs SCULL_TEST_LONG")
CTR = "train --model ctr:hidden=8,dropout=0.2,width=4 --data table.csv --target y --batch 19"
EXACT = f"{CTR} --precision f64"
RECIPES = [
    (f"{EXACT} --optimizer adamw --clip 0.1 --micro-batch 2", 1e-9),
    (f"{EXACT} --optimizer sgd --lr 0.1 --momentum 0.9 --weight-decay 0.01", 1e-9),
    (f"{EXACT} --optimizer adagrad --lr 0.1 --micro-batch 3", 1e-9),
    (f"{CTR} --optimizer sgd --lr 0.1 --precision f16 --loss-scale 1000000", 1e-4),
    (f"train {TINY_GPT} --data text.txt --batch 7 --optimizer sgd --lr 0.05 --clip 1", 2e-6),
    (f"{EXACT} --optimizer adam --weight-decay 0.01 --lazy table.weight", 1e-9),
    (f"{EXACT} --optimizer rmsprop --momentum 0.9 --micro-batch 4", 1e-9),
    (
        f"train {TINY_GPT} --data text.txt --batch 7 --optimizer muon --weight-decay 0.1 "
        "--clip 1 --precision f64",
        1e-9,
    ),
]


@pytest.fixture(params=MPIS or ["threads"])
def launch(request, scull):
    Path("text.txt").write_text(" ".join(str(i * i % 97) for i in range(2000)))
    rows = [f"a{i % 23},b{i % 4},{i % 7},{'yes' if i % 23 < 9 else 'no'}\n" for i in range(97)]
    Path("table.csv").write_text("a,b,c,y\n" + "".join(rows))
    return Launcher(request.param, scull.path)


@pytest.fixture(params=MPIS)
def mpirun(request, scull):
    return Launcher(request.param, scull.path)


def assert_close(run, other, tolerance):
    assert weights(run).keys() == weights(other).keys()
    for name, wanted in weights(other).items():
        np.testing.assert_allclose(weights(run)[name], wanted, rtol=0, atol=tolerance, err_msg=name)


def parts_in(run):
    return sorted(Path(run).glob("checkpoint.part-*"))


def parts_of(checkpoint):
    raw = Path(checkpoint).read_bytes()
    listed = json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")])["__metadata__"]["parts"]
    return [
        Path(checkpoint).with_name(f"checkpoint.part-{replica}.{checksum}.safetensors")
        for replica, checksum in enumerate(listed.split(","))
    ]


@pytest.mark.parametrize("number", range(len(RECIPES)))
@long_under_mpi
def test_sharded_replicas_learn_what_unsharded_ones_do(launch, number):
    train, tolerance = RECIPES[number]
    for count in (2, 3, 8) if IS_LONG else [(2, 3, 8)[number % 3]]:
        whole, sharded = f"whole{count}", f"sharded{count}"
        Launcher("threads", launch.scull)(count, f"{train} --steps 9 --out {whole}")
        launch(count, f"{train} --steps 9 --out {sharded} --shard")
        assert_close(sharded, whole, tolerance)
        assert len(parts_in(sharded)) == count
        skips = [line["skipped"] for line in metrics(sharded)]
        assert skips == [line["skipped"] for line in metrics(whole)]
        assert any(skips) == ("f16" in train) and not all(skips)


def test_a_resume_on_the_same_ranks_gives_the_same_bits(launch):
    train = f"{CTR} --clip 0.1 --steps 9 --save-every 2 --shard --resume --out"
    Launcher("threads", launch.scull)(3, f"{train} unbroken")
    launch(3, f"{train} run --stop-after 5")
    launch(3, "train --resume --out run")
    assert contents("run") == contents("unbroken")
    listed = [parts_of(f"run/checkpoint{name}.safetensors") for name in ("", ".previous")]
    assert parts_in("run") == sorted(listed[0] + listed[1])


@long_under_mpi
def test_a_device_with_streams_and_recordings_gives_the_cpus_bits(scull, launch):
    lazy = Path(scull.path).with_name("tests") / "scull-device-lazy.so"
    for number, options in enumerate(["--precision bf16", "--micro-batch 4"]):
        train = f"{CTR} {options} --test table.csv --steps 12 --shard --out"
        launch(3, f"{train} cpu{number}")
        scull(f"{train} lazy{number} --device {lazy},{lazy},{lazy}")
        assert contents(f"lazy{number}") == contents(f"cpu{number}")


@long_under_mpi
def test_a_run_resumes_on_any_number_of_replicas(scull, launch):
    train = f"{EXACT} --steps 12 --resume --out"
    scull(f"{train} one")
    launch(3, f"{train} run --stop-after 2")
    assert "--shard is new" in launch(3, f"{train} run --stop-after 4 --shard").stderr
    launch(2, f"{train} run --stop-after 6")
    assert len(parts_of("run/checkpoint.safetensors")) == 2
    scull(f"{train} run --save-every 3")
    assert_close("run", "one", 1e-9)
    assert not parts_in("run")


@long_under_mpi
def test_the_parts_hold_each_tensor_once(launch):
    launch(4, f"{CTR} --steps 2 --shard --out run")
    parts = [load_safetensors(path) for path in parts_of("run/checkpoint.safetensors")]
    for name, whole in weights("run").items():
        joined = np.concatenate([part[f"weight/{name}"] for part in parts])
        assert sorted(joined) == sorted(whole.ravel())
        assert sum(part[f"state/exp_avg/{name}"].size for part in parts) == whole.size
    rest = load_safetensors("run/checkpoint.safetensors")
    assert all(array.size <= 8 for array in rest.values())


@pytest.mark.parametrize("damage", ["missing", "damaged"])
@long_under_mpi
def test_a_spoilt_part_costs_one_checkpoint(launch, damage):
    train = f"{CTR} --steps 6 --save-every 2 --shard --resume --out"
    launch(2, f"{train} run")
    shutil.copytree("run", "unbroken")
    part = parts_of("run/checkpoint.safetensors")[1]
    raw = bytearray(part.read_bytes())
    raw[-20] ^= 1
    part.unlink() if damage == "missing" else part.write_bytes(raw)
    said = launch(2, f"{train} run").stderr
    assert f"{part} is {damage}; using the checkpoint before it" in said
    assert contents("run") == contents("unbroken")


@long_under_mpi
def test_evaluation_and_prediction_use_every_replicas_rows(scull, launch):
    scores = launch(3, f"{EXACT} --test table.csv --steps 5 --shard --out run --json").stdout
    alone = scull.json("eval run --data table.csv")
    scull("predict run --data table.csv --out alone.csv")
    for is_between_saves in False, True:
        if is_between_saves:
            Path("run/model.safetensors").unlink()
        for got in scores, launch(4, "eval run --data table.csv --batch 5 --json").stdout:
            assert json.loads(got)["test_loss"] == pytest.approx(alone["test_loss"], rel=1e-12)
        launch(2, "predict run --data table.csv --out shared.csv")
        assert read_csv("shared.csv") == read_csv("alone.csv")


@long_under_mpi
def test_the_first_replica_exports_and_reports_alone(scull, launch):
    said = launch(2, f"{CTR} --optimizer adamw --steps 2 --shard --out run").stderr
    assert "holds the embedding table, unless --lazy names it" in said
    scull("export run --out alone.onnx")
    launch(2, "export run --out first.onnx")
    assert Path("first.onnx").read_bytes() == Path("alone.onnx").read_bytes()
    assert "warning" not in launch(2, "report run --out report.html").stderr
    assert Path("report.html").exists()


@long_under_mpi
def test_an_encoders_predictions_use_them_too(scull, launch):
    write_encoder("encoder")
    save_records("tagged.jsonl", tagged(20))
    launch(2, "train --model encoder --data tagged.jsonl --steps 2 --shard --out run")
    scull("predict run --data tagged.jsonl --out alone.jsonl")
    launch(3, "predict run --data tagged.jsonl --out shared.jsonl")
    assert Path("shared.jsonl").read_text() == Path("alone.jsonl").read_text()
    scull.refuses("predict encoder --data tagged.jsonl --out y.npz --shard", "--shard", status=2)


TEXT_TASKS = {
    "dpo": [{"prompt": f"{i}?", "chosen": "yes" * i, "rejected": "no"} for i in range(1, 8)],
    "text-classification": reviews(7),
    "token-classification": tagged(7),
    "embedding": related(7),
    "reranking": judged(2)[:7],
}


@pytest.mark.parametrize("task", TEXT_TASKS)
@long_under_mpi
def test_each_task_on_texts_learns_what_it_does_unsharded(scull, launch, task):
    """The replicas have 2, 2 and 1 micro-batches, and then one of them has no sample."""
    write_model("m", tie_word_embeddings=False) if task == "dpo" else write_encoder("m")
    save_records("d.jsonl", TEXT_TASKS[task])
    train = f"train --model m --task {task} --data d.jsonl --test d.jsonl --batch 5 --steps 3"
    train += " --micro-batch 1 --optimizer sgd --lr 0.05 --precision f64 --resume --out"
    whole = scull.json(f"{train} whole")
    assert "by rows, in 0" not in launch(3, f"{train} run --shard --stop-after 1").stderr
    launch(3, f"{train} run")
    assert_close("run", "whole", 1e-9)
    scores = json.loads(launch(2, "eval run --data d.jsonl --json").stdout)
    assert scores["test_loss"] == pytest.approx(whole["test_loss"], rel=1e-7)


@pytest.mark.parametrize("count", [4, 2])
@long_under_mpi
def test_a_resume_reads_what_each_replica_needs(launch, count):
    """One replica checks each part. Another number of replicas each look through all rows."""
    ids = np.arange(64).reshape(-1, 1)
    np.savez("ids.npz", ids=ids, target=ids[:, 0] % 2)
    train = "train --model ctr:hidden=8,width=16,rows=100000 --data ids.npz --optimizer adagrad"
    launch(4, f"{train} --steps 100000000 --stop-after 1 --shard --out run")
    Path("run/model.safetensors").unlink()
    size = sum(path.stat().st_size for path in parts_in("run"))
    with launch.running(count, "train --resume --out run") as job:
        wait_for_step("run", 2)
        pids = [job.pid] if launch.name == "threads" else ranks_of(job).values()
        read = [re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text()) for pid in pids]
    passes = 2 if count == 4 else 1 + count
    assert sum(int(found[1]) for found in read) / size == pytest.approx(passes, abs=0.4)


@long_under_mpi
def test_the_best_weights_are_kept(launch):
    Path("noisy.csv").write_text(Path("table.csv").read_text().replace("3,yes", "3,no"))
    train = f"{EXACT} --test noisy.csv --lr 0.1 --steps 30 --eval-every 2 --keep-best"
    train += " --resume --out"
    best = json.loads(launch(3, f"{train} whole --json").stdout)["best_step"]
    assert 2 < best < 30
    launch(3, f"{train} run --shard --stop-after {best + 1}")
    Path("run/checkpoint.best.safetensors").unlink()
    assert "writing it again" in launch(3, f"{train} run").stderr
    assert_close("run", "whole", 1e-7)


@long_under_mpi
def test_a_run_starts_from_weights_and_leaves_frozen_ones(scull, launch):
    launch(2, f"{EXACT} --steps 2 --shard --out first")
    tune = f"{EXACT} --steps 3 --freeze top.0.* --init"
    scull(f"{tune} first --out whole")
    Path("first/model.safetensors").unlink()
    launch(3, f"{tune} first --shard --out run")
    assert_close("run", "whole", 1e-9)


@long_under_mpi
def test_an_onnx_files_tables_are_sharded_too(scull, launch):
    """Only the first is read at nothing but the input's ids."""
    rng = np.random.default_rng(0)
    shapes = {"table": (50, 4), "tied": (50, 4), "w": (4, 4)}
    tensors = [tensor(name, rng.normal(size=shape).astype("f4")) for name, shape in shapes.items()]
    steps = "a = Gather table ids", "b = Gather tied ids", "c = Add a b", "d = MatMul c w"
    nodes = [*map(node, steps), node("y = Gemm d tied", transB=1)]
    Path("net.onnx").write_bytes(model(nodes, [value("ids", ["n"], "int64")], tensors))
    np.savez("ids.npz", ids=rng.integers(-50, 50, 40), target=rng.integers(0, 50, 40))
    train = "train --model net.onnx --data ids.npz --batch 8 --steps 4 --precision bf16 --lazy"
    launch(3, f"{train} table --out whole")
    said = launch(3, f"{train} table --out run --shard").stderr
    assert "200 parameters by rows, in 1 table" in said
    assert_close("run", "whole", 1e-6)
    assert "cannot be sharded by rows" in launch(2, f"{train} tied --out no --shard", 1).stderr


def test_an_interrupt_of_one_rank_has_all_save(launch):
    with launch.running(2, f"{CTR} --steps 100000000 --shard --out run") as job:
        wait_for_step("run", 1)
        os.kill(job.pid if launch.name == "threads" else ranks_of(job)[1], signal.SIGINT)
        out, err = job.communicate(timeout=60)
    assert job.returncode == 1, err
    assert f"saved at step {len(metrics('run'))} of" in out
    assert len(parts_in("run")) == 2 and weights("run")


def test_ranks_need_one_folder(mpirun):
    train = "train --model mlp:hidden=8 --data data.npz --steps 2 --shard --out"
    done = mpirun(1, f"{train} run : -n 1 {mpirun.scull} {train} elsewhere", status=1)
    assert "put --out where every replica can write" in done.stderr
    assert not metrics("run")


# ---- Campaigns ----


def step_of_checkpoint(run):
    path = Path(run, "checkpoint.safetensors")
    return int(load_safetensors(path)["state/step"]) if path.exists() else 0


def stop_in_a_save(pid, name, deadline):
    """Leaves the process stopped while that file is being written."""
    while time.monotonic() < deadline:
        partial = next(Path("run").glob(f"checkpoint.{name}.*.partial"), None)
        if partial:
            os.kill(pid, signal.SIGSTOP)
            if partial.exists():
                return
            os.kill(pid, signal.SIGCONT)
    raise TimeoutError


def kill_a_rank(mpirun, train, rng, in_a_save):
    """Gives the step of the checkpoint at the kill."""
    saved, rank = step_of_checkpoint("run"), rng.randrange(3)
    with mpirun.running(3, train) as job:
        deadline = time.monotonic() + 120
        while step_of_checkpoint("run") == saved:
            assert job.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
        victim = ranks_of(job)[rank]
        time.sleep(rng.uniform(0, 0.03))
        if in_a_save:
            stop_in_a_save(victim, rng.choice([f"part-{rank}", "safetensors"]), deadline)
        saved = step_of_checkpoint("run")
        os.kill(victim, signal.SIGKILL)
        said = job.communicate(timeout=60)[1]
    assert job.returncode != 0 and "warning" not in said, said
    return saved


def test_kills_lose_nothing_and_hang_no_job(mpirun):
    kills, rng = 50 if IS_LONG else 2, random.Random(0)
    train = "train --model mlp:hidden=8 --data table.csv --target y --batch 16 --shard"
    train += " --optimizer adagrad --schedule constant --steps 100000000 --save-every 3 --resume"
    rows = [f"a{i * i % 211},{i % 7},{i % 3}\n" for i in range(400)]
    Path("table.csv").write_text("a,b,y\n" + "".join(rows))
    for kill in range(kills):
        saved = kill_a_rank(mpirun, f"{train} --out run", rng, kill % 2)
        assert step_of_checkpoint("run") >= saved
    last = step_of_checkpoint("run") + 7
    print(f"{mpirun.name}: {kills} kills in {last} steps, every other one in a save")
    assert "warning" not in mpirun(3, f"{train} --out run --stop-after {last}").stderr
    Launcher("threads", mpirun.scull)(3, f"{train} --out unbroken --stop-after {last}")
    assert model_bytes("run") == model_bytes("unbroken") and metrics("run") == metrics("unbroken")
    assert len(parts_in("run")) == 2 * 3


PEAK = """
import os, resource, subprocess, sys
status = subprocess.call(sys.argv[1:], close_fds=False)
with open(f"{os.getpid()}.peak", "w") as file:
    print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=file)
sys.exit(status)
"""


def peaks_of(mpirun, count, words):
    """Each rank's most resident memory, in bytes."""
    Path("peak.py").write_text(PEAK)
    Launcher(mpirun.name, sys.executable)(count, f"peak.py {mpirun.scull} {words}")
    peaks = []
    for path in Path().glob("*.peak"):
        peaks.append(int(path.read_text()))
        path.unlink()
    assert len(peaks) == count
    return peaks


@long_under_mpi
def test_adamws_state_takes_a_quarter_on_each_of_four_ranks(mpirun):
    train = "train --model mlp:hidden=2048x2048 --data data.npz --steps 2"
    bare = max(peaks_of(mpirun, 4, f"{train} --optimizer sgd --shard --out bare"))
    adamw = max(peaks_of(mpirun, 4, f"{train} --optimizer adamw --shard --out run"))
    state = 2 * sum(array.nbytes for array in weights("run").values())
    print(f"{mpirun.name}: AdamW adds {(adamw - bare) / state:.3f} of its state to a rank")
    assert 0.15 * state < adamw - bare < 0.35 * state


@long_under_mpi
def test_no_rank_holds_a_whole_table(mpirun):
    """The run takes 16 GiB of the disk."""
    count, table_bytes, most = 8, 4 << 30, 10**9
    rows = table_bytes // (64 * 4)
    ids = np.random.default_rng(0).integers(0, rows, (3000, 1))
    np.savez("ids.npz", ids=ids, target=ids[:, 0] % 2)
    train = f"train --model ctr:hidden=8,width=64,rows={rows} --data ids.npz --batch 1024"
    train += " --optimizer sgd --steps 6 --shard --resume --out run"
    try:
        for words in (
            f"{train} --stop-after 3",
            train,
            "eval run --data ids.npz",
            "predict run --data ids.npz --out said.csv",
        ):
            peaks = peaks_of(mpirun, count, words)
            print(f"{mpirun.name}, {words.split()[0]}: the most is {max(peaks) / 1e6:.0f} MB")
            assert table_bytes / count < min(peaks) <= max(peaks) < most
        assert Path("run/model.safetensors").stat().st_size > table_bytes
    finally:
        shutil.rmtree("run", ignore_errors=True)
