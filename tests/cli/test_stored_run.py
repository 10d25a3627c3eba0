"""Runs of format version 1, stopped at step 4 of 8. Every later Scull must resume them, so the
files in version1/ are never made anew. Each unbroken.jsonl has the metrics of the same run left to
finish. The models that they began from are gone, and "adapters" has no model.safetensors."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import KINDS


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_of_version_1_resumes(scull, kind):
    shutil.copytree(Path(__file__).with_name("version1") / kind, ".", dirs_exist_ok=True)
    data = json.loads(Path("run/run.json").read_text())["settings"]["data"]
    assert scull.json(f"eval run --data {data}")["test_loss"] > 0
    assert "resumes at step 4 of 8" in scull("train --out run --resume").stderr
    wanted = [pytest.approx(line, rel=1e-4) for line in lines("unbroken.jsonl")]
    assert lines("run/metrics.jsonl") == wanted


@pytest.mark.parametrize("kind", ["fixed_batch", "guessed_adapters"])
def test_a_run_keeps_the_weights_that_were_guessed_for_it(scull, kind):
    """Each is of write_lossy_export, in which it has a weight for each call, and no detach."""
    shutil.copytree(Path(__file__).with_name("version1") / kind, ".", dirs_exist_ok=True)
    scull("predict run --data ids.npz --out now.npz")
    assert np.allclose(np.load("now.npz")["output"], np.load("then.npz")["output"], atol=1e-6)
    scull("train --out run --resume --stop-after 6")
    assert "resumes at step 6 of 8" in scull("train --out run --resume").stderr
    wanted = [pytest.approx(line, rel=1e-4) for line in lines("unbroken.jsonl")]
    assert lines("run/metrics.jsonl") == wanted
