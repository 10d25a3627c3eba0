"""ViT, DINOv2 and the ResNets beside Transformers, timm and PEFT: tiny, then published."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import resnet
import torch
from command import losses_of, scull
from hub import fetch
from peft import PeftModel
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.metrics import accuracy_score, confusion_matrix, f1_score
from test_images import sculls_order
from vision_peer import Peer, labels_of

import onnx

sys.path.insert(0, str(Path(__file__).parents[1] / "cli"))
from vision_files import CONFIGS, LABELS, write_model, write_pictures

STEPS = 20
REFERENCES = Path(__file__).parents[1] / "hf/vision_references.json"
CLASSIFIERS = [name for name in CONFIGS if "headless" not in name]
OTHER_COLOURS = {"dark": (20, 20, 20), "pale": (230, 230, 210)}
PLAIN = ["--schedule", "constant", "--optimizer", "adamw"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pictures("held")


def published(name):
    return fetch(name, "*.json", "model.safetensors")


def predicted(model, data="held", *options):
    scull("predict", model, "--data", data, "--out", "p.npz", *options)
    arrays = np.load("p.npz")
    return arrays["embedding" if "embedding" in arrays else "output"]


def assert_close(what, ours, theirs, tolerance=1e-4):
    assert np.shape(ours) == np.shape(theirs)
    difference = abs(np.array(ours) - theirs).max()
    print(f"\n{what} differ by {difference:.2g}", end="")
    assert difference < tolerance


def assert_exports(run, data="held", tolerance=1e-4):
    """Its library, ONNX Runtime and Scull itself get the run's outputs from the exports."""
    ours = predicted(run, data)
    scull("export", run, "--hf", "tuned", "--out", "tuned.onnx")
    peer = Peer("tuned")
    assert_close("the export's outputs", ours, peer.outputs(data), tolerance)
    assert not peer.has_head or peer.labels == list(np.load("p.npz")["classes"])
    assert_close("the export's outputs in Scull", ours, predicted("tuned", data), tolerance)

    onnx.checker.check_model("tuned.onnx", full_check=True)
    levels = peer.levels(data).float().numpy()
    outputs = onnxruntime.InferenceSession("tuned.onnx").run(None, {"pixel_values": levels})
    assert_close("ONNX Runtime's outputs", ours, outputs[0], tolerance)


def peers_losses(peer, data, classes, batch, rate, dtype=torch.float32, has_statistics=True):
    pixels = ((peer.levels(data) / 255 - peer.mean) / peer.std).to(dtype)
    labels, losses = labels_of(data, classes), []
    peer.model.to(dtype).train(has_statistics)
    trained = [weight for weight in peer.model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, rate, weight_decay=0)
    for rows in sculls_order(Path(), len(labels)).split(batch)[:STEPS]:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(peer(pixels[rows]), labels[rows])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


# ---- Tiny models ----


@pytest.mark.parametrize("variant", CONFIGS)
def test_a_tiny_model_gives_its_librarys_outputs(variant):
    theirs = Peer(write_model("base", variant)).outputs("held")
    assert_close("outputs", predicted("base"), theirs)
    stored = json.loads(REFERENCES.read_text())[variant]
    assert_close("the outputs that tests/cli has", stored, theirs[::2, :3])
    scull("export", "base", "--hf", "copy")
    assert_close("its copy's outputs", Peer("copy").outputs("held"), theirs, 1e-6)


@pytest.mark.parametrize("variant", CLASSIFIERS)
def test_a_tiny_model_trains_and_exports(variant):
    peer, data = Peer(write_model("base", variant)), write_pictures("data", 40)
    options = ["--batch", 6, "--lr", 1e-3, "--steps", STEPS, *PLAIN]
    scull(
        "train", "--model", "base", "--data", data, *options, "--precision", "f64", "--out", "wide"
    )
    theirs = peers_losses(peer, data, LABELS, 6, 1e-3, torch.float64)
    assert_close("losses in f64", losses_of("wide"), theirs, 1e-6)
    peer.model.float()
    assert_close("trained outputs", predicted("wide"), peer.outputs("held"), 1e-3)
    scull("train", "--model", "base", "--data", data, *options, "--out", "run")
    assert_close("losses", losses_of("run"), theirs, 1e-3)
    assert_exports("run")


@pytest.mark.parametrize("variant", CONFIGS)
def test_a_new_head_trains_under_lora_as_in_peft(variant):
    write_model("base", variant)
    data = write_pictures("data", 40, OTHER_COLOURS)
    train = ["train", "--model", "base", "--data", data, "--lora", 2, "--batch", 4, *PLAIN]
    scull(*train, "--lr", 0, "--steps", 1, "--out", "start")
    scull(*train, "--lr", 2e-3, "--steps", STEPS, "--out", "run")
    scull("export", "start", "--adapter", "first")
    scull("export", "run", "--adapter", "last")

    peer = Peer("base", 2)
    peer.model = PeftModel.from_pretrained(peer.model, "first", is_trainable=True)
    theirs = peers_losses(peer, data, list(OTHER_COLOURS), 4, 2e-3, has_statistics=False)
    assert_close("losses", losses_of("run"), theirs)
    peer = Peer("base", 2)
    peer.model = PeftModel.from_pretrained(peer.model, "last")
    assert_close("the adapter's outputs", predicted("run"), peer.outputs("held"))
    assert_exports("run")


@pytest.mark.parametrize("variant", ["vit", "dinov2", "resnet", "timm"])
@pytest.mark.parametrize("size", ["24", "40x48"])
def test_an_export_has_the_runs_rules_for_images(variant, size):
    write_model("base", variant)
    options = ["--image-size", size, "--mean", 0.3, "--interpolation", "bilinear"]
    if size != "24" and variant != "vit":  # only timm scales an image to cover an oblong
        options = ["--image-size", 42, "--std", 0.4]
    scull("train", "--model", "base", "--data", "held", *options, "--steps", 2, "--out", "run")
    assert_exports("run")


def test_a_vit_at_another_size_is_that_of_interpolate_pos_encoding():
    peer = Peer(write_model("base"))
    Path("base/preprocessor_config.json").write_text('{"size": {"height": 48, "width": 24}}')
    with torch.no_grad():
        theirs = peer.model(Peer("base").pixels("held"), interpolate_pos_encoding=True).logits
    assert_close("outputs", predicted("base"), theirs.numpy())


def test_a_vits_adapter_from_another_size_loads_in_peft():
    options = ["--image-size", 48, "--lora", 2, "--lr", 0.01, "--steps", 3, "--out", "run"]
    scull("train", "--model", write_model("base"), "--data", "held", *options)
    scull("export", "run", "--hf", "tuned", "--adapter", "adapter")
    adapted = PeftModel.from_pretrained(Peer("base").model, "adapter")
    with torch.no_grad():
        theirs = adapted(Peer("tuned").pixels("held"), interpolate_pos_encoding=True).logits
    assert_close("outputs", predicted("run"), theirs.numpy())


def test_the_metrics_are_scikit_learns():
    data = write_pictures("data", 20)
    options = ["--data", data, "--test", data, "--steps", 2, "--lr", 1e-3, "--out", "run"]
    scull("train", "--model", write_model("base"), *options)
    labels, guesses = labels_of(data, LABELS), predicted("run", data).argmax(1)
    results = scull("eval", "run", "--data", data)
    assert 0.4 < results["test_accuracy"] < 1
    assert results["test_accuracy"] == pytest.approx(accuracy_score(labels, guesses))
    assert results["test_f1"] == pytest.approx(f1_score(labels, guesses, average="macro"))
    scull("report", "run", "--seconds", 0, "--out", "page.html")
    cells = re.findall(r"<td style='background:#\w+'>(\d+)", Path("page.html").read_text())
    assert list(map(int, cells)) == confusion_matrix(labels, guesses).ravel().tolist()


# ---- Published models ----


@pytest.mark.parametrize(
    "name",
    [
        "google/vit-base-patch16-224",
        "facebook/dinov2-small",
        "microsoft/resnet-50",
        "timm/resnet18.a1_in1k",
        "timm/resnet50.a1_in1k",
    ],
)
def test_a_published_model_by_name(name):
    Path("photos").mkdir()
    temple, flower = map(Image.fromarray, load_sample_images().images)
    temple.save("photos/temple.jpg", quality=92)
    flower.save("photos/flower.png")
    flower.transpose(Image.ROTATE_90).resize((333, 417)).save("photos/tall.jpg")
    theirs = Peer(published(name)).outputs("photos")
    assert_close(f"{name}: outputs", predicted(name, "photos"), theirs, 1e-3)


def few_clothes(each):
    for path in resnet.photos().glob("train/*/*"):
        if int(path.stem) < each:
            copy = Path("clothes", *path.parts[-3:])
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
    return Path("clothes"), sorted(resnet.CLASSES.values())


@pytest.mark.parametrize(
    ("name", "size", "rate", "precision", "tolerance"),
    [
        ("facebook/dinov2-small", 56, 1e-5, "f32", 1e-3),
        ("timm/resnet18.a1_in1k", 40, 1e-3, "f64", 1e-6),
    ],
)
def test_twenty_steps_of_a_published_model(name, size, rate, precision, tolerance):
    """Both start from the folder of a run that has drawn a head, and has learnt nothing."""
    data, classes = few_clothes(24)
    train = ["train", "--data", data / "train", "--image-size", size, "--batch", 6, *PLAIN]
    scull(*train, "--model", name, "--lr", 0, "--steps", 1, "--out", "start")
    scull("export", "start", "--hf", "first")
    train += ["--model", "first", "--precision", precision]
    scull(*train, "--lr", rate, "--steps", STEPS, "--out", "run")
    dtype = {"f32": torch.float32, "f64": torch.float64}[precision]
    theirs = peers_losses(Peer("first"), data / "train", classes, 6, rate, dtype)
    assert_close(f"{name}: losses", losses_of("run"), theirs, tolerance)


@pytest.mark.parametrize(
    ("name", "size", "rate", "batch"),
    [
        ("timm/resnet18.a1_in1k", 64, 1e-3, 32),
        ("microsoft/resnet-18", 64, 1e-3, 32),
        ("facebook/dinov2-small", 56, 5e-5, 8),
    ],
)
def test_the_defaults_do_as_well_as_the_usual_recipe(name, size, rate, batch):
    """That is Trainer's: three epochs of AdamW, a linear decay and clipping at 1. For a ResNet it
    has PyTorch's learning rate, since Trainer's is far too low. Small pictures keep it quick."""
    data, classes = resnet.photos(), sorted(resnet.CLASSES.values())
    train = ["train", "--model", name, "--data", data, "--image-size", size]
    ours = scull(*train, "--out", "run")["test_accuracy"]

    scull(*train, "--lr", 0, "--steps", 1, "--lora", 1, "--out", "start")
    scull("export", "start", "--hf", "first")  # the published weights, a head and that size
    torch.manual_seed(0)
    peer = Peer("first")
    pixels, labels = peer.pixels(data / "train"), labels_of(data / "train", classes)
    batches = [rows for _ in range(3) for rows in torch.randperm(len(labels)).split(batch)]
    optimizer = torch.optim.AdamW(peer.model.train().parameters(), rate, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(peer(pixels[rows]), labels[rows]).backward()
        torch.nn.utils.clip_grad_norm_(peer.model.parameters(), 1)
        optimizer.step()
        schedule.step()
    theirs = accuracy_score(labels_of(data / "val", classes), peer.outputs(data / "val").argmax(1))
    print(f"\n{name}: held-out accuracy {ours:.3f}; the recipe's {theirs:.3f}", end="")
    assert ours > theirs - 0.02  # a standard error, on 300 pictures


if __name__ == "__main__":  # writes the references, after a change to the tiny models
    with tempfile.TemporaryDirectory() as scratch:
        pictures, lines = write_pictures(Path(scratch, "pictures")), []
        for name in CONFIGS:
            some = Peer(write_model(Path(scratch, name), name)).outputs(pictures)[::2, :3]
            lines.append(f' "{name}": {some.astype(float).round(6).tolist()}')
    REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
