"""Training, evaluating and predicting on folders of images, and --new-head."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from image_files import COLOURS, guides_commands, mirror, network, photos, save, scene
from onnx_files import classifier, model, node, tensor, value
from PIL import Image
from run_files import metrics, weights
from vision_files import write_model

TUNE = "train --model net.onnx --data photos --new-head --lr 0.05 --batch 6 --threads 1"


@pytest.fixture
def tuner(scull):
    photos("photos")
    Path("net.onnx").write_bytes(network())
    return scull


def losses(run):
    return [line["loss"] for line in metrics(run)]


def test_a_new_head_learns_the_folders_and_names_its_results(tuner):
    photos("new", each=2, seed=1)
    Path("new/red/1.png").rename("new/green/1, =é.png")
    assert "--train 'fc.weight,fc.bias'" in tuner(f"{TUNE} --steps 30 --out run").stderr
    assert weights("run")["fc.weight"].shape == (3, 8)

    scores = tuner.json("eval run --data new")
    assert scores["test_accuracy"] == pytest.approx(5 / 6)
    keys = "class", "items", "accuracy", "precision", "recall", "f1"
    rows = ("blue", 2, 1, 1, 1, 1), ("green", 3, 2 / 3, 1, 2 / 3, 0.8), ("red", 1, 1, 0.5, 1, 2 / 3)
    assert scores["by_class"] == [pytest.approx(dict(zip(keys, row, strict=True))) for row in rows]
    assert tuner.json("eval run --data new --device cpu,cpu")["by_class"] == scores["by_class"]
    assert "66.67%        3  green" in tuner("eval run --data new").stdout

    tuner("predict run --data new --out p.csv")
    tuner("predict run --data new --out p.npz --batch 4")
    rows = list(csv.DictReader(Path("p.csv").read_text().splitlines()))
    assert list(rows[0]) == ["file", "prediction", "p_blue", "p_green", "p_red"]
    assert (rows[3]["file"], rows[3]["prediction"]) == ("green/1, =é.png", "red")
    with np.load("p.npz") as file:
        assert list(file["file"]) == [row["file"] for row in rows]
        assert list(file["classes"]) == list(COLOURS)
        assert np.allclose(file["probabilities"][:, 2], [float(row["p_red"]) for row in rows])
    tuner("predict run --data new/blue/0.JPG --out p.csv")
    assert Path("p.csv").read_text().splitlines()[1].startswith("new/blue/0.JPG,blue,")

    Path("new/red").rename("new/rose")
    tuner.refuses("eval run --data new", "'rose'", "blue, green, red")
    tuner.refuses("eval run --data photos --mean 0", "--mean 0.485,", status=2)


@pytest.mark.parametrize("head", ["MatMul", "Transpose", "Conv"])
def test_a_head_is_found_however_it_is_spelt_and_on_arrays(scull, head):
    Path("net.onnx").write_bytes(network(head, ending="Softmax", shape=(2, 3, 8, 8)))
    inputs = np.random.default_rng(0).normal(size=(8, 3, 8, 8))
    np.savez("data.npz", x=inputs, target=[3, 10] * 4)
    scull("train --model net.onnx --data data.npz --new-head --lr 0 --steps 1 --out run")
    found = weights("run")
    assert sorted(found["fc.weight"].shape)[-2:] == [2, 8] and found["fc.bias"].shape == (2,)
    assert 0.2 < abs(found["fc.weight"]).max() < 8**-0.5
    assert [row["class"] for row in scull.json("eval run --data data.npz")["by_class"]] == [
        "3",
        "10",
    ]


def test_the_rest_may_be_frozen_and_a_run_may_get_another_head(tuner):
    assert "stays random" in tuner(f"{TUNE} --steps 1 --lr 0 --train conv.* --out start").stderr
    tuner(f"{TUNE} --steps 4 --train fc.* --out run")
    for name, x in weights("run").items():
        assert np.array_equal(x, weights("start")[name]) != name.startswith("fc."), name

    tuner("train --init run --data photos --steps 2 --out more")
    tuner("eval more --data photos")
    shutil.rmtree("photos/red")
    tuner("train --init more --data photos --new-head --steps 1 --train fc.* --out two")
    assert weights("two")["fc.weight"].shape == (2, 8)
    assert np.array_equal(weights("two")["conv.weight"], weights("more")["conv.weight"])


def test_built_in_models_train_on_folders_and_take_a_new_head(tuner):
    photos("split/train")
    photos("split/val", each=2, seed=1)
    result = tuner.json(
        "train --model mlp:hidden=8,dropout=0 --data split --lr 0.01 --steps 20 --out mlp"
    )
    assert result["test_accuracy"] == 1 and weights("mlp")["fc1.weight"].shape == (8, 3 * 32 * 32)
    assert tuner.json("eval mlp --data split")["items"] == 6
    Path("split/train").rename("split/Training")
    Path("split/val").rename("split/testing")
    assert tuner.json("eval mlp --data split")["items"] == 6

    small = "train --model resnet8 --data photos --image-size 8 --steps 1 --threads 1"
    tuner(f"{small} --out three")
    shutil.rmtree("photos/red")
    tuner.refuses(f"{small} --init three/model.safetensors --out two", "fc.weight", "--new-head")
    tuner(f"{small} --init three/model.safetensors --new-head --train fc.* --out two")
    assert weights("two")["fc.weight"].shape == (2, 64)
    for name in "conv1.weight", "bn1.running_mean", "bn1.running_var":
        assert np.array_equal(weights("two")[name], weights("three")[name])


def test_a_frozen_batch_norm_is_alike_in_a_built_in_model_and_its_export(scull):
    np.savez("x.npz", input=np.random.default_rng(0).normal(size=(6, 1, 8, 8)), target=[0, 1] * 3)
    scull("train --model resnet8 --data x.npz --steps 2 --out first")
    scull("export first --out net.onnx")
    tune = "--data x.npz --optimizer sgd --lr 0.1 --schedule constant --steps 3 --freeze layer*bn*"
    scull(f"train --init first {tune} --out own")
    scull(f"train --model net.onnx {tune} --out file")
    assert losses("own") == pytest.approx(losses("file"), rel=1e-4)
    for name, x in weights("own").items():
        np.testing.assert_allclose(x, (weights("first") | weights("file"))[name], atol=1e-5)
        is_frozen = name.startswith("layer") and ".bn" in name
        assert np.array_equal(x, weights("first")[name]) == is_frozen, name


def test_a_large_body_without_batch_norm_is_tuned_at_a_lower_rate(tuner):
    nodes = [node("h = MatMul x body.weight"), node("y = MatMul h fc.weight")]
    sizes = {"body.weight": (1000, 1000), "fc.weight": (1000, 2)}
    tensors = [tensor(name, np.zeros(shape, "f4")) for name, shape in sizes.items()]
    Path("large.onnx").write_bytes(model(nodes, [value("x", ["n", 1000])], tensors))
    np.savez("x.npz", x=np.ones((2, 1000)), target=[0, 1])
    for options, rate in {
        "large.onnx --data x.npz --new-head": "0.0001",
        "large.onnx --data x.npz --new-head --train fc.*": "0.001",
        "large.onnx --data x.npz --new-head --freeze body.*": "0.001",
        "large.onnx --data x.npz": "0.001",
        "net.onnx --data photos --new-head": "0.001",
    }.items():
        assert tuner.json(f"inspect {options}")["settings"]["lr"] == rate, options


def test_a_file_that_keeps_its_head_has_its_own_classes(tuner):
    tuner.refuses("train --model net.onnx --data photos --out run", "--new-head")
    names = ["red", "x", "blue", "y", "green"]
    Path("config.json").write_text(json.dumps({"id2label": dict(enumerate(names))}))
    by_name = tuner.json("eval net.onnx --data photos")
    for name in COLOURS:
        Path("photos", name).rename(f"photos/{names.index(name)}")
    assert tuner.json("eval net.onnx --data photos")["test_loss"] == pytest.approx(
        by_name["test_loss"]
    )
    tuner("predict net.onnx --data photos --out p.csv")
    assert Path("p.csv").read_text().startswith("file,prediction,p_red,p_x,p_blue,")


def test_augmenting_is_seeded_whatever_the_threads_the_replicas_and_the_stops(tuner):
    command = f"{TUNE} --augment crop,flip --holdout 0.2 --steps 7 --freeze bn.*"
    tuner(f"{command} --out whole")
    tuner(f"{command} --out parts --threads 3 --stop-after 4")
    tuner("train --out parts --resume")
    for name in "model.safetensors", "metrics.jsonl":
        assert Path("parts", name).read_bytes() == Path("whole", name).read_bytes()
    tuner(f"{command} --out pair --device cpu,cpu")
    assert np.allclose(losses("pair"), losses("whole"), rtol=1e-4)

    save(scene(), "photos/red/1.png")
    tuner.refuses("train --out parts --resume --steps 9", "not the data that the run began with")


def test_crops_and_flips_are_of_the_image_and_spare_what_is_held_out(scull):
    """The logit is one of two corners' red. That rises with x, so the loss tells which x it has."""
    ramp = np.zeros((50, 200, 3), "u1")
    ramp[..., 0] = np.arange(200)
    for name in "0/a", "0/b":
        save(Image.fromarray(ramp), f"ramp/{name}.png")

    def places(corner, augment):
        weight = np.zeros((2, 3 * 20 * 20), "f4")
        weight[1, corner] = 1
        nodes = [node("f = Flatten x"), node("y = Gemm f w", transB=1)]
        Path("m.onnx").write_bytes(
            model(nodes, [value("x", ["n", 3, 20, 20])], [tensor("w", weight)])
        )
        run = f"{corner}{augment}"
        options = (
            f"--mean 0 --std 1 --lr 0 --steps 40 --holdout 0.5 --augment {augment} --threads 1"
        )
        result = scull.json(f"train --model m.onnx --data ramp {options} --out {run}")
        held, *seen = np.log(np.expm1([result["test_loss"], *losses(run)])) * 255
        assert held == pytest.approx(194 if corner else 5, abs=0.6)
        return np.array(seen).round()

    flips = places(0, "flip")
    assert set(flips) == {5, 194} and 10 < np.sum(flips == 5) < 30
    left, right = places(0, "crop"), places(19, "crop")
    assert len(set(left)) > 15 and left.min() >= 0 and right.max() <= 199
    assert 0.5 * 189 < min(right - left) < 0.7 * 189 and max(right - left) > 0.9 * 189


def test_what_does_not_go_together_is_refused(tuner):
    for options, part in {
        "--augment rotate": "crop, flip",
        "--image-size 9": "takes only f32[?,3,8,8]",
        "--image-size 0": "from 1 to 8192",
        "--std 1,0,1": "above 0",
        "--mean 1,2": "each channel",
        "--center-crop 2": "to 1",
    }.items():
        tuner.refuses(f"{TUNE} {options} --out run", part, status=2)
    arrays = "train --model mlp --data data.npz --out run"
    tuner.refuses(f"{arrays} --augment flip", "only to images", status=2)
    tuner.refuses(f"{arrays} --new-head", "--init", status=2)
    one_class = TUNE.replace("photos", "photos/red")
    tuner.refuses(f"{one_class} --out run", "a subfolder of JPEG, PNG, WebP")
    Path("photos/red/back").symlink_to("..")
    tuner.refuses(f"{TUNE} --out run", "the link that leads back")
    Path("photos/red/back").unlink()
    Path("net.onnx").write_bytes(network(ending="Sigmoid"))
    tuner.refuses(f"{TUNE} --loss cross-entropy --out run", "ends in a Sigmoid")
    Path("net.onnx").write_bytes(mirror(("n", 3, 4, 4)))
    tuner.refuses(f"{TUNE} --out run", "a head that can be replaced")
    Path("net.onnx").write_bytes(classifier(4)[0])
    tuner.refuses(f"{TUNE} --out run", "[N,C,H,W]")


def test_a_file_that_changes_during_a_run_is_named(tuner):
    with tuner.start(f"{TUNE} --steps 10000000 --out run") as process:
        try:
            next(line for line in process.stderr if line.startswith("head"))
            save(scene(), "other.png")
            Path("other.png").replace("photos/red/1.png")
            assert process.wait(timeout=120) == 1
        finally:
            process.kill()
        assert "photos/red/1.png: it has changed" in process.stderr.read()


@pytest.mark.parametrize("start", ["net.onnx --new-head", "mlp:hidden=4 --image-size 6x9"])
def test_an_export_carries_the_head_the_classes_and_the_rules(tuner, start):
    rules = "--mean 0.2,0.3,0.4 --std 0.5 --interpolation bicubic --center-crop 0.8"
    tuner(f"train --model {start} --data photos {rules} --steps 2 --out run")
    tuner("export run --out tuned.onnx")
    tuner("train --model tuned.onnx --data photos --lr 0 --train fc*bias --steps 1 --out again")
    tuner("export again --out again.onnx")
    results = []
    for name in "run", "tuned.onnx", "again.onnx":
        tuner(f"predict {name} --data photos --out p.npz")
        results.append(dict(np.load("p.npz")))
        assert list(results[-1]["classes"]) == list(COLOURS)
        assert np.allclose(results[-1]["output"], results[0]["output"], atol=1e-5)
    tuner.refuses("eval tuned.onnx --data photos --mean 0.5", "scales its pixels itself", status=2)


def test_the_guides_commands_work(tuner):
    """On a small stand-in. tests/finetune runs them all on the published model."""
    Path("resnet18").mkdir()
    Path("net.onnx").rename("resnet18/model.onnx")
    photos("new", each=1, seed=1)
    write_model("timm/resnet18.a1_in1k", "timm")
    write_model("facebook/dinov2-small", "dinov2-headless")
    commands = guides_commands()
    assert {words[0] for words in commands} == {"train", "eval", "predict", "report", "export"}
    for words in commands:
        shorter = {"train": ["--stop-after", 4], "report": ["--seconds", 0]}.get(words[0], [])
        tuner("", *words, *shorter, "--threads", 1)
