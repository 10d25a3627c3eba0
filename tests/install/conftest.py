import gzip
import os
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


def assert_learns(program, **variables):
    assert float(run(program, **variables)) > 0.8


def build_project(lines, target, *options):
    """A user's CMake project in the working folder."""
    Path("CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.18)\nproject(user C)\n{lines}\n"
        f"add_executable(user {PROGRAM})\ntarget_link_libraries(user PRIVATE {target})\n"
    )
    run("cmake", "-G", "Ninja", "-B", "build", *options)
    run("cmake", "--build", "build")
    return "build/user"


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
