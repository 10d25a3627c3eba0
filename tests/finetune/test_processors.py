"""The pixels that a model gets, beside those of Transformers' image processors and of timm."""

import importlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import timm
import transformers
from hub import fetch
from PIL import Image
from sklearn.datasets import load_sample_images

PROCESSORS = "Beit Bit Blip ChineseCLIP CLIP ConvNext DeiT DINOv3ViT EfficientNet Levit MobileNetV1"
PROCESSORS += " MobileNetV2 MobileViT Perceiver PoolFormer Pvt Segformer Siglip ViT"


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Two photographs, wide, tall, small and large, and with a transparent corner."""
    folder = tmp_path_factory.mktemp("photos")
    temple, flower = map(Image.fromarray, load_sample_images().images)
    temple.resize((600, 400)).save(folder / "wide.jpg", quality=95)
    flower.transpose(Image.ROTATE_90).resize((333, 517)).save(folder / "tall.png")
    flower.resize((101, 90)).save(folder / "small.webp")
    Image.fromarray(np.tile(temple, (6, 6, 1))).save(folder / "large.jpg", quality=95)
    flower.putalpha(Image.radial_gradient("L").resize(flower.size))
    flower.save(folder / "transparent.png")
    return folder


@pytest.fixture
def compare(photos, tmp_path, monkeypatch, request):
    """Given their way to prepare an image, the mean difference of the worst photo, in levels."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "cli")
    (tmp_path / "mirror.onnx").write_bytes(importlib.import_module("image_files").mirror())

    def difference(prepare):
        words = ["predict", tmp_path / "mirror.onnx", "--data", photos, "--out", tmp_path / "p.npz"]
        subprocess.run([os.environ["SCULL"], *words], check=True, capture_output=True)
        white, black = (prepare(Image.new("RGB", (64, 64), name)) for name in ("white", "black"))
        level = (white - black).max((1, 2), keepdims=True) / 255
        errors = {}
        with np.load(tmp_path / "p.npz") as file:
            for name, ours in zip(file["file"], file["output"], strict=True):
                image = Image.open(photos / name).convert("RGBA")
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
                theirs = prepare(image.convert("RGB"))
                errors[str(name)] = abs((ours.reshape(theirs.shape) - theirs) / level).mean()
        print(f"\n{request.node.name}:", *(f"{name} {x:.3f}" for name, x in errors.items()))
        return max(errors.values())

    return difference


def by_transformers(folder):
    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return lambda image: processor(image, return_tensors="pt")["pixel_values"][0].numpy()


def by_timm(settings):
    transform = timm.data.create_transform(**timm.data.resolve_data_config(pretrained_cfg=settings))
    return lambda image: transform(image).numpy()


@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_a_published_processor(compare, tmp_path, name):
    for file in "config.json", "preprocessor_config.json":
        shutil.copy(fetch(name, file) / file, tmp_path)
    assert compare(by_transformers(tmp_path)) < 1


@pytest.mark.parametrize("name", PROCESSORS.split())
@pytest.mark.parametrize("is_spelt_out", [True, False])
def test_a_processors_defaults(compare, tmp_path, name, is_spelt_out):
    processor = getattr(transformers, f"{name}ImageProcessor")()
    processor.save_pretrained(tmp_path)
    if not is_spelt_out:
        settings = {"image_processor_type": f"{name}ImageProcessor"}
        settings |= {"size": dict(processor.size)} if name == "Siglip" else {}
        (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    assert compare(by_transformers(tmp_path)) < 1


@pytest.mark.parametrize("resample", range(4))
def test_efficientnets_own_keys_and_each_filter(compare, tmp_path, resample):
    settings = {"rescale_offset": True, "rescale_factor": 1 / 127.5, "do_center_crop": True}
    transformers.EfficientNetImageProcessor(resample=resample, **settings).save_pretrained(tmp_path)
    assert compare(by_transformers(tmp_path)) < 1


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"crop_mode": "squash", "interpolation": "bilinear"},
        {"crop_mode": "border", "crop_pct": 1.0},
        {"crop_pct": 1.15, "interpolation": "lanczos"},
        {"input_size": [3, 160, 256], "interpolation": "hamming"},
        {"crop_pct": None, "interpolation": "box"},
    ],
    ids=str,
)
def test_timms_config(compare, tmp_path, changes):
    config = json.loads((fetch("timm/resnet18.a1_in1k", "config.json") / "config.json").read_text())
    config["pretrained_cfg"] |= changes
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert compare(by_timm(config["pretrained_cfg"])) < 1
