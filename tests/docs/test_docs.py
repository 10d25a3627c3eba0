"""The docs' commands and code run, and what the docs name exists.

Files that the reader would bring are small stand-ins. The guides to Python and to embedding in C
run in tests/python and tests/finetune, and the lines for users' builds in tests/install.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

import encoder_files
import numpy as np
import pytest
import vision_files
from hf_files import write_model
from image_files import network, photos
from language_files import write_decoder, write_tokenizer
from onnx_files import model, node, tensor, value
from run_files import blobs, save_idx

ROOT = Path(__file__).resolve().parents[2]
SCULL = Path(os.environ["SCULL"]).resolve()
PAGES = {"README": ROOT / "README.md"}
for found in sorted(ROOT.glob("docs/**/*.md")):
    PAGES[found.relative_to(ROOT / "docs").as_posix()[:-3].removeprefix("reference/")] = found
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.S | re.M)
# A synopsis, another device, a launcher, or the published ResNet: only their options are checked.
NOT_RUN = re.compile(r"\b[A-Z]{3,}\b|\.\.\.|cuda|opencl|example|^mpirun|^srun|--model resnet18 ")
SHORTENING = {"train": "--steps 2", "bench": "--seconds 0.01", "report": "--seconds 0"}
# A folder wins over the same name on the Hub.
STAND_INS = {"HuggingFaceTB/SmolLM2-135M-Instruct": "llama"}
STAND_INS |= {"distilbert/distilgpt2@2290a62682d06624634c1f46a6ad5be0f47f38aa": "gpt2"}
ENVIRONMENT = {"CPATH": ROOT / "include", "LIBRARY_PATH": SCULL.parent}
ENVIRONMENT |= {"LD_LIBRARY_PATH": SCULL.parent}


def run(*words):
    environment, message = os.environ | ENVIRONMENT, "Hello\n"  # for `scull chat`
    done = subprocess.run(words, env=environment, input=message, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout


def blocks(page, *languages):
    return [text for name, text in FENCE.findall(PAGES[page].read_text()) if name in languages]


def commands(page):
    """Each line that calls the command, without its comment, and the words after `scull`."""
    for line in "".join(blocks(page, "sh", "")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True) if re.search(r"(^|[ /])scull \w", line) else []
        for place, word in enumerate(words):
            if Path(word).name == "scull":
                yield " ".join(words), words[place + 1 :]


@cache
def options_of(command):
    return set(re.findall(r"--[a-z][\w-]*", run(SCULL, command, "--help")))


def write_classifier():
    nodes = [node("/Flatten_output_0 = Flatten x")]
    nodes += [node("y = Gemm /Flatten_output_0 w", transB=1)]
    weights = [tensor("w", np.eye(3, 6, dtype="f4"))]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 2, 3])], weights))
    np.savez("data.npz", **blobs(20))
    np.savez("test.npz", **blobs(9))
    np.savez("inputs.npz", x=blobs(3)["input"])


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pixels = np.random.default_rng(0).integers(0, 256, (20, 28, 28))
    for folder in "fashion-mnist", "data":
        for split in "train", "t10k":
            save_idx(folder, split, {"input": pixels, "target": np.arange(20) % 10})
    rows = [f"{('Oslo', 'Lima')[i % 2]},{i}.5,{i % 3 == 0}\n" for i in range(40)]
    for name in "flights.csv", "tomorrow.csv":
        Path(name).write_text("city,price,late\n" + "".join(rows))
    Path("book.txt").write_text("In the beginning was the word. " * 400)
    write_classifier()
    photos("photos")
    photos("new", each=1)
    for folder in "resnet18", "smollm2":
        Path(folder).mkdir()
    Path("resnet18/model.onnx").write_bytes(network())
    write_decoder("smollm2/model.onnx")
    write_tokenizer("smollm2")
    write_tokenizer()
    for name, family in STAND_INS.items():
        write_model(name, family)
    vision_files.write_model("timm/resnet18.a1_in1k", "timm")
    vision_files.write_model("facebook/dinov2-small", "dinov2-headless")
    encoder_files.write_encoder("distilbert/distilbert-base-uncased", "distilbert")
    encoder_files.add_stages(encoder_files.write_encoder("sentence-transformers/all-MiniLM-L6-v2"))
    for name in "reviews.csv", "new.csv":
        encoder_files.save_records(name, encoder_files.reviews(40))
    encoder_files.save_records("pairs.jsonl", encoder_files.related(40))
    Path("passages.txt").write_text("bees and bread\nships in the rain\n")
    Path("chats.jsonl").write_text(blocks("language-models", "json")[0] * 5)
    Path("prefs.jsonl").write_text(blocks("language-models", "json")[1] * 10)


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))])
def test_the_commands(page, readers_files):
    if page in ("onnx-export", "commands", "training"):  # these begin with a run
        run(SCULL, "train", "--model", "mlp", "--data", "data.npz", "--steps", "2", "--out", "run")
    if page == "gguf":
        run(
            SCULL,
            "export",
            write_model("base"),
            "--out",
            "model-Q4_K_M.gguf",
            "--quantize",
            "q4_k_m",
        )
    for line, words in commands(page):
        given = {word for word in words if word.startswith("--")}
        assert given <= options_of(words[0]), line
        if NOT_RUN.search(line) or page == "opencl":
            continue
        words = [word.removeprefix("/usr/share/datasets/") for word in words]
        if words[0] == "train" and "--resume" not in words:
            shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
        run(SCULL, *words, *SHORTENING.get(words[0], "").split())


@pytest.mark.parametrize("page", ["text-models", "embedding-models"])
def test_the_records_of_texts(page, readers_files):
    for line in "".join(blocks(page, "json")).splitlines():
        other = line.replace("delivery", "billing")  # a second class
        Path("records.jsonl").write_text(f"{line}\n{other}\n")
        if "entities" not in line:
            run(SCULL, "preview", "distilbert/distilbert-base-uncased", "--data", "records.jsonl")


def test_the_c_code(readers_files):
    program = ROOT / "tests/docs/snippets.c"
    for page in PAGES.keys() - {"testing/tests", *(p for p in PAGES if p.startswith("c-"))}:
        for number, text in enumerate(blocks(page, "c")):
            assert f'"{page}-{number}.inc"' in program.read_text()
            Path(f"{page}-{number}.inc").write_text(re.sub(r"/\* \.\.\. .*", "TRAINING", text))
    run("cc", "-std=c11", "-Wall", "-Werror", "-I.", program, "-lscull", "-o", "snippets")
    assert 0 <= float(run("./snippets")) <= 1  # the job's accuracy
    assert blocks("testing/tests", "c")[0] in (ROOT / "src/check/cases.c").read_text()


def test_the_first_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    assert float(run("sh", "-c", blocks("library", "sh")[0]).split()[-1]) < 0.1


def test_the_exported_table_in_onnx_runtime(readers_files):
    names = {"onnxruntime": pytest.importorskip("onnxruntime"), "json": json}
    run(SCULL, *next(words for _, words in commands("README") if "ctr" in words))
    run(SCULL, "export", "late", "--out", "late.onnx")
    *lines, last = blocks("onnx-export", "python")[0].splitlines()
    exec("\n".join(lines), names)
    assert 0 < eval(last, names)[0].max() < 1
