"""Arrays as people save them give one result, and bad ones a message that names the fault."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx_files import model, node, tensor
from run_files import TINY, blobs, model_bytes, safetensors_bytes, save_idx, save_safetensors

TRAIN = f"{TINY} --steps 5"
X, Y = blobs(60)["input"], blobs(60)["target"]


def npy_bytes(array, version=None):
    out = io.BytesIO()
    np.lib.format.write_array(out, array, version)
    return out.getvalue()


def save_zip(path, members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, raw in members.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                member.write(raw)


def save_folder(path, members):
    Path(path).mkdir(exist_ok=True)
    for name, raw in members.items():
        Path(path, f"{name}.npy").write_bytes(raw)


def test_every_way_to_save_gives_the_same_weights(scull):
    types = ["<f2", ">f4", "<f8", ">f8", "i1", "u1", "<i2", ">u2", ">i4", "<u4", "<i8", ">u8"]
    forms = {f"type{i}": (X.astype(code), Y) for i, code in enumerate(types)}
    forms |= {
        "fortran": (np.asfortranarray(X), Y.astype(">i2")),
        "flat": (X.reshape(60, 6), Y.reshape(60, 1)),
        "from_one": (X, Y + 1),
        "all_f64": (X.astype("f8"), Y.astype("f8")),
        "floats_from_one": (X, (Y + 1).astype("f2").reshape(60, 1)),
        "beyond_i64": (X, np.array([2**63, 2**63 + 1, 2**64 - 1], "u8")[Y]),
        "by_value": (X, np.array([-1, 9, 10])[Y]),
        "words": (X, np.array(["ant", "bee", "émeu"], ">U5")[Y]),
        "bytes": (X, np.array([b"a", b"bb", b"c"])[Y]),
    }
    for name, (inputs, target) in forms.items():
        np.savez_compressed(name, input=inputs, target=target, notes=np.array([{}, None]))
        Path(f"{name}.npz").rename(name)
    members = {"input": npy_bytes(X, (2, 0)), "target": npy_bytes(Y, (3, 0))}
    save_zip("zip64", members)
    save_folder("folder", members)
    save_safetensors("tensors", {"input": X.astype(np.float16), "target": Y.astype(np.uint8)})

    scull(f"{TRAIN} --data data.npz --out run")
    for name in [*forms, "zip64", "folder", "tensors"]:
        scull(f"{TRAIN} --data {name} --out {name}.run")
        assert model_bytes(f"{name}.run") == model_bytes("run"), name


@pytest.mark.parametrize(
    ("target", "loss", "hint"),
    [
        (np.arange(60) % 20, "cross-entropy", "--loss mse"),
        (np.arange(60) % 21, "mse", "--loss cross-entropy"),
        (np.stack([Y, Y], 1), "mse", "--loss cross-entropy"),
        (Y * 0 + 5, "mse", "--loss cross-entropy"),
        (Y % 2, "bce", ""),
        (Y / 2, "mse", ""),
    ],
)
def test_the_loss_for_floats(scull, target, loss, hint):
    np.savez("floats.npz", input=X, target=target.astype("f4"))
    messages = scull(f"{TRAIN} --data floats.npz --lr 0 --out run").stderr
    assert json.loads(Path("run/run.json").read_text())["schema"]["loss"] == loss
    assert (f"give {hint}" in messages) == bool(hint)


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        ("cross-entropy", Y % 2),
        ("bce", Y % 2),
        ("bce", Y % 2 + 1),
        ("bce", Y % 2 * 2 - 1),
        ("mse", Y),
    ],
)
def test_with_one_loss_floats_and_integers_give_the_same_weights(scull, loss, labels):
    for kind in "i8", "f4":
        np.savez(kind, input=X, target=labels.astype(kind))
        scull(f"{TRAIN} --data {kind}.npz --loss {loss} --out {kind}")
    assert model_bytes("f4") == model_bytes("i8")


@pytest.mark.parametrize(("outputs", "loss"), [(3, "cross-entropy"), (1, "mse")])
def test_an_imported_head_decides_what_whole_floats_are(scull, outputs, loss):
    start = tensor("w", np.eye(4, outputs, dtype="f4"))
    Path("net.onnx").write_bytes(model([node("y = MatMul x w")], tensors=[start]))
    train, x = "train --model net.onnx --steps 2", X.reshape(60, 6)[:, :4]
    np.savez("integers", x=x, target=Y)
    np.savez("floats", x=x, target=Y.astype("f4"), notes=np.array([{}, None]))
    scull(f"{train} --data integers.npz --loss {loss} --out wanted")
    scull(f"{train} --data floats.npz --out run")
    assert model_bytes("run") == model_bytes("wanted")


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_is_divided_by_255_and_has_its_own_test_split(scull, suffix):
    for split, name in ("train", "data"), ("t10k", "test"):
        arrays = dict(np.load(f"{name}.npz"))
        save_idx("idx", split, arrays | {"input": arrays["input"] * 50}, suffix)
        np.savez(name, input=arrays["input"] * 50 / np.float32(255), target=arrays["target"])
    Path("idx/README").write_text("Not data.")
    wanted = scull.json(f"{TRAIN} --data data.npz --test test.npz --out wanted")["test_loss"]
    assert scull.json(f"{TRAIN} --data idx --out run")["test_loss"] == wanted
    assert scull.json("eval run --data idx")["test_loss"] == wanted
    assert model_bytes("run") == model_bytes("wanted")
    np.savez("bytes.npz", input=np.full((1, 2, 3), 255, np.uint8))
    assert "divide them by 255" in scull("predict run --data bytes.npz --out p.csv").stderr
    Path(f"idx/train-labels-idx1-ubyte{suffix}").unlink()
    scull.refuses(f"{TRAIN} --data idx --out other", "idx", "training labels")


def test_idx_of_other_types_and_bf16_are_not_rescaled(scull):
    scull(f"{TRAIN} --data data.npz --out run")
    save_idx("idx", "train", blobs(60))
    images = Path("idx/train-images-idx3-ubyte")
    extents = images.read_bytes()[4:16]
    for code, kind in {9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}.items():
        images.write_bytes(bytes([0, 0, code, 3]) + extents + X.astype(kind).tobytes())
        scull(f"{TRAIN} --data idx --out run{code}")
        assert model_bytes(f"run{code}") == model_bytes("run"), kind
    halves = (X.view("u4") >> 16).astype("<u2").tobytes()
    header = {"input": {"dtype": "BF16", "shape": X.shape, "data_offsets": [0, len(halves)]}}
    Path("tensors").write_bytes(safetensors_bytes(header, halves))
    scull("predict run --data tensors --out got.npz")
    scull("predict run --data data.npz --out wanted.npz")
    assert Path("got.npz").read_bytes() == Path("wanted.npz").read_bytes()


def with_value(array, row, value):
    changed = array.astype(np.result_type(array, np.array([value])))
    changed[row] = value
    return changed


@pytest.mark.parametrize(
    ("arrays", "options", "parts"),
    [
        ({"input": with_value(X, 7, np.nan)}, "", ["NaN in row 7"]),
        ({"input": np.asfortranarray(with_value(X, 9, 1e300))}, "", ["1e+300 in row 9"]),
        ({"target": with_value(Y, 3, np.inf)}, "", ["'target' has inf in row 3"]),
        ({"target": with_value(Y, 4, 0.5)}, "--loss cross-entropy", ["row 4", "whole number"]),
        ({"target": with_value(Y, 8, 3)}, "--model mlp:classes=3", ["row 8", "'3'", "0, 1, 2"]),
        ({"target": Y * 0.75}, "--loss bce", ["row 2", "0 to 1"]),
        ({"target": Y}, "--loss bce", ["3 distinct labels"]),
        ({"target": Y * 0}, "", ["1 distinct labels"]),
        ({"target": Y[:59]}, "", ["59 samples", "60"]),
        ({"target": Y.astype(object)}, "", ["target.npy", "pickled"]),
        ({"input": X.astype(complex)}, "", ["input.npy", "<c16"]),
        ({"input": X.astype(str)}, "", ["'input' holds text"]),
        ({"input": X[:0], "target": Y[:0]}, "", ["no samples"]),
        ({"input": X[:, :0]}, "", ["[60,0,3]", "samples are empty"]),
        ({"target": np.array([0, 1, -100])[Y]}, "--loss bce", ["row 2", "only cross-entropy"]),
        ({"target": np.array([0, 0.5, -100])[Y]}, "--loss bce", ["row 2", "only cross-entropy"]),
        ({"input": np.float32(1)}, "", ["no samples"]),
    ],
)
def test_bad_values_are_named(scull, arrays, options, parts):
    np.savez("bad.npz", **({"input": X, "target": Y} | arrays))
    scull.refuses(f"{TRAIN} --data bad.npz --out run {options}", "bad.npz", *parts)


def test_later_data_must_fit_the_run(scull):
    scull(f"{TRAIN} --data data.npz --out run")
    np.savez("bad.npz", input=X, target=with_value(Y, 11, 5))
    scull.refuses("eval run --data bad.npz", "bad.npz", "row 11", "'5'")
    scull.refuses(f"{TRAIN} --data bad.npz --init run --out tuned", "row 11", "'5'")
    np.savez("bad.npz", input=X.reshape(60, 3, 2), target=Y)
    scull.refuses("eval run --data bad.npz", "[60,3,2]", "[2,3]")
    np.savez("bad.npz", x=X, y=Y)
    scull.refuses("eval run --data bad.npz", "'input'", "x, y")
    np.savez("flat.npz", input=X.reshape(60, 6), target=Y)
    scull.refuses(f"{TRAIN} --model resnet8 --data flat.npz --out images", "[N,C,H,W]")
    scull.refuses("eval run --data nowhere", "nowhere", "No such file")
    scull.refuses("predict run --data data.npz --out nowhere/p.npz", "nowhere/p.npz")


@pytest.mark.parametrize(
    "path",
    [
        "data.npz",
        "tensors",
        "folder/input.npy",
        "plain/train-images-idx3-ubyte",
        "packed/train-images-idx3-ubyte.gz",
    ],
)
def test_cut_files(scull, path):
    save_safetensors("tensors", blobs(60))
    save_folder("folder", {"input": npy_bytes(X), "target": npy_bytes(Y)})
    save_idx("plain", "train", blobs(60))
    save_idx("packed", "train", blobs(60), ".gz")
    whole, data = Path(path).read_bytes(), Path(path).parts[0]
    for size in 0, 5, 12, 40, len(whole) // 2, len(whole) - 1:
        Path(path).write_bytes(whole[:size])
        scull.refuses(f"{TRAIN} --data {data} --out run", data, *["cut short"] * (size >= 12))


@pytest.mark.parametrize("extent", [61, 59, 10**12, 2**62, 10**30])
def test_sizes_that_lie(scull, extent):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({extent}, 6)}}".ljust(118)
    members = {"input": b"\x93NUMPY\1\0\x76\0" + header.encode() + X.tobytes()}
    save_folder("folder", members)
    save_zip("zipped", members, zipfile.ZIP_DEFLATED)
    entry = {"dtype": "F32", "shape": [extent, 6], "data_offsets": [0, X.nbytes]}
    Path("tensors").write_bytes(safetensors_bytes({"input": entry}, X.tobytes()))
    for name in "folder", "zipped", "tensors":
        scull.refuses(f"{TRAIN} --data {name} --out run", name, "again")


def test_a_flipped_bit_in_an_npz_file(scull):
    raw = bytearray(Path("data.npz").read_bytes())
    raw[500] ^= 1
    Path("data.npz").write_bytes(raw)
    scull.refuses(f"{TRAIN} --data data.npz --out run", "data.npz/input.npy", "CRC")


@pytest.mark.parametrize(("value", "text"), [(np.nan, "NaN"), (1e300, "1e+300")])
def test_initial_weights_must_be_finite(scull, value, text):
    np.savez("start", **{"fc1.weight": np.zeros((3, 6)), "fc1.bias": [0, 0, value]})
    train = "train --model mlp:hidden=0 --data data.npz --init start.npz --steps 1 --out run"
    scull.refuses(train, "start.npz", f"'fc1.bias' has {text},")
