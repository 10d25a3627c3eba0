"""What a model gets from image files, beside what Pillow makes of them."""

import json
from pathlib import Path

import numpy as np
import pytest
from image_files import bitmaps, bmp, chunk, mirror, png, save, scene, tiff
from PIL import Image, ImageOps

RAW = "--mean 0 --std 0.00392156862745098"


def seen(scull, options="--image-size 12x16", shape=(3, 12, 16), model=None, **more):
    """For each file in in/, the item that a model gets."""
    Path("mirror.onnx").write_bytes(model or mirror())
    scull(f"predict mirror.onnx --data in --out seen.npz {options}", **more)
    with np.load("seen.npz") as file:
        return dict(zip(file["file"], file["output"].reshape(-1, *shape), strict=True))


def pillows(image, size=(16, 12), how=Image.BILINEAR):
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize(size, how)).transpose(2, 0, 1)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("how", ["bilinear", "bicubic", "nearest", "lanczos", "box", "hamming"])
def test_every_kind_of_file_gives_pillows_pixels(scull, how):
    image = scene()
    for mode in ("RGB", "L", "LA", "RGBA", "P", "1"):
        save(image.convert(mode), f"in/{mode}.PNG")
    save(image.quantize(16), "in/few.png", bits=4, transparency=3)
    for mode in ("RGB", "L", "CMYK"):
        save(image.convert(mode), f"in/{mode}.jpeg")
    inks = np.dstack([np.asarray(image), np.asarray(scene(seed=1))[..., 0]])
    save(Image.frombytes("CMYK", image.size, inks.tobytes()), "in/black ink.jpg")
    save(image, "in/progressive.JPG", progressive=True, subsampling=0)
    save(image, "in/is a png.jpg", format="PNG")
    save(image, "in/no ending", format="JPEG")
    for width, height in (1, 1), (5, 3), (16, 12), (300, 2):
        save(scene(width, height), f"in/{width}.png")
    Path("in/interlaced.png").write_bytes(png(np.asarray(image), interlaced=True))
    Path("in/tiny interlaced.png").write_bytes(png(np.asarray(scene(3, 2)), interlaced=True))
    wanted = {path.name: Image.open(path) for path in Path("in").iterdir()}
    whole = Path("in/RGB.jpeg").read_bytes()
    oddities = {"trailer": whole + b"video", "no end": whole[:-2]}
    oddities["padded"] = whole.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    for name, content in oddities.items():
        Path(f"in/{name}.jpg").write_bytes(content)
        wanted[f"{name}.jpg"] = wanted["RGB.jpeg"]

    items = seen(scull, f"--image-size 12x16 --interpolation {how} {RAW}")
    assert list(items) == sorted(wanted)
    for name, item in items.items():
        expected = pillows(wanted[name], how=getattr(Image, how.upper()))
        assert np.array_equal(item.round(), expected), name


def test_webp_tiff_and_bmp_give_pillows_pixels(scull):
    image = scene()
    save(image, "in/lossy.webp")
    save(image, "in/lossless.WEBP", lossless=True)
    for mode in ("RGB", "RGBA", "L", "P", "1"):
        save(image.convert(mode), f"in/{mode}.bmp")
        save(image.convert(mode), f"in/{mode}.tif")
    for how in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"):
        save(image, f"in/{how}.tiff", compression=how)
    save(image.convert("1"), "in/fax.tif", compression="group4")
    save(image.convert("CMYK"), "in/inks.tif")
    save(image.convert("RGBX"), "in/padded.tif")
    Path("in/tiles.tif").write_bytes(tiff(np.asarray(image), tile=(16, 32)))
    Path("in/planes.tif").write_bytes(tiff(np.asarray(image), planar=True))
    Path("in/negative.tif").write_bytes(tiff(np.asarray(image)[..., :1], tags={262: [0]}))
    for name, content in bitmaps().items():
        Path(f"in/{name}.bmp").write_bytes(content)
    for form in "WEBP", "TIFF", "BMP":
        save(image, f"in/is a {form}.jpg", format=form)
    items = seen(scull, f"--image-size 12x16 {RAW}")
    assert list(items) == sorted(path.name for path in Path("in").iterdir())
    # Pillow 9 misreads a jump between runs.
    assert np.array_equal(items.pop("runs of 8.bmp"), items["plain 8.bmp"])
    for name, item in items.items():
        assert np.array_equal(item.round(), pillows(Image.open(f"in/{name}"))), name


def test_what_is_transparent_is_laid_on_white(scull):
    shape = scene(seed=1).getchannel(0).point(lambda x: 3 * x - 256)
    ink, coloured = Image.new("RGB", shape.size), scene()
    ink.putalpha(shape)
    coloured.putalpha(shape)
    for ending in "png", "webp", "tif":
        save(ink, f"in/ink.{ending}", lossless=True)
        save(coloured, f"in/coloured.{ending}")
    save(ink.convert("LA"), "in/grey.png")
    save(ink.convert("LA"), "in/grey.tif")
    save(coloured.quantize(32), "in/palette.png")
    save(shape, "in/keyed.png", transparency=0)
    Path("in/interlaced.png").write_bytes(png(np.asarray(ink), interlaced=True))
    wanted = {path.name: pillows(Image.open(path)) for path in Path("in").iterdir()}
    assert wanted["ink.png"].std() > 20
    premultiplied = np.asarray(coloured.convert("RGBa"))
    Path("in/premultiplied.tif").write_bytes(tiff(premultiplied, tags={338: [1]}))
    wanted["premultiplied.tif"] = wanted["coloured.png"]
    # On white, these two would be blank.
    save(Image.merge("LA", [Image.new("L", shape.size, 255), shape]), "in/chalk.png")
    wanted["chalk.png"] = pillows(shape)
    masks = 0xFF0000, 0xFF00, 0xFF, 0xFF000000
    Path("in/unused alpha.bmp").write_bytes(bmp(b"\1\2\3\0", 1, 1, 32, 3, masks))
    wanted["unused alpha.bmp"] = pillows(Image.new("RGB", (1, 1), (3, 2, 1)))
    for name, item in seen(scull, f"--image-size 12x16 {RAW}").items():
        assert abs(item - wanted.pop(name)).max() < 1.01, name
    assert not wanted


def test_all_16_bits_reach_the_model(scull):
    levels = np.random.default_rng(0).integers(0, 65536, (24, 32, 4))
    levels[..., 0] >>= 6
    grey, colour, alpha = levels[..., :1], levels[..., :3], levels[..., 3:] / 65535
    Path("in").mkdir()
    wanted = {}
    for name, (stored, shown) in {
        "grey": (grey, grey),
        "colour": (colour, colour),
        "grey, alpha": (levels[..., ::3], grey * alpha + 65535 * (1 - alpha)),
        "colour, alpha": (levels, colour * alpha + 65535 * (1 - alpha)),
    }.items():
        big, tags = stored.astype(">u2"), {338: [2]} if "alpha" in name else {}
        for ending, content in {
            ".png": png(big),
            " interlaced.png": png(big, interlaced=True),
            ".tif": tiff(big, tags=tags),
            " tiled.tif": tiff(stored.astype("<u2"), (16, 16), planar=True, tags=tags),
        }.items():
            Path("in", name + ending).write_bytes(content)
            wanted[name + ending] = np.broadcast_to(shown, colour.shape).transpose(2, 0, 1)
    for size in (24, 32), (12, 20):
        options = "--image-size {}x{} --mean 0 --std 1".format(*size)
        items = seen(scull, options, (3, *size))
        for name, planes in wanted.items():
            floats = [Image.fromarray(plane.astype("f4")) for plane in planes]
            resized = [np.asarray(plane.resize(size[::-1], Image.BILINEAR)) for plane in floats]
            assert abs(items[name] * 65535 - resized).max() < (0.6 if size[0] == 24 else 1.6), name


def test_exif_turns_the_image_upright(scull):
    for orientation in range(1, 9):
        save(scene(), f"in/{orientation}.png", exif=turned(orientation))
        save(scene(), f"in/{orientation}.jpg", exif=turned(orientation))
        save(scene(), f"in/{orientation}.webp", exif=turned(orientation))
    wanted = {p.name: ImageOps.exif_transpose(Image.open(p)) for p in Path("in").iterdir()}
    for orientation in range(1, 9):
        for mode in "RGB", "CMYK":
            name = f"{orientation}{mode}.tif"
            save(scene().convert(mode), f"in/{name}", tiffinfo={0x0112: orientation})
            wanted[name] = wanted[f"{orientation}.png"]
    late = chunk(b"eXIf", turned(6)[6:])
    Path("in/late.png").write_bytes(png(np.asarray(scene()), after=late))
    save(scene(), "in/nonsense.png", exif=turned(9))
    wanted |= {"late.png": wanted["6.png"], "nonsense.png": scene()}
    for name, item in seen(scull, f"--image-size 12x16 {RAW}").items():
        assert abs(item - pillows(wanted[name])).max() < 1.01, name  # the passes' order differs


def test_a_large_jpeg_is_decoded_smaller_with_the_same_bits_on_any_processor(scull, monkeypatch):
    for width, orientation in (163, 1), (330, 3), (870, 6):
        save(scene(width, width * 3 // 4), f"in/{width}.jpg", exif=turned(orientation))
    noise = np.random.default_rng(0).integers(0, 256, (8, 11, 3), "u1")
    save(Image.fromarray(noise).resize((66, 48), Image.NEAREST), "in/detailed.jpg")
    items = seen(scull, f"--image-size 12x16 {RAW}")
    for name, item in items.items():
        errors = abs(item - pillows(ImageOps.exif_transpose(Image.open(f"in/{name}"))))
        assert errors.mean() < 1 and errors.max() < 6, name
    monkeypatch.setenv("JSIMD_FORCENONE", "1")
    for name, item in seen(scull, f"--image-size 12x16 {RAW} --threads 3").items():
        assert np.array_equal(item, items[name])


def test_a_center_crop_is_torchvisions(scull):
    save(scene(53, 37), "in/wide.png")
    save(scene(37, 57), "in/tall.png")
    items = seen(scull, f"--image-size 16 --center-crop 0.875 {RAW}", (3, 16, 16))
    assert np.array_equal(items["wide.png"].round(), pillows(scene(), (25, 18))[:, 1:17, 4:20])
    tall = pillows(scene(37, 57), (18, 27))
    assert np.array_equal(items["tall.png"].round(), tall[:, 6:22, 1:17])


def test_the_model_then_its_configuration_then_imagenet_decide(scull):
    save(scene(), "in/a.png")

    def check(size, mean, std, how=Image.BILINEAR, options="", model=None):
        item = seen(scull, options, (3, size, size), model)["a.png"].transpose(1, 2, 0)
        pixels = np.asarray(scene().resize((size, size), how))
        assert np.allclose(item, (pixels / 255 - mean) / std, atol=1e-6)

    check(6, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], model=mirror(("n", 3, 6, 6)))
    timm = {"input_size": [3, 9, 9], "mean": [0.1, 0.2, 0.3], "crop_mode": "squash", "crop_pct": 1}
    Path("config.json").write_text(json.dumps({"pretrained_cfg": timm | {"std": [1, 2, 3]}}))
    check(9, [0.1, 0.2, 0.3], [1, 2, 3], Image.BICUBIC)
    check(6, [0.1, 0.2, 0.3], 4, Image.BICUBIC, "--std 4", mirror(("n", 3, 6, 6)))
    other = {"size": {"height": 7, "width": 7}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    Path("preprocessor_config.json").write_text(json.dumps(other))
    check(7, 0.5, 0.25)


def test_a_model_may_want_grey_or_its_channels_last(scull):
    save(scene(), "in/a.png")
    last = seen(scull, RAW, (12, 16, 3), mirror(("n", 12, 16, 3)))["a.png"]
    assert np.array_equal(last.round().transpose(2, 0, 1), pillows(scene()))
    grey = seen(scull, RAW, (12, 16), mirror(("n", 1, 12, 16)))["a.png"]
    assert abs(grey - pillows(scene().convert("L"))[0]).max() < 1.01


def test_each_file_that_cannot_be_used_is_named(scull):
    Path("mirror.onnx").write_bytes(mirror(("n", 3, 4, 4)))
    save(scene(), "in/good.jpg")
    save(scene(), "whole.png")
    save(scene(), "whole.jpg", progressive=True)
    jpeg, whole = Path("in/good.jpg").read_bytes(), Path("whole.png").read_bytes()
    progressive, frame = Path("whole.jpg").read_bytes(), jpeg.index(b"\xff\xc0") + 5
    broken = {"cut.jpg": jpeg[:-200], "header.jpg": jpeg[:100], "cut.png": whole[:-300]}
    broken |= {"scans.jpg": progressive[: progressive.rindex(b"\xff\xda")], "empty.png": b""}
    broken |= {"page.jpg": b"<html>", "flipped.png": whole[:200] + b"\0\1" + whole[202:]}
    broken["huge.png"] = png(np.zeros((1, 1, 3), "u1"), size=(20000, 20000))
    broken["huge.jpg"] = jpeg[:frame] + b"\xf0\0\xf0\0" + jpeg[frame + 4 :]
    broken |= {"phone.HEIC": b"\0\0\0\x18ftypheic", "moving.jpg": b"GIF89a", "a.bmp": b"BM"}
    for ending in "webp", "tif", "bmp":
        save(scene(), f"whole.{ending}")
        broken[f"cut.{ending}"] = Path(f"whole.{ending}").read_bytes()[:-300]
        if ending != "bmp":
            save(scene(), f"two.{ending}", save_all=True, append_images=[scene(seed=1)])
            broken[f"two.{ending}"] = Path(f"two.{ending}").read_bytes()
    broken["raw.NEF"], broken["huge.bmp"] = Path("whole.tif").read_bytes(), bmp(b"0", 1, 2**20, 24)
    broken["bare.bmp"] = bmp(b"\0\1", 16000, 16000, 8, 1)
    broken["floats.tif"] = tiff(np.zeros((2, 2, 1), "f4"), tags={339: [3]})
    broken["infrared.tif"] = tiff(np.arange(16, dtype="u1").reshape(2, 2, 4))
    broken["bands.tif"] = tiff(np.zeros((2, 2, 5), "u2"))
    strays = {"Thumbs.db": b"\xd0\xcf", "notes.txt": b"", "._good.jpg": b"\0\5"}
    for name, content in (broken | strays | {"\x1b[2J.png": b""}).items():
        Path("in", name).write_bytes(content)
    Path("in/link.png").symlink_to("nowhere")

    command = "predict mirror.onnx --data in --out p.csv"
    refusal = scull(command, status=1).stderr
    assert f"unreadable images: {len(broken) + 2}" in refusal and "--skip-unreadable" in refusal
    assert not Path("p.csv").exists()
    for told in refusal, scull(command, "--skip-unreadable").stderr:
        for name in (*broken, "link.png", "\\x1b[2J.png"):
            assert told.count(f"in/{name}: ") == 1, name
        assert "no images are ignored: 2, such as Thumbs.db" in told and "\x1b" not in told
        assert "20000x20000 pixels" in told and "61440x61440 pixels" in told
        assert all(
            cause in told for cause in ("an animation", "several pages", "floats,", "bands ")
        )
        assert all("in/" in line or "in: " in line for line in told.splitlines())  # no library's
    assert [line.split(",")[0] for line in Path("p.csv").read_text().splitlines()] == [
        "file",
        "good.jpg",
    ]


def test_damage_anywhere_in_a_file_is_survived(scull):
    Path("mirror.onnx").write_bytes(mirror(("n", 3, 4, 4)))
    rng = np.random.default_rng(0)
    save(scene(20, 20), "in/a.jpg", exif=turned(6))
    save(scene(20, 20).convert("CMYK"), "in/b.jpg", progressive=True)
    save(scene(20, 20).convert("P"), "in/c.png", exif=turned(6))
    save(scene(20, 20), "in/d.webp", exif=turned(6), lossless=True)
    save(scene(20, 20), "in/e.tif")
    save(scene(20, 20).convert("P"), "in/f.tif", compression="tiff_lzw")
    save(scene(20, 20), "in/g.bmp")
    for path in list(Path("in").iterdir()):
        for i in range(60):
            content = bytearray(path.read_bytes())
            content[rng.integers(8, len(content) if i % 2 else 220)] = rng.integers(256)
            Path(f"in/{i}{path.name}").write_bytes(content)
    done = scull("predict mirror.onnx --data in --out p.npz --skip-unreadable --json")
    assert json.loads(done.stdout)["items"] + done.stderr.count("warning: left out") == 7 * 61
    assert all("in/" in line or "in: " in line for line in done.stderr.splitlines())
