"""Frozen weights are stored once, and a run's copies of files are known by their content."""

import shutil
from pathlib import Path

import pytest
from kinds_of_run import files_of, write_net
from run_files import TINY, contents, load_safetensors, save_safetensors, weights

REST = "--data data.npz --steps 6 --optimizer adamw --freeze fc1.*"
ONNX = f"train --model net.onnx --batch 16 {REST}"
KINDS = {"built in": f"{TINY} {REST}", "imported": ONNX, "replaced": f"{ONNX} --init other"}


def flip_a_bit(path):
    raw = Path(path).read_bytes()
    Path(path).write_bytes(raw[:-1] + bytes([raw[-1] ^ 1]))


@pytest.mark.parametrize("kind", KINDS)
def test_checkpoints_leave_them_out(scull, kind):
    write_net()
    scull(f"{KINDS[kind]} --out unbroken")
    scull(f"{KINDS[kind]} --out run --stop-after 3")
    for name in "net.onnx", "net.data", "other":
        Path(name).unlink()
    assert not any("fc1" in name for name in load_safetensors("run/checkpoint.safetensors"))
    assert ("fc1.weight" in weights("run")) == (kind != "imported")
    assert Path("run/frozen.safetensors").exists() == (kind != "imported")

    # So a save in mid-run leaves the folder, and there the checkpoint stands for the weights.
    wanted, stopped = scull.json("eval run --data test.npz"), contents("run")
    Path("run/model.safetensors").unlink()
    assert scull.json("eval run --data test.npz") == wanted
    scull("train --init run --data data.npz --freeze fc1.* --steps 1 --lr 0 --out next")
    assert contents("next")[0] == stopped[0]
    scull("train --resume --out run --stop-after 3")
    assert contents("run") == stopped

    written_once = [*Path("run").glob("onnx/*"), *Path("run").glob("frozen*")]
    files = [path.stat().st_ino for path in written_once]
    scull("train --resume --out run --save-every 1")
    assert contents("run") == contents("unbroken")
    assert [path.stat().st_ino for path in written_once] == files


@pytest.mark.parametrize("damage", [flip_a_bit, Path.unlink])
@pytest.mark.parametrize(
    ("kind", "gone"),
    [
        ("built in", "run/model.safetensors"),
        ("replaced", "run/model.safetensors"),
        ("replaced", "other"),
    ],
)
def test_they_are_made_again_from_the_seed_init_or_the_last_stop(scull, kind, gone, damage):
    write_net()
    scull(f"{KINDS[kind]} --out unbroken")
    scull(f"{KINDS[kind]} --out run --stop-after 3")
    damage(Path("run/frozen.safetensors"))
    Path(gone).unlink()
    assert "frozen.safetensors is missing or damaged" in scull("train --resume --out run").stderr
    assert files_of("run") == files_of("unbroken")


@pytest.mark.parametrize("name", ["onnx/model.onnx", "onnx/net.data", "frozen.safetensors"])
def test_damage_with_no_spare_is_named(scull, name):
    write_net()
    scull(f"{KINDS['replaced']} --out run --stop-after 3")
    for spare in "other", "run/model.safetensors":
        save_safetensors(spare, {key: x + 1 for key, x in load_safetensors(spare).items()})
    flip_a_bit(f"run/{name}")
    scull.refuses("train --resume --out run", name, "damaged")


def test_a_model_is_known_by_its_content(scull):
    write_net()
    scull(f"{ONNX} --out run --stop-after 2")
    shutil.copytree("run/onnx", "moved")
    scull(f"{ONNX} --model moved/model.onnx --out run --resume --stop-after 3")
    flip_a_bit("net.data")
    scull.refuses(f"{ONNX} --out run --resume", "--model", "not the file")
    write_net(seed=1)
    shutil.copy("moved/net.data", ".")
    scull.refuses(f"{ONNX} --out run --resume", "--model", "not the file")


def test_a_copy_replaces_no_file_of_the_users(scull):
    write_net()
    Path("run/onnx").mkdir(parents=True)
    Path("run/onnx/model.onnx").write_text("another model")
    scull.refuses(f"{ONNX} --out run", "run/onnx/model.onnx", "would replace", "--out")
    assert Path("run/onnx/model.onnx").read_text() == "another model"


def test_the_checkpoint_of_a_run_on_another_model_is_refused(scull):
    for seed, run in enumerate(["run", "second"]):
        write_net(seed=seed)
        scull(f"{ONNX} --out {run} --stop-after 2")
    shutil.copy("second/checkpoint.safetensors", "run")
    scull.refuses("train --resume --out run", "another run")
