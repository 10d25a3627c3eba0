"""Each kind of file, and each command, gives on Windows what it gives on Linux."""

import datetime
import gzip
import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from compare_builds import TIMED_FILES, compared_part
from compared_jobs import JOBS
from gguf_files import write_followed
from image_files import network, save, scene
from run_files import model_bytes, read_csv
from workbook_files import save_workbook

EXPORT_MARK = re.compile(rb"[0-9a-f]{16}-[0-9a-f]{16}")  # which is a hash of the model's path


def without_drives(text):
    value = compared_part(json.loads(text.replace(b"Z:/", b"/")))
    if isinstance(value, dict) and value.get("format") == "scull-run":
        del value["checksum"]  # which covers its paths
    return value


def results(command, job):
    """What the commands print and write in the folder `work`, without drive letters."""
    Path("work").mkdir()
    found = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("work")
        for number, words in enumerate(job()):
            printed = command("", *shlex.split(words), "--threads", 2, "--json").stdout
            found[f"{number}: {words}"] = without_drives(printed)
    for path in Path("work").rglob("*"):
        if path.is_file() and not path.name.startswith(TIMED_FILES):
            data = EXPORT_MARK.sub(b"", path.read_bytes())
            found[str(path)] = without_drives(data) if path.suffix == ".json" else data
    shutil.rmtree("work")
    return found


def assert_same(windows, linux, job):
    ours, theirs = results(windows, job), results(linux, job)
    assert ours.keys() == theirs.keys()
    for key in ours:
        assert ours[key] == theirs[key], key


def images():
    for seed, kind in enumerate(["jpg", "png", "webp", "tif", "bmp"] * 2):
        save(scene(seed=seed), f"photos/{'aé'[seed // 5]}/ü{seed}.{kind}")
    Path("net.onnx").write_bytes(network())
    train = "train --model net.onnx --new-head --data photos --steps 2 --batch 5 --out run"
    return [train, "predict run --data photos --out y.csv", "export run --out y.onnx"]


def published():
    write_followed("tiny", "llama")
    Path("book.txt").write_text("It is a tale, told by an idiot. " * 20)
    return [
        "train --model tiny --data book.txt --context 8 --lora 2 --steps 2 --out run",
        "export run --hf tuned",
        "export tuned --out tuned.gguf",
        "generate tuned.gguf --prompt It --tokens 4",
    ]


@pytest.mark.parametrize("job", [images, published])
def test_formats(windows, linux, job):
    assert_same(windows, linux, job)


@pytest.mark.parametrize("name", JOBS if "SCULL_TEST_LONG" in os.environ else [])
def test_all_compared_jobs(windows, linux, name):
    assert_same(windows, linux, JOBS[name])


def assert_same_table(windows, linux, data, options=""):
    for command, out in (windows, "a"), (linux, "b"):
        command(f"train --model mlp --data {data} --target kind --steps 3 --out {out} {options}")
        command(f"predict {out} --data {data} --out {out}.csv {options}")
    assert model_bytes("a") == model_bytes("b")
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()


def test_a_workbook_with_early_dates(windows, linux):
    rows = [[datetime.datetime(1901 + 7 * i, 3, 4, i), i / 3, "ab"[i % 2]] for i in range(20)]
    save_workbook("table.xlsx", {"one": [["day", "size", "kind"], *rows]})
    assert_same_table(windows, linux, "table.xlsx")


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("utf-8", "né😀"), ("utf-16", "né😀"), ("windows-1252", "né€"), ("SHIFT_JIS", "表示")],
)
def test_a_gzipped_table_in_an_encoding(windows, linux, encoding, word):
    """It is long enough that some character lies across the end of a buffer."""
    rows = "".join(f"{i % 17},{word * 9 if i % 3 else 'x'}\r\n" for i in range(6000))
    Path("table.csv.gz").write_bytes(gzip.compress(f"size,kind\r\n{rows}".encode(encoding)))
    assert_same_table(windows, linux, "table.csv.gz", f"--encoding {encoding}")
    assert any(word * 9 in name for name in read_csv("a.csv")[0])


def test_bytes_that_are_no_text_and_an_unknown_encoding(windows):
    Path("table.csv").write_bytes(b"size,kind\n1,a\n2,\xe9\n3,b\n")
    words = "train --model mlp --data table.csv --target kind --out run"
    assert b"line 3: the bytes are no text in UTF-8" in windows(words, status=1).stderr
    assert b"--encoding klingon is no" in windows(f"{words} --encoding klingon", status=2).stderr
