"""model.safetensors and run.json have checksums. Files without one open unchecked."""

import ctypes.util
import json
import struct
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import KINDS
from run_files import TINY, blobs, model_bytes, save_safetensors, weights

MODEL = Path("run/model.safetensors")
RECORD = Path("run/run.json")
TRAIN = f"{TINY} --data data.npz --test test.npz --threads 1"
EVAL = "eval run --data test.npz"


def xxh3(data, seed=0):
    call = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits_withSeed
    call.argtypes = ctypes.c_char_p, ctypes.c_size_t, ctypes.c_uint64
    call.restype = ctypes.c_uint64
    return call(data, len(data), seed)


def hash_of_json(value):
    if isinstance(value, dict):
        return sum(xxh3(key.encode(), hash_of_json(x)) for key, x in value.items()) % 2**64
    if isinstance(value, list):
        return reduce(lambda h, x: xxh3(struct.pack("<Q", hash_of_json(x)), h), value, 0)
    if isinstance(value, bool) or value is None:
        return int(value is True)
    return xxh3(value.encode() if isinstance(value, str) else struct.pack("<d", value + 0.0))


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
    parts = [name.encode() + b"\0" + x.tobytes() for name, x in weights("run").items()]
    total = sum(map(xxh3, parts)) % 2**64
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


def test_a_changed_record_is_refused_unless_its_checksum_goes(scull):
    scull(f"{KINDS['table']().train} --steps 2 --stop-after 1 --out run")
    text, words = RECORD.read_text(), "eval run --data table.csv"
    record, wanted = json.loads(text), scull.json(words)
    content = {key: value for key, value in record.items() if key != "checksum"}
    assert record["checksum"] == f"{hash_of_json(content):016x}"
    respelt = json.dumps(record, sort_keys=True).replace('"target_scale": 1.0', '"target_scale": 1')
    RECORD.write_text(respelt)
    assert scull.json(words) == wanted

    changed = text.replace('"mean": ', '"mean": 1', 1)
    RECORD.write_text(changed)
    for refused in words, "train --resume --out run", "train --init run --data table.csv --out b":
        scull.refuses(refused, "run.json", "on purpose", '"checksum"', "damaged")
    RECORD.write_text("\n".join(x for x in changed.splitlines() if '"checksum"' not in x))
    assert scull.json(words)["test_loss"] != wanted["test_loss"]


def test_a_changed_copy_is_refused(scull):
    scull(f"{KINDS['imported']().train} --steps 1 --out run")
    copy = Path("run/onnx/model.onnx")
    copy.write_bytes(copy.read_bytes().replace(b"Relu", b"Tanh"))
    for words in EVAL, "export run --out m.onnx":
        scull.refuses(words, "onnx/model.onnx", "damaged")
