"""Small files that ask for much are refused soon, within a cap on memory, disk and time."""

import gzip
import os
import resource
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx_files import model, node, tensor, value
from run_files import TINY, TINY_GPT, safetensors_bytes, save_idx

MIB = 2**20
TRAIN = f"{TINY} --out run --data bad"
IS_SANITIZED = b"__asan_init" in Path(os.environ["SCULL"]).read_bytes()
needs_the_cap = pytest.mark.skipif(IS_SANITIZED, reason="AddressSanitizer reserves terabytes")


def refuses_soon(scull, words, *parts):
    def cap():
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
        resource.setrlimit(resource.RLIMIT_FSIZE, (80 * MIB, 80 * MIB))
        if not IS_SANITIZED:
            resource.setrlimit(resource.RLIMIT_DATA, (512 * MIB, 512 * MIB))

    scull.refuses(f"{words} --threads 1", *parts, preexec_fn=cap)


def npy_header(shape, kind="<f4"):
    text = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\2\0" + struct.pack("<I", len(text)) + text


def save_npz(raw):
    with zipfile.ZipFile("bad", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("input.npy", raw)


@needs_the_cap
def test_gzip_that_unpacks_to_gigabytes(scull):
    gigabyte = gzip.compress(b"a" * MIB) * 1024
    Path("bad").write_bytes(gigabyte[: len(gigabyte) // 16 + 4096])
    refuses_soon(scull, f"train {TINY_GPT} --out run --data bad", "bad", "500 times")
    Path("bad").write_bytes(gigabyte)
    refuses_soon(scull, TRAIN, "line 1 is longer than 16 MiB")
    save_idx("idx", "train", np.load("data.npz"))
    header = gzip.compress(struct.pack(">4I", 0x803, 1024, 1024, 1024))
    Path("idx/train-images-idx3-ubyte").write_bytes(header + gigabyte)
    refuses_soon(scull, f"{TINY} --out run --data idx", "train-images", "500 times")


def test_members_of_an_npz_count_together(scull):
    """Its two entries share one member of 40 MiB, which alone is read."""
    with zipfile.ZipFile("bad", "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        archive.writestr("input.npy", npy_header((40, MIB), "|u1") + bytes(40 * MIB))
    refuses_soon(scull, TRAIN, "no array", "'target'")
    with zipfile.ZipFile("bad", "a") as archive:
        archive.writestr("target.npy", b"")
        first, second = archive.filelist
        for field in "header_offset", "compress_type", "compress_size", "file_size", "CRC":
            setattr(second, field, getattr(first, field))
    refuses_soon(scull, TRAIN, "target.npy", "500 times")


@pytest.mark.parametrize(
    ("header", "named"),
    [
        (npy_header((1,) * 9), "more than 8 axes"),
        (npy_header(f"(1,){' ' * 4096}"), "header"),
        (npy_header((2**20, 2**20)), "500 times"),
        (npy_header((1,), "<U99999999"), "<U99999999"),
    ],
    ids=["rank", "header", "size", "text"],
)
def test_npy_headers(scull, header, named):
    save_npz(header + bytes(4))
    refuses_soon(scull, TRAIN, named)


def test_nothing_is_unpickled(scull):
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("unpickled",)

    np.savez("bad.npz", input=np.array([Trap()]), target=[0])
    refuses_soon(scull, f"{TRAIN}.npz", "pickled")
    with zipfile.ZipFile("weights.pt", "w") as archive:  # as torch.save lays it out
        archive.writestr("weights/data.pkl", np.array([Trap()]).dumps())
    refuses_soon(
        scull, f"{TINY} --out run --data data.npz --init weights.pt", "weights.pt", "pickle"
    )
    assert not Path("unpickled").exists()


@needs_the_cap
def test_json_that_is_deep_or_has_many_values(scull):
    def save(text):
        Path("bad").write_bytes(struct.pack("<Q", len(text)) + text)

    save(b'{"input":' + b"[" * MIB)
    refuses_soon(scull, TRAIN, "bad", "depth")
    save(b'{"\\\\":"\\",","input":[' + b"null," * 2**22)
    refuses_soon(scull, TRAIN, "bad", "more than 4194304 values")
    entry = {"dtype": "U8", "shape": [1] * 9, "data_offsets": [0, 1]}
    Path("bad").write_bytes(safetensors_bytes({"input": entry}, b"x"))
    refuses_soon(scull, TRAIN, "'input'", "more than 8 axes")


@needs_the_cap
def test_a_model_that_asks_for_terabytes(scull):
    np.savez("x.npz", x=np.zeros(1, "f4"))
    shape = tensor("shape", np.array([2**20, 2**20]))
    nodes = [node("ones = ConstantOfShape shape"), node("y = Add ones x")]
    Path("bad.onnx").write_bytes(model(nodes, [value("x", [1])], [shape]))
    refuses_soon(scull, "predict bad.onnx --data x.npz --out y.npz", "memory")


def test_a_run_cannot_name_a_file_to_write(scull):
    scull(f"{TINY} --data data.npz --steps 2 --stop-after 1 --out run")
    stored = Path("run/run.json")
    stored.write_text(stored.read_text().replace('"seed":', '"trace": "test.npz", "seed":'))
    scull.refuses("train --resume --out run", "run.json", "damaged")
