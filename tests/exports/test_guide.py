"""The guide to training a PyTorch model, as it is written."""

import os
import re
import subprocess
from pathlib import Path

import torch


def test_the_weights_come_back_trained(tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs/guides/pytorch.md").read_text()
    monkeypatch.setenv("PATH", f"{Path(os.environ['SCULL']).resolve().parent}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", guide, re.S):
        if language == "sh":
            subprocess.run(["sh", "-ec", code], check=True)
        else:
            exec(code, names)
    images = torch.tensor(names["pixels"] / 16).float().reshape(-1, 1, 8, 8)
    assert (names["model"].eval()(images).argmax(1).numpy() == names["labels"]).mean() > 0.97
