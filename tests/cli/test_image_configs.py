"""A publisher's config beside the model. Each case spells out its steps with Pillow;
tests/finetune/test_processors.py compares with Transformers and timm themselves."""

import json
from pathlib import Path

import numpy as np
import pytest
from image_files import mirror, network, photos, save, scene
from PIL import Image
from test_image_files import seen

IMAGENET = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
CLIP = np.array([0.48145466, 0.4578275, 0.40821073]), np.array([0.26862954, 0.26130258, 0.27577711])
STATED = {"image_mean": list(IMAGENET[0]), "image_std": list(IMAGENET[1])}


def processor(name, **keys):
    return {"preprocessor_config.json": {"image_processor_type": f"{name}ImageProcessor", **keys}}


def timm(**keys):
    return {
        "config.json": {"architecture": "x", "pretrained_cfg": {"input_size": [3, 16, 16]} | keys}
    }


def pixels(size, box=None, how=Image.BICUBIC, levels=IMAGENET, fill=(0, 0, 0), source=None):
    """Of the 53x37 scene. A box that reaches outside is padded."""
    resized = scene().crop(source).resize(size, how)
    left, top, right, bottom = box or (0, 0, *size)
    item = Image.new("RGB", (right - left, bottom - top), fill)
    item.paste(resized, (-left, -top))
    return ((np.asarray(item) / 255 - levels[0]) / levels[1]).transpose(2, 0, 1)


CASES = {
    "ResNet": (
        {
            "preprocessor_config.json": {"feature_extractor_type": "ConvNextFeatureExtractor"}
            | {"size": 16, "crop_pct": 0.875, "resample": 3}
            | STATED
        },
        pixels((25, 18), (4, 1, 20, 17)),
    ),
    "large ConvNeXt": (processor("ConvNext"), pixels((384, 384), levels=(0.5, 0.5))),
    "DINOv2": (
        processor(
            "Bit", size={"shortest_edge": 19}, crop_size={"height": 16, "width": 16}, **STATED
        ),
        pixels((27, 19), (5, 1, 21, 17)),
    ),
    "named by the model": (
        {
            "config.json": {"model_type": "clip"},
            "preprocessor_config.json": {"size": 16, "crop_size": 16},
        },
        pixels((22, 16), (3, 0, 19, 16), levels=CLIP),
    ),
    "within a processor": (
        {"processor_config.json": {"image_processor": processor("ViT", size=9).popitem()[1]}},
        pixels((9, 9), how=Image.BILINEAR, levels=(0.5, 0.5)),
    ),
    "DeiT": (
        processor("DeiT", size=20, crop_size=16, resample=1),
        pixels((20, 20), (2, 2, 18, 18), Image.LANCZOS, (0.5, 0.5)),
    ),
    "not resized": (
        processor("DeiT", do_resize=False, crop_size=40, do_normalize=False, do_rescale=False),
        pixels((53, 37), (6, -1, 46, 39), levels=(0, 1 / 255)),
    ),
    "EfficientNet": (
        processor("EfficientNet", size=16, resample=0, rescale_offset=True, rescale_factor=2 / 255),
        pixels((16, 16), how=Image.NEAREST, levels=(0.75, 0.125)),
    ),
    "MobileViT": (
        processor("MobileViT", size=14, crop_size=16),
        pixels((20, 14), (2, -1, 18, 15), levels=(0, 1))[::-1],
    ),
    "LeViT": (processor("Levit", size=14, crop_size=14), pixels((22, 16), (4, 1, 18, 15))),
    "PoolFormer": (
        processor("PoolFormer", size=18, crop_size=18),
        pixels((28, 20), (5, 1, 23, 19)),
    ),
    "Perceiver": (
        processor("Perceiver", size=8, crop_size=16),
        pixels((8, 8), source=(17, 9, 35, 27)),
    ),
    "timm": (timm(crop_pct=0.84, test_crop_pct=1.0), pixels((27, 19), (6, 2, 22, 18))),
    "timm's defaults": (
        {"config.json": {"input_size": [3, 16, 16]}},
        pixels((25, 18), (4, 1, 20, 17)),
    ),
    "timm, oblong": (timm(input_size=[3, 18, 12], crop_pct=1), pixels((26, 18), (7, 0, 19, 18))),
    "timm, squash": (timm(crop_mode="squash"), pixels((18, 18), (1, 1, 17, 17))),
    "timm, border": (
        timm(crop_mode="border", crop_pct=1),
        pixels((16, 11), (0, -2, 16, 14), fill=(124, 116, 104)),
    ),
}


def publish(files):
    for name, content in files.items():
        Path(name).write_text(json.dumps(content))


@pytest.mark.parametrize("name", CASES)
def test_the_pixels_are_the_publishers(scull, name):
    files, wanted = CASES[name]
    publish(files)
    save(scene(), "in/a.png")
    np.testing.assert_allclose(seen(scull, "", wanted.shape)["a.png"], wanted, rtol=1e-6, atol=1e-5)


def test_another_size_keeps_the_share_that_is_shown(scull):
    save(scene(), "in/a.png")
    publish(processor("Bit", size=256, crop_size=224, **STATED))
    wanted = pixels((22, 16), (4, 1, 18, 15))
    for options, model in ("--image-size 14", None), ("", mirror(("n", 3, 14, 14))):
        assert np.allclose(seen(scull, options, (3, 14, 14), model)["a.png"], wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("files", "key"),
    [
        (processor("Donut"), "DonutImageProcessor"),
        (processor("ViT", do_pad=True), "'do_pad'"),
        (processor("ViT", crop_pct=0.9), "'crop_pct'"),
        (processor("ViT", size={"shortest_edge": 8}), "'size'"),
        (processor("Bit", size={"shortest_edge": 8, "longest_edge": 9}), "'longest_edge'"),
        (processor("ViT", do_resize=False), "'do_resize'"),
        (processor("ViT", do_center_crop=True), "'crop_size'"),
        (processor("ViT", resample=7), "'resample'"),
        (processor("ViT", do_normalize="no"), "'do_normalize'"),
        (processor("ViT", image_mean=[0, 0, 0, 0]), "'image_mean'"),
        ({"preprocessor_config.json": {"size": 9, "crop_size": 8}}, "'size'"),
        (timm(crop_border_pixels=4), "'crop_border_pixels'"),
        (timm(interpolation="random"), "'interpolation'"),
        (timm(crop_mode="rrc"), "'crop_mode'"),
        (timm(input_size=[4, 8, 8]), "'input_size'"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(scull, files, key):
    publish(files)
    save(scene(), "in/a.png")
    Path("mirror.onnx").write_bytes(mirror())
    scull.refuses("predict mirror.onnx --data in --out p.npz", *files, key, "--image-size")
    item = seen(scull, "--image-size 4 --mean 0 --std 1", (3, 4, 4))["a.png"]
    assert np.allclose(item, pixels((4, 4), how=Image.BILINEAR, levels=(0, 1)), atol=1e-6)


@pytest.mark.parametrize("name", ["MobileViT", "Perceiver", "timm, border", "DINOv2"])
def test_a_run_and_its_export_keep_the_rules(scull, name):
    photos("photos", each=2)
    Path("net.onnx").write_bytes(network(shape=("n", 3, "h", "w")))
    publish(CASES[name][0])
    scull("predict net.onnx --data photos --out first.npz")
    for number, folder in enumerate(sorted(Path("photos").iterdir())):
        folder.rename(f"photos/{number}")
    options = "--train fc.* --augment crop,flip --lr 0 --steps 2"
    scull(f"train --model net.onnx --data photos {options} --out run")
    for file in CASES[name][0]:
        Path(file).unlink()
    scull("export run --out tuned.onnx")
    for model in "run", "tuned.onnx":
        scull(f"predict {model} --data photos --out p.npz")
        assert np.allclose(np.load("p.npz")["output"], np.load("first.npz")["output"], atol=1e-5)
