"""A tiny run of each kind, for the tests that must hold of them all."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from image_files import network, photos
from language_files import write_decoder, write_tokenizer
from onnx_files import model, node, tensor, value
from run_files import TINY, blobs, save_safetensors

LONG = bool(os.environ.get("SCULL_TEST_LONG"))


@dataclass
class Kind:
    train: str  # without --out and the length
    uses: list  # commands on the run "run"; each may write OUT.*


def write_net(path="net.onnx", seed=0):
    """Its first layer is in a file beside it. The file "other" has other weights for it."""
    rng = np.random.default_rng(seed)
    first, second = rng.normal(size=(8, 6)).astype("f4"), rng.normal(size=(3, 8)).astype("f4")
    Path(path).with_name("net.data").write_bytes(first.tobytes())
    nodes = [node("a = Flatten x"), node("b = Gemm a fc1.weight", transB=1), node("c = Relu b")]
    nodes.append(node("y = Gemm c fc2.weight", transB=1))
    tensors = [tensor("fc1.weight", first, location="net.data"), tensor("fc2.weight", second)]
    Path(path).write_bytes(model(nodes, [value("x", ["n", 2, 3])], tensors))
    save_safetensors("other", {"fc1.weight": first + 1, "fc2.weight": second})


def arrays():
    np.savez_compressed("packed.npz", **blobs(40))
    return Kind(
        f"{TINY} --data packed.npz --test test.npz --precision f16 --micro-batch 8 --lr 0.03",
        ["eval run --data test.npz", "inspect run"],
    )


def table():
    rows = [f"2024-01-{i + 10};{i},7;{'RÉD' if i % 2 else 'i'};{i > 8}" for i in range(20)]
    Path("table.csv").write_text("\n".join(["day;SIZE;shade;late", *rows]), encoding="utf-8")
    return Kind(
        "train --model ctr:hidden=4,width=2,dropout=0.1 --data table.csv --target late "
        "--holdout 0.2 --batch 6",
        [
            "predict run --data table.csv --out OUT.CSV",
            "predict run --data table.csv --out OUT.npz",
        ],
    )


def text():
    Path("book.txt").write_text("It is a tale, told by an idiot. " * 3)
    return Kind(
        "train --model gpt-mini:layers=1,width=8,heads=1 --context 8 --batch 4 --data book.txt",
        ["generate run --prompt It --tokens 3 --temperature 0.7"],
    )


def imported():
    write_net()
    np.savez("x.npz", x=blobs(3)["input"])
    return Kind(
        "train --model net.onnx --data data.npz --batch 24 --freeze fc1.* --init other",
        ["export run --out OUT.onnx", "predict net.onnx --data x.npz --out OUT.npz"],
    )


def images():
    photos("photos", each=2)
    Path("photos/red/stray.txt").write_text("")
    Path("config.json").write_text('{"mean": [0.5, 0.4, 0.3], "interpolation": "bicubic"}')
    Path("net.onnx").write_bytes(network())
    return Kind(
        "train --model net.onnx --data photos --new-head --augment crop,flip --batch 2 "
        "--holdout 0.34 --keep-best --class-weights balanced --label-smoothing 0.1",
        ["predict run --data photos/red --out OUT.npz", "export run --out OUT.onnx"],
    )


def adapters():
    write_decoder()
    write_tokenizer()
    chats = [
        {"prompt": "Is it? " * (i % 3), "completion": "yes" if i % 2 else "né"} for i in range(5)
    ]
    Path("chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    return Kind(
        "train --model lm.onnx --tokenizer tokenizer.json --data chats.jsonl --lora 2 --batch 2 "
        "--lora-target *q_proj* --template none --end-token !",
        [
            "generate run --prompt Is --tokens 2",
            "export run --out OUT.onnx",
            "export run --adapter OUT.peft",
        ],
    )


KINDS = {kind.__name__: kind for kind in (images, arrays, table, text, imported, adapters)}


def files_of(run):
    """All of a run's files, but those that tell how it got there."""
    passing = "run.json", "checkpoint.previous.safetensors", "events.out.tfevents."
    files = [p for p in Path(run).rglob("*") if p.is_file() and not p.name.startswith(passing)]
    return {str(path.relative_to(run)): path.read_bytes() for path in files}


def tool(scull, name):
    return Path(scull.path).with_name("tests") / "faults" / name


def with_faulty_system(scull):
    """The variables that load tests/faults/system.c, which must come before AddressSanitizer."""
    options = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(tool(scull, "libfaulty_system.so")), "ASAN_OPTIONS": options}


def host(scull, words, **variables):
    """Runs tests/faults/host.c."""
    command = [tool(scull, "host"), *words.split()]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, errors="replace"
    )
    assert done.returncode == 0 and not done.stderr, f"{words}\n{done.stderr}"
    return done.stdout
