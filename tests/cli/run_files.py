"""Small data, and readers and writers of the formats that owe nothing to Scull's own."""

import csv
import gzip
import json
import struct
from pathlib import Path

import numpy as np

TINY = "train --model mlp:hidden=8 --batch 16"
TINY_GPT = "--model gpt-mini:layers=1,width=32,heads=2 --context 16"
TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8", "I32": "<i4", "I64": "<i8", "U8": "u1"}


def blobs(items, seed=0):
    """Items of 2x3 small whole numbers, which every type holds exactly, in three classes."""
    target = np.arange(items) % 3
    noise = np.random.default_rng(seed).integers(0, 2, (items, 2, 3))
    return {"input": (noise + 3 * np.eye(3)[target, None]).astype(np.float32), "target": target}


def safetensors_bytes(header, data=b""):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def save_safetensors(path, arrays, metadata=None):
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, array in arrays.items():
        kind = next(key for key, code in TYPES.items() if array.dtype == code)
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    Path(path).write_bytes(safetensors_bytes(header, data))


def load_safetensors(path):
    raw = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)
    return {
        name: np.frombuffer(raw[start:][slice(*at["data_offsets"])], TYPES[at["dtype"]]).reshape(
            at["shape"]
        )
        for name, at in header.items()
    }


def save_idx(folder, split, arrays, suffix=""):
    Path(folder).mkdir(exist_ok=True)
    for kind, array in ("images-idx3", arrays["input"]), ("labels-idx1", arrays["target"]):
        raw = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
        raw += array.astype(np.uint8).tobytes()
        path = Path(folder, f"{split}-{kind}-ubyte{suffix}")
        path.write_bytes(gzip.compress(raw) if suffix else raw)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def model_bytes(run):
    return Path(run, "model.safetensors").read_bytes()


def contents(run):
    names = "model.safetensors", "checkpoint.safetensors", "metrics.jsonl"
    return [Path(run, name).read_bytes() for name in names]


def weights(run):
    return load_safetensors(Path(run, "model.safetensors"))


def metrics(run, key="loss"):
    """The lines that have the key."""
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def mlp_output(run, inputs):
    """What an mlp's weights give, by NumPy."""
    w, x = weights(run), inputs.reshape(len(inputs), -1).astype(np.float64)
    for layer in range(1, len(w) // 2 + 1):
        x = (np.maximum(x, 0) if layer > 1 else x) @ w[f"fc{layer}.weight"].T + w[f"fc{layer}.bias"]
    return x


def softmax(logits, axis=-1):
    return np.exp(logits) / np.exp(logits).sum(axis, keepdims=True)


def auc(scores, is_positive):
    differences = scores[is_positive, None] - scores[None, ~is_positive]
    return (np.sign(differences).mean() + 1) / 2
