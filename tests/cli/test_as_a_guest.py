"""Each kind of job inside a demanding program, tests/faults/host.c. SCULL_TEST_LONG makes every
allocation fail in turn; without it, one in many does."""

import json
import subprocess
from pathlib import Path

import pytest
from kinds_of_run import KINDS, LONG, files_of, host


@pytest.fixture(scope="session")
def turkish(tmp_path_factory):
    """It has a decimal comma, letters above 127, and an I that is not the capital of i."""
    folder = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "tr_TR", "-f", "ISO-8859-9", folder / "tr"], check=True)
    # libzip calls mktime. With no TZ, that reads the zone anew under a lock of the C library's own,
    # which ThreadSanitizer cannot see.
    return {"LOCPATH": str(folder), "LC_ALL": "tr", "TZ": "UTC0"}


def without_time(results):
    return {name: value for name, value in results.items() if name != "seconds"}


@pytest.mark.parametrize("name", KINDS)
def test_jobs_on_several_threads_in_an_odd_locale_and_mode(scull, turkish, name):
    kind, count = KINDS[name](), 4 if LONG else 2
    train = f"{kind.train} --steps 4 --weight-decay 0.07"
    for words in [f"{train} --out OUT", f"{train} --resume --out OUT", *kind.uses]:
        wanted = scull.json(words.replace("OUT", "run"))
        lines = host(scull, f"crowd {count} {words.replace('OUT', 'run#')}", **turkish)
        assert [without_time(json.loads(x)) for x in lines.splitlines()] == [
            without_time(wanted)
        ] * count
    for i in range(count):
        assert files_of(f"run{i}") == files_of("run")
        for path in Path().glob("run.*"):
            read = files_of if path.is_dir() else Path.read_bytes
            assert read(path.with_stem(f"run{i}")) == read(path)


@pytest.mark.parametrize("name", KINDS)
def test_each_allocation_may_fail(scull, name):
    kind = KINDS[name]()
    train = f"{kind.train} --steps 2 --out run"
    jobs = [train, f"{train} --resume", *kind.uses]
    counts = [int(host(scull, f"starve {1 if LONG else 199} {words}")) for words in jobs]
    assert min(counts) > 10
    print(f"\n{sum(counts)} faults")


@pytest.mark.parametrize("name", KINDS if LONG else ["table"])
def test_a_callback_may_cancel_at_any_call(scull, name):
    kind = KINDS[name]()
    train = f"{kind.train} --steps 12 --resume --out"
    scull(f"{train} unbroken")
    assert int(host(scull, f"cancel 0 {train} run")) > 3
    assert files_of("run") == files_of("unbroken")
    for words in kind.uses:
        host(scull, f"cancel 0 {words}")
