"""Names and labels with quotes, control characters or a leading = stay text wherever they come out.

test_generate.c shows that no name reaches a kernel's source.
"""

import csv
import json
import os
import re
from pathlib import Path

import numpy as np
from onnx_files import field, graph, tensor, value
from run_files import TINY, blobs, save_safetensors

NAME = '=1+"a";b\\\x1b[2J\r\n\x7f\x9b</p>'
SHOWN = '=1+"a";b\\\\x1b[2J\\x0d\\x0a\\x7f\\xc2\\x9b</p>'
IN_A_CELL = SHOWN.replace("\\x0d\\x0a", "\r\n")


def harmless(text):
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f]", text), ascii(text)
    return text


def shown_by(scull, words, *more, status=0):
    """All that it prints, for people and as JSON. Decoding it shows that it is UTF-8."""
    plain = scull(words, *more, status=status)
    if not status:
        json.loads(harmless(scull(words, *more, "--json").stdout))
    return harmless(plain.stdout + plain.stderr)


def cells_of(path):
    harmless(Path(path).read_bytes().decode().replace("\r\n", "\n"))
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    assert len({len(row) for row in rows}) == 1
    assert not any(re.match(r"\s*([=+@]|-\D)", cell) for row in rows for cell in row)
    return {cell for row in rows for cell in row}


def test_columns_categories_and_labels(scull):
    rows = [
        [NAME, f"@{NAME}", f"-{NAME}"],
        *([i, NAME * (i % 3), " +x" * (i % 2) or NAME] for i in range(12)),
    ]
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    train = "train --model ctr:hidden=4 --data t.csv --steps 2 --out run --resume --target"
    assert SHOWN in shown_by(scull, train, "none", status=1)
    assert SHOWN in shown_by(scull, train, f"-{NAME}")
    assert (
        NAME
        in json.loads(harmless(Path("run/run.json").read_text().replace("\n", "")))["schema"][
            "classes"
        ]
    )
    for words in "eval run --data t.csv", "inspect run", "export run --out m.onnx":
        shown_by(scull, words)
    shown_by(scull, "predict run --data t.csv --out p.csv")
    assert f"p_{IN_A_CELL}" in cells_of("p.csv")


def test_the_names_in_a_model(scull):
    x, w, y = (f"{NAME}{end}" for end in "xwy")
    product = field(1, [x, w]) + field(2, y) + field(3, NAME) + field(4, "MatMul")
    body = graph([product], [value(x, [NAME, 6])], [tensor(w, np.ones((6, 3), "f4"))], y)
    Path("m.onnx").write_bytes(field(1, 10) + field(7, body) + field(8, field(2, 18)))
    data = blobs(6)
    save_safetensors("d", {x: data["input"].reshape(6, 6), "target": data["target"]})
    train = "train --model m.onnx --data d --steps 2 --out run --resume --trace trace.json"
    for words in train, "inspect m.onnx --data d", "inspect run":
        assert SHOWN in shown_by(scull, words)
    for path in "trace.json", "run/run.json":
        json.loads(harmless(Path(path).read_text()))
    shown_by(scull, "predict m.onnx --data d --out p.csv")
    assert f"'{IN_A_CELL}y_0" in cells_of("p.csv")
    save_safetensors("d", {x: np.ones((2, 5))})
    assert SHOWN in shown_by(scull, "predict m.onnx --data d --out p.csv", status=1)


def test_paths(scull):
    name, latin = NAME.replace("/", ""), os.fsdecode(b"caf\xe9\x9b")
    Path(latin).symlink_to("data.npz")
    for arguments in (
        [f"{TINY} --steps 1 --resume --out", name, "--data", latin],
        ["inspect", name],
        ["predict", name, "--data", latin, "--out", f"{latin}.csv"],
        ["export", name, "--out", f"{name}.onnx"],
        ["predict", f"{name}.onnx", "--data", latin, "--out", f"{name}.csv"],
    ):
        shown_by(scull, *arguments)
    assert "caf\\xe9\\x9bx" in shown_by(scull, "eval", name, "--data", f"{latin}x", status=1)


def test_wrong_arguments(scull):
    for arguments in [NAME], ["train", f"--{NAME}"], ["train", "--threads", NAME]:
        shown_by(scull, "", *arguments, status=2)
