"""A run of format version 1, stopped at step 4 of 8. Every later Scull must resume it, so the files
in version1/ are never made anew. unbroken.jsonl has the metrics of the same run left to finish."""

import json
import shutil
from pathlib import Path

import pytest


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_run_of_version_1_resumes(scull):
    shutil.copytree(Path(__file__).with_name("version1"), ".", dirs_exist_ok=True)
    assert scull.json("eval run --data sales.csv")["items"] == 24
    assert "resumes at step 4 of 8" in scull("train --out run --resume").stderr
    wanted = [pytest.approx(line, rel=1e-4) for line in lines("unbroken.jsonl")]
    assert lines("run/metrics.jsonl") == wanted
