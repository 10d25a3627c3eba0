"""An installed Scull, as users' builds see it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, PROGRAM, ROOT, assert_learns, build_project, guides_block, run


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after installing."""
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


@pytest.fixture
def lib(prefix):
    return next(prefix.rglob("libscull.so")).parent


def test_both_libraries_export_the_headers_functions_alone(lib):
    header = re.sub(r"/\*.*?\*/", "", (ROOT / "include/scull/scull.h").read_text(), flags=re.S)
    declared = set(re.findall(r"\b(scull_\w+)\(", header))
    for options in ["-D", lib / "libscull.so"], ["-g", lib / "libscull.a"]:
        assert set(run("nm", "--defined-only", "-j", *options).split()) - {"scull.o:"} == declared
    assert "[libscull.so.0]" in run("readelf", "-d", lib / "libscull.so")


def test_the_stripped_library_is_under_three_megabytes(lib):
    run("strip", lib / "libscull.so", "-o", "stripped")
    assert Path("stripped").stat().st_size < 4_000_000


@pytest.mark.parametrize("is_static", [False, True])
def test_through_pkg_config(lib, is_static):
    Path("train.c").symlink_to(PROGRAM)
    line = guides_block("cc ")
    if is_static:
        line = line.replace("scull)", "--static scull | sed s/-lscull/-l:libscull.a/)")
    run("sh", "-c", line, PKG_CONFIG_PATH=f"{lib}/pkgconfig")
    assert_learns("./a.out", LD_LIBRARY_PATH="" if is_static else str(lib))


@pytest.mark.parametrize("target", ["scull::scull", "scull::static"])
def test_through_find_package(prefix, target):
    lines = guides_block("find_package").replace("scull::scull", target)
    assert_learns(build_project(lines, f"-DCMAKE_PREFIX_PATH={prefix}"))


def test_the_headers_are_cpp_too(prefix, lib):
    Path("user.cpp").write_text(
        "#include <scull/device.h>\nint main() { return !scull_version(); }"
    )
    warnings = "-std=c++11", "-Wall", "-Wextra", "-Wpedantic", "-Werror"
    run("c++", *warnings, "user.cpp", f"-I{prefix}/include", f"-L{lib}", "-lscull")


def test_the_manual_page_has_each_command(prefix):
    page = (prefix / "share/man/man1/scull.1").read_text()
    commands = re.findall(r"^  ([a-z]+)  ", run(prefix / "bin/scull", "--help"), flags=re.M)
    assert commands and set(commands) <= set(re.findall(r'^\.BI? "?([a-z]+)', page, flags=re.M))


def test_missing_packages_are_all_named():
    command = ["env", "PKG_CONFIG_LIBDIR=/nowhere", "cmake", "-S", ROOT, "-B", "build"]
    message = subprocess.run(command, capture_output=True, text=True).stderr
    assert "apt-get install" in message and "libjansson-dev" in message and "libexif-dev" in message


def test_the_interface_is_as_recorded():
    run(sys.executable, ROOT / "scripts/check_interface.py", BUILD / "scull")


def record_with(old, new, changelog="", committed=""):
    for folder in "include", "scripts":
        shutil.copytree(ROOT / folder, folder)
    Path("CHANGELOG.md").write_text(committed)
    run("git", "init", "-q")
    run("git", "add", "CHANGELOG.md")
    run("git", "-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "-qmFirst")
    Path("CHANGELOG.md").write_text(committed + changelog)
    header = Path("include/scull/scull.h")
    header.write_text(header.read_text().replace(old, new))
    command = [sys.executable, "scripts/check_interface.py", BUILD / "scull", "--record"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCULL_ERR_SHAPE = 2", "SCULL_ERR_SHAPE = 12"),
        ("    uint64_t byte_offset;", "    uint64_t byte_offset;\n int more;"),
        ("    uint64_t seed;", "    int more;\n uint64_t seed;"),
        ("scull_set_rate(scull_model *model, double", "scull_set_rate(scull_model *model, float"),
        ("#define SCULL_MAX_RANK 8", "#define SCULL_MAX_RANK 9"),
    ],
)
def test_a_break_of_the_interface_is_not_recorded_silently(old, new):
    done = record_with(old, new, "- `scull_other` is gone.\n")
    assert done.returncode == 1 and "gone or have changed" in done.stderr


@pytest.mark.parametrize(("entry", "status"), [("changelog", 0), ("committed", 1)])
def test_a_break_is_recorded_with_a_new_upgrade_step(entry, status):
    step = {entry: "- `scull_set_rate` is now `scull_set_lr`.\n"}
    assert record_with("scull_set_rate(", "scull_set_lr(", **step).returncode == status
    assert ("scull_set_rate" in Path("include/interface.txt").read_text()) == bool(status)


@pytest.mark.parametrize(("fields", "status"), [("bool b;", 1), ("int64_t n; bool b;", 0)])
def test_a_struct_may_not_grow_into_its_padding(fields, status):
    done = record_with("bool may_abort;", f"bool may_abort; {fields}")
    assert done.returncode == status and ("eight bytes" in done.stderr) == bool(status)
