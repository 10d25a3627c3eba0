"""Which images of a folder are trained on, and as which classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from image_files import COLOURS, photos, png, save, scene
from PIL import Image

TRAIN = "train --model mlp:hidden=16 --image-size 8 --data d --threads 1 --out run"


def classes():
    return json.loads(Path("run/run.json").read_text())["schema"]["classes"]


@pytest.mark.parametrize(
    "folders",
    [
        "TRAIN TEST",
        "train dev test",
        "train eval",
        "training_set test_set",
        "TrainData ValData",
        "trainset testset",
        "train2017 val2017 annotations",
        "seg_train/seg_train seg_test/seg_test seg_pred",
        "1-Training-Photos 2-holdout",
        "train val train_old",
    ],
)
def test_splits_are_found_however_they_are_spelt(scull, folders):
    for each, folder in enumerate(folders.split(), 1):
        photos(f"d/{folder}", each)
    assert "3 samples to train on, 6 to test on" in scull(f"{TRAIN} --steps 1").stderr
    assert classes() == list(COLOURS)
    assert scull.json("eval run --data d")["items"] == 6


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("TRAIN TEST", "a subfolder of"),
        ("cat/train cat/test dog/train dog/test", "SPLIT/CLASS/IMAGE"),
        ("train/cat train/dog unlabelled", "'train' looks like a split"),
        ("train/cat train/dog test", "give the folder 'train' as --data"),
        ("val/cat val/dog test/cat test/dog", "looks like a split"),
        ("train_cats train_dogs test_cats test_dogs", "both 'train_cats' and 'train_dogs'"),
    ],
)
def test_splits_are_never_taken_for_classes(scull, folders, cause):
    for folder in folders.split():
        save(scene(), f"d/{folder}/a.png")
    scull.refuses(TRAIN, cause)


@pytest.mark.parametrize("folders", ["bus test_tube train", "cat/2023 cat/2024 dog/2023 dog/2024"])
def test_classes_are_never_taken_for_splits(scull, folders):
    for folder in folders.split():
        save(scene(), f"d/{folder}/a.png")
    assert ("if they are splits" in scull(f"{TRAIN} --steps 1").stderr) == ("/" in folders)
    assert classes() == sorted({folder.split("/")[0] for folder in folders.split()})


def test_no_class_is_lost_to_its_format(scull):
    for ending in "bmp", "png", "tif", "webp":
        save(scene(), f"d/{ending}/a.{ending}")
    save(scene(), "d/cover.gif")
    assert "left out d/cover.gif" in scull(f"{TRAIN} --steps 1").stderr
    assert classes() == ["bmp", "png", "tif", "webp"]
    Path("d/cover.gif").unlink()
    assert scull.json("predict run --data d --out p.csv")["items"] == 4
    save(scene(), "d/gif/a.gif")
    for command in f"{TRAIN}2", "predict run --data d --out p.csv":
        scull.refuses(command, "gif/a.gif", "--skip-unreadable")


@pytest.mark.parametrize("kind", ["black ink", "white ink", "10 bits"])
def test_shapes_in_alpha_or_in_low_bits_are_learnt(scull, kind):
    rng = np.random.default_rng(0)
    for i in range(48):
        shape = rng.integers(0, 60, (8, 8))
        shape[i % 2 * 4 : i % 2 * 4 + 4, i // 2 % 2 * 4 : i // 2 % 2 * 4 + 4] += 190
        ink = np.full_like(shape, 255 * (kind == "white ink"))
        pixels = (
            np.dstack([4 * shape]).astype(">u2")
            if kind == "10 bits"
            else np.dstack([ink, shape]).astype("u1")
        )
        Path(f"d/{i % 4}").mkdir(parents=True, exist_ok=True)
        Path(f"d/{i % 4}/{i}.png").write_bytes(png(pixels))
    assert scull.json(f"{TRAIN} --holdout 0.25 --steps 60 --lr 0.01")["test_accuracy"] == 1


def test_the_white_of_10_bits_is_kept_and_leaves_8_bits_alone(scull):
    for level in 85, 255:
        Path(f"d/{level}").mkdir(parents=True)
        Path(f"d/{level}/a.png").write_bytes(png(np.full((2, 2, 1), level * 1023 // 255, ">u2")))
        save(Image.new("L", (2, 2), level), f"bytes/{level}.png")
    assert "white at 1023" in scull(f"{TRAIN} --steps 1").stderr
    scull("export run --out m.onnx")
    scull("predict m.onnx --data d --out deep.npz")
    scull("predict run --data bytes --out bytes.npz")
    assert np.allclose(np.load("deep.npz")["output"], np.load("bytes.npz")["output"], atol=1e-5)


def test_a_run_of_version_1_keeps_its_rules_and_its_files(scull):
    """Its classes are TEST and TRAIN, it drops alpha and low bytes, and it left a WebP out."""
    shutil.copytree(Path(__file__).with_name("version1") / "old_images", ".", dirs_exist_ok=True)
    scull("predict run --data d --out p.npz")
    with np.load("p.npz") as now, np.load("predicted.npz") as then:
        is_old = np.isin(now["file"], then["file"])
        assert list(now["file"][~is_old]) == ["TRAIN/cat/web.webp"]
        assert np.array_equal(now["output"][is_old], then["output"])
    scull("export run --out old.onnx")
    scull("predict old.onnx --data d --out q.npz")
    assert np.allclose(np.load("q.npz")["output"], np.load("p.npz")["output"], atol=1e-5)
    assert "resumes at step 4 of 8" in scull("train --out run --resume --data d").stderr
    assert Path("run/metrics.jsonl").read_text() == Path("unbroken.jsonl").read_text()

    shutil.copytree("d", "splits/train")
    shutil.copytree("d", "splits/test")
    shutil.copytree("d/TEST", "splits/dev/TEST")
    assert scull.json("eval run --data splits")["items"] == 9

    save(Image.new("RGB", (4, 4)), "d/TEST/more.bmp")
    assert "10 samples to train on" in scull("train --init run --data d --steps 1 --out new").stderr
    assert "resize" in json.loads(Path("new/run.json").read_text())["schema"]["image"]
