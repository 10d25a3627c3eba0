"""Each way to get Scull, from the last commit. Most of them build it anew."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import DATA, ROOT, assert_learns, build_project, guides_block, run

HEAD = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
FETCH = guides_block("include").replace("URL", f"file://{ROOT}").replace("COMMIT", HEAD)
TRAIN = ["train", "--model", "mlp", "--epochs", "1", "--data", str(DATA), "--out", "run", "--json"]


def assert_command_learns(*command):
    assert json.loads(run(*command, *TRAIN))["test_accuracy"] > 0.8


def assert_package_learns(*requirement):
    run(sys.executable, "-m", "venv", "user")
    run("user/bin/pip", "install", *requirement)
    assert_command_learns("user/bin/scull")
    result = f"scull.train('mlp', data='{DATA}', out='again', epochs=1)"
    program = f"import scull; print({result}['test_accuracy'])"
    assert float(run("user/bin/python", "-c", program)) > 0.8


def test_through_fetch_content():
    assert_learns(build_project(FETCH))
    needed = run("readelf", "-d", "build/app")
    assert {
        line.split("[")[1].split(".")[0] for line in needed.splitlines() if "NEEDED" in line
    } == {"libc", "libm"}


def test_through_fetch_content_for_arm():
    cross = "SYSTEM_NAME=Linux", "SYSTEM_PROCESSOR=aarch64", "C_COMPILER=aarch64-linux-gnu-gcc"
    program = build_project(FETCH, *(f"-DCMAKE_{option}" for option in cross))
    for path in Path().glob("train-*"):  # qemu is slow
        start = path.read_bytes()[: path.stat().st_size // 10]
        path.unlink()
        path.write_bytes(start)
    assert float(run("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", program)) > 0.6


def test_pip_from_git():
    assert_package_learns(f"git+file://{ROOT}")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    run("git", "clone", ROOT, folder / "clone")
    run(folder / "clone/scripts/package", SCULL_BUILD=str(folder))
    return folder / "packages"


def test_the_wheel_needs_none_of_the_systems_libraries(made):
    assert_package_learns(*made.glob("*.whl"))
    for name in "libscull.so", "scull":
        lines = run("ldd", *Path("user").glob(f"lib/*/site-packages/scull/{name}")).splitlines()
        outside = {
            line.split()[0].split(".")[0]
            for line in lines
            if "=> /" in line and "scull_train.libs" not in line
        }
        assert outside <= {"libc", "libm", "libz"}


def save_tiff(path, compression):
    """One grey pixel. The tags give its size, bits, compression, colour, place and length."""
    tags = {256: 1, 257: 1, 258: 8, 259: compression, 262: 1, 273: 8, 279: 2}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(struct.pack("<2sHIHH", b"II", 42, 10, 128, len(tags)) + entries + bytes(4))


def test_the_wheel_reads_tiff_without_the_codecs_that_it_leaves_out(made):
    plain, jbig, lerc = 1, 34661, 34887
    run(sys.executable, "-m", "venv", "user")
    run("user/bin/pip", "install", *made.glob("*.whl"))
    train = "user/bin/scull", "train", "--model", "mlp", "--data", "images", "--steps", "1", "--out"
    for number in range(8):
        save_tiff(Path(f"images/{'ab'[number % 2]}/{number}.tif"), plain)
    run(*train, "run")
    for compression in jbig, lerc:
        save_tiff(Path("images/a/0.tif"), compression)
        done = subprocess.run([*train, str(compression)], capture_output=True, text=True)
        assert done.returncode == 1 and "JBIG or LERC" in done.stderr


@pytest.fixture
def bare_root():
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    release = run("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").strip()
    mirror = run(
        "apt-get", "indextargets", "--format", "$(REPO_URI)", f"Release: {release}"
    ).split()[0]
    run("debootstrap", "--variant=minbase", release, "root", mirror)
    run("cp", "-r", "/etc/apt/apt.conf.d", "root/etc/apt")
    mounts = (
        "mount --make-rprivate / && mount -t proc proc root/proc && mount --rbind /dev root/dev"
    )
    yield [
        "unshare",
        "-m",
        "sh",
        "-c",
        f'{mounts} && exec chroot root env -u SCULL -u SCULL_BUILD "$@"',
        "sh",
    ]
    subprocess.run(["rm", "-rf", "--one-file-system", "root"], check=True)


def test_the_deb_in_a_bare_debian(made, bare_root):
    run("cp", *made.glob("scull_*.deb"), "root/scull.deb")
    run("cp", "-r", "--parents", DATA, "root")
    run(*bare_root, "apt-get", "install", "-y", "/scull.deb")
    assert_command_learns(*bare_root, "scull")


@pytest.mark.parametrize("script", ["demo", "test"])
def test_each_of_the_readmes_commands_in_a_bare_debian(bare_root, script):
    run("git", "clone", ROOT, "root/scull")
    run(*bare_root, f"/scull/scripts/{script}")
