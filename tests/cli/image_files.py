"""Small images, written as cameras and editors write them, and models that take images."""

import re
import shlex
import struct
import zlib
from pathlib import Path

import numpy as np
from onnx_files import model, node, tensor, value
from PIL import Image

COLOURS = {"blue": (40, 60, 200), "green": (50, 190, 70), "red": (210, 50, 40)}


def scene(width=53, height=37, seed=0):
    """Smooth, with some grain, and different under every turn and flip."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(30, 226, (5, 6, 3), dtype="u1"))
    pixels = np.asarray(coarse.resize((width, height), Image.BICUBIC), int)
    return Image.fromarray((pixels + rng.integers(-9, 10, pixels.shape)).clip(0, 255).astype("u1"))


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def photos(folder, each=6, colours=COLOURS, seed=0):
    """A subfolder for each colour, of JPEG and PNG files in many sizes."""
    for number, (name, colour) in enumerate(colours.items()):
        for i in range(each):
            image = scene(20 + 3 * i, 40 - 2 * i, seed=(seed, number, i))
            image = Image.blend(image, Image.new("RGB", image.size, colour), 0.7)
            save(image, f"{folder}/{name}/{i}.{'png' if i % 2 else 'JPG'}")


def chunk(kind, data=b""):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(pixels, interlaced=False, after=b"", size=None):
    """What Pillow cannot write: 16-bit colour, interlacing, and chunks after the pixels."""
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*passes, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    rows = [row for y, x, down, across in passes for row in pixels[y::down, x::across]]
    data = b"".join(b"\0" + row.tobytes() for row in rows if row.size)
    kind = {1: 0, 2: 4, 3: 2, 4: 6}[pixels.shape[2]]
    size = size or pixels.shape[1::-1]
    head = struct.pack(">IIBBBBB", *size, 8 * pixels.itemsize, kind, 0, 0, interlaced)
    body = chunk(b"IHDR", head) + chunk(b"IDAT", zlib.compress(data)) + after + chunk(b"IEND")
    return b"\x89PNG\r\n\x1a\n" + body


def mirror(shape=("n", 3, "h", "w")):
    """Its output is its input, flattened."""
    return model([node("y = Flatten x")], [value("x", shape)])


def network(head="Gemm", ending=None, shape=("n", 3, 8, 8)):
    """A convolution, a batch norm and a head for five classes, spelt in one of several ways."""
    rng = np.random.default_rng(0)
    arrays = {"conv.weight": rng.normal(size=(8, 3, 3, 3)) / 5, "fc.bias": rng.normal(size=5)}
    arrays |= {f"bn.{name}": rng.uniform(0.5, 1, 8) for name in ("weight", "bias", "mean", "var")}
    weight = {"MatMul": (8, 5), "Conv": (5, 8, 1, 1)}.get(head, (5, 8))
    arrays["fc.weight"] = rng.normal(size=weight)
    logits = "z" if ending else "y"
    nodes = [node("a = Conv x conv.weight")]
    nodes += [node("b = BatchNormalization a bn.weight bn.bias bn.mean bn.var")]
    nodes += [node("c = Relu b"), node("d = GlobalAveragePool c"), node("e = Flatten d")]
    nodes += {
        "Gemm": [node(f"{logits} = Gemm e fc.weight fc.bias", transB=1)],
        "MatMul": [node("f = MatMul e fc.weight"), node(f"{logits} = Add fc.bias f")],
        "Transpose": [
            node("t = Transpose fc.weight"),
            node("f = MatMul e t"),
            node(f"{logits} = Add f fc.bias"),
        ],
        "Conv": [node("f = Conv d fc.weight fc.bias"), node(f"{logits} = Flatten f")],
    }[head]
    nodes += [node(f"y = {ending} z")] if ending else []
    return model(nodes, [value("x", shape)], [tensor(n, x.astype("f4")) for n, x in arrays.items()])


def guides_commands():
    guide = (Path(__file__).parents[2] / "docs/image-classifiers.md").read_text()
    lines = re.findall(r"^scull (.*)", guide.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
