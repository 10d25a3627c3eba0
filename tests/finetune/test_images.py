"""timm/resnet18.a1_in1k with a new head on folders of photographs, beside PyTorch."""

import importlib
import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import resnet
import torch
from command import losses_of, scull
from safetensors.torch import load_file, save_file
from torch.nn.utils import fuse_conv_bn_eval

import onnx

STEPS = 20


def sculls_order(folder, items):
    """Of its first epoch: a model that says 0 to each item's number has its square as the loss."""
    np.savez(folder / "numbers.npz", input=np.zeros((items, 1)), target=np.arange(items) * 1.0)
    zeros = {"fc1.weight": torch.zeros(1, 1), "fc1.bias": torch.zeros(1)}
    save_file(zeros, folder / "zeros.safetensors")
    options = ["--data", folder / "numbers.npz", "--init", folder / "zeros.safetensors"]
    options += ["--lr", 0, "--batch", 1, "--epochs", 1, "--out", folder / "order"]
    scull("train", "--model", "mlp:hidden=0", *options)
    return torch.from_numpy(np.sqrt(losses_of(folder / "order")).round().astype(int))


def fold_norms(model):
    """As PyTorch's default export does."""
    for owner in list(model.modules()):
        for conv, norm in ("conv1", "bn1"), ("conv2", "bn2"), ("0", "1"):
            if isinstance(getattr(owner, norm, None), torch.nn.BatchNorm2d):
                setattr(owner, conv, fuse_conv_bn_eval(getattr(owner, conv), getattr(owner, norm)))
                setattr(owner, norm, torch.nn.Identity())


def tune_both(folder, file, size, batch, rate, frozen=False, precision="f32", photos=None):
    """Each one's losses, and its held-out accuracy before and after: Scull's, then PyTorch's."""
    photos, source = photos or resnet.photos(), resnet.exports() / file
    train = [
        "train",
        "--model",
        *([source] if file.endswith("onnx") else ["resnet18", "--init", source]),
    ]
    train += ["--data", photos, "--new-head", "--image-size", size, "--batch", batch]
    train += ["--optimizer", "adamw", "--schedule", "constant", "--precision", precision]
    before = scull(*train, "--train", "fc.*", "--lr", 0, "--steps", 1, "--out", folder / "start")
    train += ["--train", "fc.*"] * frozen
    after = scull(*train, "--lr", rate, "--steps", STEPS, "--out", folder / "run")
    ours = losses_of(folder / "run"), before["test_accuracy"], after["test_accuracy"]

    dtype = {"f32": torch.float32, "f64": torch.float64}[precision]
    model, start = resnet.pretrained(), load_file(folder / "start/model.safetensors")
    if file == "default.onnx":
        fold_norms(model)
    model.requires_grad_(not frozen)
    model.fc = torch.nn.Linear(512, len(resnet.CLASSES))
    model.to(dtype).fc.load_state_dict({name: start[f"fc.{name}"] for name in ("weight", "bias")})
    images, labels = resnet.load(photos / "train", size)
    held, held_labels = resnet.load(photos / "val", size)

    @torch.no_grad()
    def accuracy():
        right = model.eval()(resnet.normalised(held.to(dtype))).argmax(1) == held_labels
        return right.double().mean().item()

    first, losses = accuracy(), []
    model.train(not frozen)  # a frozen norm keeps its statistics
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0)
    for rows in sculls_order(folder, len(labels)).split(batch)[:STEPS]:
        optimizer.zero_grad()
        logits = model(resnet.normalised(images[rows].to(dtype)))
        loss = torch.nn.functional.cross_entropy(logits, labels[rows])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    theirs = np.array(losses), first, accuracy()
    difference = abs(ours[0] - theirs[0]).max()
    print(f"\n{file}, frozen={frozen}, {precision}: losses differ by {difference:.2g}")
    print("accuracy {:.3f} to {:.3f}; PyTorch's {:.3f} to {:.3f}".format(*ours[1:], *theirs[1:]))
    return ours, theirs


@pytest.mark.parametrize(
    ("file", "rate", "frozen", "tolerance"),
    [
        ("model.onnx", 1e-2, True, 1e-4),
        ("model.safetensors", 1e-2, True, 1e-4),
        ("model.onnx", 1e-3, False, 0.15),
        ("model.onnx", 1.5e-4, False, 0.02),
        ("default.onnx", 1e-5, False, 0.005),
    ],
)
def test_it_learns_as_in_pytorch_and_its_export_runs(tmp_path, file, rate, frozen, tolerance):
    """Where all is trained, f32's rounding is magnified; the next test shows that is all."""
    ours, theirs = tune_both(tmp_path, file, 64, 32, rate, frozen)
    assert np.allclose(ours[0][:1], theirs[0][:1], rtol=0, atol=1e-5)
    assert np.allclose(ours[0], theirs[0], rtol=0, atol=tolerance)
    assert ours[2] - ours[1] > max(theirs[2] - theirs[1] - 0.02, 0.2)

    held = resnet.photos() / "val"
    scull("export", tmp_path / "run", "--out", tmp_path / "tuned.onnx")
    scull("predict", tmp_path / "run", "--data", held, "--out", tmp_path / "p.npz")
    onnx.checker.check_model(tmp_path / "tuned.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "tuned.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["scull.classes"]) == sorted(resnet.CLASSES.values())
    rules = json.loads(metadata["scull.image"])
    assert rules["interpolation"] == "bicubic"
    pixels = resnet.load(held, rules["height"])[0].numpy()
    name, pairs = session.get_inputs()[0].name, np.split(pixels, 150)  # default.onnx takes only two
    logits = np.concatenate([session.run(None, {name: pair})[0] for pair in pairs])
    assert session.get_outputs()[0].shape[1] == len(resnet.CLASSES)
    difference = abs(logits - np.load(tmp_path / "p.npz")["output"]).max()
    print(f"ONNX Runtime's logits differ by {difference:.2g}")
    assert difference < 1e-3


def test_all_its_losses_are_pytorchs_in_f64(tmp_path):
    photos = tmp_path / "photos"
    shutil.copytree(
        resnet.photos() / "val", photos / "val", ignore=shutil.ignore_patterns("1[3-9]*")
    )
    (photos / "train").symlink_to(resnet.photos() / "train")
    ours, theirs = tune_both(tmp_path, "model.onnx", 40, 6, 1e-3, precision="f64", photos=photos)
    assert np.allclose(ours[0], theirs[0], rtol=0, atol=1e-9)


def test_the_guides_commands_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "cli")
    Path("resnet18").symlink_to(resnet.exports())
    for path in resnet.photos().glob("train/*/00[0-3].*"):
        folder = Path("new" if path.stem == "000" else "photos", path.parent.name)
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    for words in importlib.import_module("image_files").guides_commands():
        scull(*words, *["--batch", 4, "--stop-after", 2] * (words[0] == "train"))
    assert Path("predictions.csv").read_text().splitlines()[1].startswith("pullover/000.png,")
