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


def tiff(pixels, tile=None, planar=False, tags=()):
    """What Pillow cannot write: 16-bit colour, tiles and planes. The byte order is the array's."""
    order = ">" if pixels.dtype.byteorder == ">" else "<"
    height, width, channels = pixels.shape
    down, across = tile or (5, width)
    if tile:
        pixels = np.pad(pixels, ((0, -height % down), (0, -width % across), (0, 0)))
    planes = np.split(pixels, channels, 2) if planar else [pixels]
    corners = [(y, x) for y in range(0, height, down) for x in range(0, width, across)]
    blocks = [p[y : y + down, x : x + across].tobytes() for p in planes for y, x in corners]
    sizes = [len(block) for block in blocks]
    starts = list(8 + np.cumsum([0, *sizes[:-1]]))
    fields = {256: [width], 257: [height], 258: [8 * pixels.itemsize] * channels, 259: [1]}
    fields |= {262: [1 + (channels > 2)], 277: [channels], 284: [1 + planar]}
    if tile:
        fields |= {322: [across], 323: [down], 324: starts, 325: sizes}
    else:
        fields |= {273: starts, 278: [down], 279: sizes}
    body, entries = b"".join(blocks), b""
    for tag, values in sorted((fields | dict(tags)).items()):
        data = struct.pack(f"{order}{len(values)}I", *values)
        if len(values) > 1:
            body, data = body + data, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI", tag, 4, len(values)) + data
    head = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(entries) // 12) + entries + bytes(4)


def bmp(data, width, height, bits, compression=0, masks=(), palette=b""):
    """What Pillow cannot write: runs, bit fields, and rows from the top, with a negative height."""
    more = struct.pack(f"<{len(masks)}I", *masks) + bytes(52 * (len(masks) == 4))
    fields = (width, height, 1, bits, compression, len(data), 0, 0, len(palette) // 4, 0)
    head = struct.pack("<IiiHHIIiiII", 108 if len(masks) == 4 else 40, *fields) + more + palette
    return b"BM" + struct.pack("<III", 14 + len(head) + len(data), 0, 14 + len(head)) + head + data


def bitmaps():
    """Six by three pixels each."""
    rng = np.random.default_rng(0)
    palette, noise = rng.bytes(64), rng.bytes(72)
    bytes_in_runs = b"\3\1\0\3\2\4\5\0\0\0" + b"\2\7\0\2\1\1" + b"\3\x08\0\0\0\1"
    plain = "0101010204050000 0707000000000000 0000000808080000"
    halves_in_runs = b"\2\x12\0\4\x34\x56\0\0" + b"\6\xab\0\0" * 2 + b"\0\1"
    return {
        "runs of 8": bmp(bytes_in_runs, 6, 3, 8, 1, palette=palette),
        "plain 8": bmp(bytes.fromhex(plain), 6, 3, 8, palette=palette),
        "runs of 4": bmp(halves_in_runs, 6, 3, 4, 2, palette=palette),
        "nibbles": bmp(noise[:12], 6, 3, 4, palette=palette),
        "555": bmp(noise[:36], 6, 3, 16),
        "565": bmp(noise[:36], 6, -3, 16, 3, (0xF800, 0x7E0, 0x1F)),
        "alpha": bmp(noise, 6, -3, 32, 3, (0xFF0000, 0xFF00, 0xFF, 0xFF000000)),
    }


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
    guide = (Path(__file__).parents[2] / "docs/reference/images.md").read_text()
    lines = re.findall(r"^scull (.*)", guide.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]
