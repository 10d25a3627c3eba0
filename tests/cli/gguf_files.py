"""GGUF files as plain data, so that a test can look into one or write one that is amiss."""

import io
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hf_files import CONFIGS, config_of, weights_of, write_model

NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
U32, F32, BOOL, STRING, LIST = 4, 6, 7, 8, 9
# GGUF's number, the values and bytes of a block, and where its f16 scales are.
TYPES = {
    "F32": (0, 1, 4, []),
    "F16": (1, 1, 2, []),
    "BF16": (30, 1, 2, []),
    "Q4_0": (2, 32, 18, [0]),
    "Q4_1": (3, 32, 20, [0, 2]),
    "Q5_0": (6, 32, 22, [0]),
    "Q5_1": (7, 32, 24, [0, 2]),
    "Q8_0": (8, 32, 34, [0]),
    "IQ4_NL": (20, 32, 18, [0]),
    "Q2_K": (10, 256, 84, [80, 82]),
    "Q3_K": (11, 256, 110, [108]),
    "Q4_K": (12, 256, 144, [0, 2]),
    "Q5_K": (13, 256, 176, [0, 2]),
    "Q6_K": (14, 256, 210, [208]),
    "IQ2_XXS": (16, 256, 66, [0]),
}
QUANTIZED = [name for name, kind in TYPES.items() if kind[3] and name != "IQ2_XXS"]


@dataclass
class Tensor:
    type: str
    shape: tuple
    data: bytes

    def values(self):
        assert self.type == "F32"
        return np.frombuffer(self.data, "<f4").reshape(self.shape)


def size_of(kind, shape):
    _, values, size, _ = TYPES[kind]
    return int(np.prod(shape)) // values * size


def random_blocks(kind, shape, name=""):
    """Any bytes, but for scales that keep the values near 0.05."""
    generator = np.random.RandomState(zlib.crc32((kind + name).encode()))
    blocks = np.frombuffer(generator.bytes(size_of(kind, shape)), "u1").reshape(-1, TYPES[kind][2])
    blocks = blocks.copy()
    largest = {"Q8_0": 128, "IQ4_NL": 128, "Q6_K": 2048}.get(kind, 512 if "K" in kind else 16)
    for at in TYPES[kind][3]:
        scales = generator.uniform(-0.15, 0.15, (len(blocks), 1)) / largest
        blocks[:, at : at + 2] = scales.astype("<f2").view("u1")
    return Tensor(kind, shape, blocks.tobytes())


def packed(kind, value):
    if kind == STRING:
        raw = value.encode() if isinstance(value, str) else value
        return struct.pack("<Q", len(raw)) + raw
    if kind == LIST:
        item, items = value
        return struct.pack("<IQ", item, len(items)) + b"".join(packed(item, x) for x in items)
    return struct.pack("<" + NUMBERS[kind], value)


def unpacked(file, kind):
    if kind == STRING:
        return file.read(unpacked(file, 10)).decode()
    if kind == LIST:
        item = unpacked(file, U32)
        return item, [unpacked(file, item) for _ in range(unpacked(file, 10))]
    return struct.unpack("<" + NUMBERS[kind], file.read(struct.calcsize(NUMBERS[kind])))[0]


def padded(data):
    return data + bytes(-len(data) % 32)


@dataclass
class File:
    keys: dict  # each value is (type, value), and a list's value is (type, items)
    tensors: dict

    @classmethod
    def read(cls, path):
        file = io.BytesIO(Path(path).read_bytes())
        magic, version, tensor_count, key_count = struct.unpack("<4sIQQ", file.read(24))
        assert (magic, version) == (b"GGUF", 3)
        keys, places, tensors = {}, [], {}
        for _ in range(key_count):
            key, kind = unpacked(file, STRING), unpacked(file, U32)
            keys[key] = kind, unpacked(file, kind)
        for _ in range(tensor_count):
            name = unpacked(file, STRING)
            shape = [unpacked(file, 10) for _ in range(unpacked(file, U32))]
            places.append((name, tuple(shape[::-1]), unpacked(file, U32), unpacked(file, 10)))
        start = -file.tell() // 32 * -32
        for name, shape, number, offset in places:
            kind = next(kind for kind, row in TYPES.items() if row[0] == number)
            file.seek(start + offset)
            tensors[name] = Tensor(kind, shape, file.read(size_of(kind, shape)))
        return cls(keys, tensors)

    def __getitem__(self, key):
        return self.keys[key][1]

    def __bytes__(self):
        header, offset = struct.pack("<4sIQQ", b"GGUF", 3, len(self.tensors), len(self.keys)), 0
        for key, (kind, value) in self.keys.items():
            header += packed(STRING, key) + packed(U32, kind) + packed(kind, value)
        for name, t in self.tensors.items():
            header += packed(STRING, name) + struct.pack(
                f"<I{len(t.shape)}QIQ", len(t.shape), *t.shape[::-1], TYPES[t.type][0], offset
            )
            offset += len(padded(t.data))
        return padded(header) + b"".join(padded(t.data) for t in self.tensors.values())

    def write(self, path):
        Path(path).write_bytes(bytes(self))
        return path

    def with_random_blocks(self, kind):
        return File(
            self.keys,
            {
                name: random_blocks(kind, t.shape, name) if len(t.shape) == 2 else t
                for name, t in self.tensors.items()
            },
        )


def write_followed(folder, variant, is_wide=False, **changes):
    """A folder whose model llama.cpp can follow. A wide one's rows are whole blocks of any type."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "n_embd": 256, "head_dim": 64}
    if is_wide:
        changes |= {key: size for key, size in sizes.items() if key in CONFIGS[variant]}
    if variant.startswith("gemma"):
        changes["query_pre_attn_scalar"] = changes.get("head_dim", CONFIGS[variant]["head_dim"])
    weights = weights_of(config_of(variant, **changes))
    if is_wide:
        weights = {name: w / 4 if w.ndim == 2 else w for name, w in weights.items()}
    return write_model(folder, variant, weights=weights, **changes)
