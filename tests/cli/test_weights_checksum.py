"""model.safetensors has a checksum in its metadata. Files without one open unchecked."""

import ctypes.util
import json
import struct
from pathlib import Path

import numpy as np
import pytest
from run_files import TINY, blobs, model_bytes, save_safetensors, weights

MODEL = Path("run/model.safetensors")
TRAIN = f"{TINY} --data data.npz --test test.npz --threads 1"
EVAL = "eval run --data test.npz"


def metadata():
    raw = MODEL.read_bytes()
    return json.loads(raw[8 : 8 + struct.unpack_from("<Q", raw)[0]])["__metadata__"]


def change_a_number():
    raw = bytearray(MODEL.read_bytes())
    raw[-4] ^= 1
    MODEL.write_bytes(raw)


def test_it_is_what_the_manual_says(scull):
    """The first weight is longer than the stretches in which files are read and written."""
    scull("train --model mlp:hidden=50000 --data data.npz --batch 1 --steps 1 --out run")
    xxh3 = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    xxh3.argtypes, xxh3.restype = [ctypes.c_char_p, ctypes.c_size_t], ctypes.c_uint64
    parts = [name.encode() + b"\0" + x.tobytes() for name, x in weights("run").items()]
    total = sum(xxh3(part, len(part)) for part in parts) % 2**64
    assert metadata() == {"format": "pt", "scull.checksum": f"{total:016x}"}
    scull(EVAL)


def test_a_changed_number_is_refused_until_a_resume_mends_it(scull):
    scull(f"{TRAIN} --steps 2 --out run")
    sound = model_bytes("run")
    change_a_number()
    for words in [
        EVAL,
        "predict run --data test.npz --out p.csv",
        "export run --out m.onnx",
        f"{TRAIN} --init run --out next",
        f"{TRAIN} --init {MODEL} --out next",
    ]:
        scull.refuses(words, str(MODEL), "damaged", "--resume")
    scull("train --resume --out run")
    assert model_bytes("run") == sound


def test_another_program_may_write_it_again(scull):
    scull(f"{TRAIN} --steps 2 --out run")
    wanted, kept = scull.json(EVAL), metadata()
    w = dict(reversed(weights("run").items()))
    save_safetensors(MODEL, w, kept | {"note": "in another order"})
    assert scull.json(EVAL) == wanted
    w["fc1.bias"] = w["fc1.bias"] + 1
    save_safetensors(MODEL, w, kept)
    scull.refuses(EVAL, "on purpose", "without the metadata 'scull.checksum'")
    save_safetensors(MODEL, w, {"format": "pt"})
    assert scull.json(EVAL)["test_loss"] != wanted["test_loss"]


@pytest.mark.parametrize("device", ["cpu", "cpu,cpu"])
def test_damaged_weights_do_not_stand_in_for_the_best_checkpoint(scull, device):
    """The test labels are wrong, so the first evaluation is the best."""
    wrong = blobs(30)
    np.savez("test.npz", input=wrong["input"], target=(wrong["target"] + 1) % 3)
    train = f"{TRAIN} --optimizer adamw --lr 0.1 --steps 16 --keep-best --device {device}"
    assert scull.json(f"{train} --stop-after 9 --out run")["best_step"] == 4
    Path("run/checkpoint.best.safetensors").unlink()
    change_a_number()
    assert "the best so far is lost" in scull(f"{train} --resume --out run").stderr
    scull(EVAL)
