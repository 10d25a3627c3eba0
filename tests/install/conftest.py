import gzip
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "tests" / "install" / "fashion.c"
BUILD = Path(os.environ["SCULL"]).resolve().parent
DATA = Path(os.environ["FASHION_MNIST"])


def run(*words, **variables):
    done = subprocess.run(words, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def guides_block(start):
    """The block of docs/install.md that begins so."""
    return re.search(rf"```\w+\n({start}.*?)```", (ROOT / "docs/install.md").read_text(), re.S)[1]


def assert_learns(program, **variables):
    assert float(run(program, **variables)) > 0.8


def build_project(lines, *options):
    """A user's CMake project in the working folder."""
    start = f"cmake_minimum_required(VERSION 3.18)\nproject(user C)\nadd_executable(app {PROGRAM})"
    Path("CMakeLists.txt").write_text(f"{start}\n{lines}")
    run("cmake", "-G", "Ninja", "-B", "build", *options)
    run("cmake", "--build", "build")
    return "build/app"


@pytest.fixture(scope="session")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for path in DATA.glob("*.gz"):
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return folder


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch, unpacked):
    monkeypatch.chdir(tmp_path)
    for path in unpacked.iterdir():
        Path(path.name).symlink_to(path)
