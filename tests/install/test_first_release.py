"""Programs that are built against the first release's headers run with today's shared library.

The headers and the programs come from git. In a checkout without that commit, all are skipped.
"""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, assert_learns, run

sys.path.append(str(ROOT / "tests/cli"))
from language_files import write_tokenizer
from onnx_files import model, node, tensor, value

RELEASE = "59870f7"
LIBRARY = {"LD_LIBRARY_PATH": str(BUILD)}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    git = ["env", "git", "-c", f"safe.directory={ROOT}", "-C", ROOT]
    if subprocess.run([*git, "cat-file", "-e", RELEASE], capture_output=True).returncode:
        pytest.skip(f"there is no git here, or no commit {RELEASE}")
    parts = "README.md", "docs", "examples", "include", "src/check", "tests"
    archive = subprocess.run([*git, "archive", RELEASE, *parts], capture_output=True, check=True)
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder


def build(release, name):
    run("cc", f"-I{release}/include", release / name, f"-L{BUILD}", "-lscull", "-lm", "-o", "old")
    assert "[libscull.so.0]" in run("readelf", "-d", "old")
    return "./old"


def test_the_training_example(release):
    last_line = run(build(release, "examples/train.c"), **LIBRARY).splitlines()[-1]
    assert last_line.startswith("step 1000: loss 0.0")


def test_the_direct_calls(release):
    assert run(build(release, "examples/kernels.c"), **LIBRARY)  # it checks its own results


def test_a_users_classifier(release):
    assert_learns(build(release, "tests/install/fashion.c"), **LIBRARY)


def test_the_embedding_example(release):
    table = np.random.default_rng(0).normal(size=(300, 4)).astype("f4")
    names = "input_ids", "attention_mask", "token_type_ids"
    inputs = [value(name, ["texts", "tokens"], "int64") for name in names]
    nodes = [node("e = Gather table input_ids"), node("last_hidden_state = MatMul e w")]
    weights = [tensor("table", table), tensor("w", table[:4])]
    Path("encoder.onnx").write_bytes(model(nodes, inputs, weights, output="last_hidden_state"))
    write_tokenizer()
    Path("pairs.tsv").write_text("".join(f"is it {i}?\tit is {i}\n" for i in range(20)))
    files = "encoder.onnx", "tokenizer.json", "pairs.tsv", "tuned.onnx"
    run(build(release, "examples/embedding.c"), *files, **LIBRARY)
    tuned = Path("tuned.onnx").read_bytes()
    assert b"embedding" in tuned and table.tobytes() not in tuned


def test_the_plug_in(release):
    sources = (release / "examples/plugin").glob("*.c")
    run("cc", "-shared", "-fPIC", f"-I{release}/include", *sources, "-lm", "-o", "old.so")
    run(BUILD / "scull", "devices", "--check", "./old.so", "--quick", "--cases", "*mul*")


@pytest.mark.skipif(not (BUILD / "tests/example_mpich").exists(), reason="it needs MPICH")
def test_the_mpi_example(release):
    headers, source = f"-I{release}/include", release / "examples/mpi.c"
    run("mpicc.mpich", headers, source, f"-L{BUILD}", "-lscull", "-o", "old")
    printed = run("mpirun.mpich", "-n", "3", "./old", SCULL_MPI="mpich", **LIBRARY)
    assert printed == "2 replicas; ids sum to 3; w = 3.00\n"


def test_the_programs_in_its_docs(release):
    """The release's own test builds them, and gives them their files."""
    tests = "test_the_c_code", "test_the_first_program"
    report = run(
        *(sys.executable, "-m", "pytest", "-q"),
        *(f"{release}/tests/docs/test_docs.py::{name}" for name in tests),
        SCULL=os.fspath(BUILD / "scull"),
        PYTHONPATH=f"{release}/tests/cli",
    )
    assert "2 passed" in report
