"""SCULL names Linux's command, and SCULL_WINDOWS the one for Windows, which runs under Wine."""

import os
import subprocess
from pathlib import Path

import pytest


class Command:
    """Arguments are a string, which is split at spaces, then any that must stay whole."""

    def __init__(self, *start):
        self.start = start

    def words(self, words, *more):
        return [*self.start, *words.split(), *map(str, more)]

    def __call__(self, words, *more, status=0, **options):
        done = subprocess.run(self.words(words, *more), capture_output=True, timeout=600, **options)
        assert done.returncode == status, done.stderr.decode()
        return done


@pytest.fixture
def linux():
    return Command(os.environ["SCULL"])


@pytest.fixture
def windows():
    return Command("wine", os.environ["SCULL_WINDOWS"])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("book.txt").write_bytes(b"It is a tale,\r\ntold by an idiot.\n\x1a Say yes. " * 60)
