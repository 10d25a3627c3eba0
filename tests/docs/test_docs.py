"""The commands and the code in the manual and in --help run, on the files of stand_ins.py."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from functools import cache
from pathlib import Path

import pytest
import stand_ins
from pages import PAGES, ROOT, SCULL, blocks

# The lines that cannot run here, and the option of scripts/test that does the like, if any does.
NOT_RUN = {
    r"(\w+=\S+ )*scripts/(test|demo|package)\b(?!_)|export PATH=": "--packages",
    r"(sudo )?(apt-get|pip|cmake) |cc train\.c": "--install and --packages",
    r"export SCULL_PLUGIN_PATH=|.* --(check|device) example\b": "--quick, in test_plugins.py",
    r"(cc examples/embedding\.c|\./embedding|llama-completion) ": "--finetune",
    r"scripts/windows_libraries|PKG_CONFIG_LIBDIR=\S+ cmake ": "--windows",
    r"tensorboard ": "--tensorboard",
    r"python3 bench/|scull bench (\S+ ){3}gpt-mini": "--bench and --opencl, as they take minutes",
    r"(\w+=\S+ )*(build/test/tests/|build/onnx-venv/|python3 tests/)": "they are tests' own tools",
    r"python3 scripts/(sample_data|write_reference)\.py": "--docs, in tests of their own",
    r"srun ": "none, since Slurm has never run",
}
# These pages' commands are benchmarks, of which only the options are checked.
MEASUREMENTS = re.compile("performance")
# Each page with Python in it, and the test that runs it.
PYTHON_TESTS = {
    "guides/pytorch": "tests/exports/test_guide.py",
    "reference/onnx-export": "tests/docs/test_docs.py",
    "reference/onnx-training": "tests/exports/test_from_torch.py",
    "reference/python": "tests/python/test_package.py",
    "sharding": "tests/python/test_replicas.py",
}
SUBSTITUTES = {
    r"/usr/share/datasets/|/shared/|^build/(?=scull )": "",
    r"(?<=--device )(cuda|opencl)\S*": "cpu",
    r"--check (cuda|opencl)[^#]*": "--check cpu --quick --cases relu ",
    r"^mpirun .*?(scull [^#]*)": r"\1 --device cpu,cpu ",
}
SHORTENED_COMMAND = """scull() {
    case $1 in
    train) set -- "$@" --stop-after 2 ;;
    bench | report) set -- "$@" --seconds 0 ;;
    esac
    "$SCULL" "$@"
}
"""
NEEDS_A_RUN = ("reference/commands", "reference/onnx-export")
ENVIRONMENT = {"SCULL": SCULL, "CPATH": ROOT / "include"}
ENVIRONMENT |= {"LIBRARY_PATH": SCULL.parent, "LD_LIBRARY_PATH": SCULL.parent}


def run(*words):
    environment, message = os.environ | ENVIRONMENT, "Hello\n"  # for `scull chat`
    done = subprocess.run(words, env=environment, input=message, capture_output=True, text=True)
    assert done.returncode == 0, f"{words[-1]}\n{done.stdout}{done.stderr}"
    return done.stdout


@cache
def help_of(*words):
    return run(SCULL, *words, "--help")


def lines_of(page):
    lines = re.sub(r"\\\n *", "", "".join(blocks(page, "sh", ""))).splitlines()
    return [line for line in lines if line.strip() and not line.startswith("#")]


def follow(line):
    for pattern, substitute in SUBSTITUTES.items():
        line = re.sub(pattern, substitute, line)
    return run("bash", "-ec", SHORTENED_COMMAND + line)


def check_options(line):
    if call := re.search(r"(?:^|[ /])scull (\w+)(.*)", line):
        given = {word for word in shlex.split(call[2], comments=True) if word.startswith("--")}
        assert given <= set(re.findall(r"--[a-z][\w-]*", help_of(call[1]))), line


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        stand_ins.write_all()
    return folder


@pytest.fixture
def readers_files(originals, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(originals, tmp_path / "checkout"))
    for folder in "examples", "scripts":
        Path(folder).symlink_to(ROOT / folder)


@pytest.mark.parametrize("page", [page for page in PAGES if lines_of(page)])
def test_the_commands(page, readers_files):
    if page in NEEDS_A_RUN:
        follow("scull train --model mlp --data data.npz --out run")
    for line in lines_of(page):
        check_options(line)
        if MEASUREMENTS.match(page) or any(re.match(pattern, line) for pattern in NOT_RUN):
            continue
        if page == "replicas":  # its commands are alternatives
            shutil.rmtree("run", ignore_errors=True)
        follow(line)


def test_the_examples_in_the_help(readers_files):
    for command in re.findall(r"^  ([a-z]+)  ", help_of(), re.M):
        examples = re.findall(r"^  (scull .*)", help_of(command), re.M)
        assert examples
        for line in examples:
            follow(line)


def test_each_option_that_is_named_exists():
    known = "".join(help_of(command) for command in re.findall(r"^  ([a-z]+)  ", help_of(), re.M))
    of_others = {"--bind-to", "--jinja"}
    for page in PAGES:
        if page.startswith(("guides/", "reference/", "getting-started", "coming-from")):
            named = set(
                re.findall(
                    r"--[a-z][\w-]*",
                    " ".join(re.findall(r"`(--[^`\n]*)`", PAGES[page].read_text())),
                )
            )
            assert named - of_others <= set(re.findall(r"--[a-z][\w-]*", known)), page


@pytest.mark.parametrize(
    ("page", "model"),
    [
        ("reference/text-models", "distilbert/distilbert-base-uncased"),
        ("guides/text", "distilbert/distilbert-base-uncased"),
        ("guides/embeddings", "sentence-transformers/all-MiniLM-L6-v2"),
        ("guides/chats", "HuggingFaceTB/SmolLM2-135M-Instruct"),
        ("getting-started", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_the_records(page, model, readers_files):
    for line in "".join(blocks(page, "json")).splitlines():
        other = line.replace("delivery", "billing")  # a second class
        Path("records.jsonl").write_text(f"{line}\n{other}\n")
        if "entities" not in line:  # which is a prediction
            run(SCULL, "preview", model, "--data", "records.jsonl")


def test_the_c_code(readers_files):
    program = ROOT / "tests/docs/snippets.c"
    copies = {"guides/c-0": "examples/train.c", "testing/tests-0": "src/check/cases.c"}
    for page in PAGES:
        for number, text in enumerate([] if "/c-" in page else blocks(page, "c")):
            if source := copies.get(f"{page}-{number}"):
                assert text in (ROOT / source).read_text()
                continue
            name = f"{Path(page).name}-{number}.inc"
            assert f'"{name}"' in program.read_text()
            Path(name).write_text(re.sub(r"/\* \.\.\. .*", "TRAINING", text))
    run("cc", "-std=c11", "-Wall", "-Werror", "-I.", program, "-lscull", "-o", "snippets")
    assert 0 <= float(run("./snippets")) <= 1  # the job's accuracy


def test_the_first_program_learns(readers_files):
    assert float(follow(lines_of("guides/c")[0]).split()[-1]) < 0.1


def test_the_extensions_compile(tmp_path):
    files = re.findall(
        r"```c\n( +#include.*?) +```", PAGES["internals/extending"].read_text(), re.S
    )
    assert len(files) >= 3
    for text in files:
        (tmp_path / "new.c").write_text(textwrap.dedent(text))
        run("cc", "-fsyntax-only", "-Wall", "-Werror", f"-I{ROOT}/src", tmp_path / "new.c")


def test_each_page_of_python_has_a_test():
    assert {page for page in PAGES if blocks(page, "python")} == PYTHON_TESTS.keys()
    for page, test in PYTHON_TESTS.items():
        assert Path(page).name in (ROOT / test).read_text()


def test_the_exported_table_in_onnx_runtime(readers_files):
    names = {"onnxruntime": pytest.importorskip("onnxruntime"), "json": json}
    follow("scull train --model ctr --data flights.csv --target late --drop departure --out late")
    follow("scull export late --out late.onnx")
    *lines, last = blocks("reference/onnx-export", "python")[0].splitlines()
    exec("\n".join(lines), names)
    assert 0 < eval(last, names)[0].max() < 1


@pytest.mark.parametrize(
    ("name", "source", "samples"),
    [
        ("definitions.csv", "/usr/share/wordnet/data.noun", 1500),
        ("pairs.jsonl", "/usr/share/wordnet/data.noun", 2000),
        ("clothes", "/usr/share/datasets/fashion-mnist", 500),
        ("flights.csv", "nycflights13", 65470),
    ],
)
def test_the_sample_data(name, source, samples, tmp_path, monkeypatch):
    if not source.startswith("/"):
        pytest.importorskip(source)
    elif not Path(source).exists():
        pytest.skip(f"{source} is not installed")
    monkeypatch.chdir(tmp_path)
    run(sys.executable, ROOT / "scripts/sample_data.py", name)
    path = Path(name)
    found = list(path.glob("*/*.png")) if path.is_dir() else path.read_text().splitlines()
    assert len(found) == samples + (path.suffix == ".csv")
