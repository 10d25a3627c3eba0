"""What only a card can show. `scripts/test --gpu` runs each of these tests in a process."""

import json
import subprocess

import pytest


@pytest.fixture(autouse=True)
def card(run):
    devices = json.loads(run("scull devices --json").stdout)["devices"]
    cuda = next(device for device in devices if device["name"].startswith("cuda"))
    if cuda["name"] == "cuda":  # a card has a number, even if it does not open
        pytest.skip(cuda["description"])
    assert cuda["available"], cuda["description"]


@pytest.fixture
def show(run):
    """Prints as it comes, so that a test that runs out of time still leaves what it found."""

    def start(name, *arguments):
        assert subprocess.run([run.build / name, *arguments], check=False).returncode == 0

    return start
