"""The file of stored cases: JSON Lines, compressed, with each array and model in hex."""

import json
import lzma
from pathlib import Path

import numpy as np

PATH = Path(__file__).with_name("stored.jsonl.xz")


def encode(x):
    if isinstance(x, bytes):
        return {"hex": x.hex()}
    return {"hex": x.tobytes().hex(), "dtype": x.dtype.name, "shape": x.shape}


def decode(fields):
    if "hex" not in fields:
        return fields
    data = bytes.fromhex(fields["hex"])
    if "dtype" not in fields:
        return data
    return np.frombuffer(data, fields["dtype"]).reshape(fields["shape"])


def save(cases):
    lines = "".join(json.dumps(case, default=encode) + "\n" for case in cases)
    PATH.write_bytes(lzma.compress(lines.encode()))


def load():
    return [
        json.loads(x, object_hook=decode) for x in lzma.decompress(PATH.read_bytes()).splitlines()
    ]
