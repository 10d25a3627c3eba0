"""The commands of docs/reference/embedding-in-c.md, beside the same job in PyTorch."""

import os
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from embedding_peer import PAIRS, Peer, judge
from hub import fetch

ROOT = Path(__file__).resolve().parents[2]
STEPS, HELD_OUT = 40, 500


def halves_of_verses():
    verses = subprocess.check_output(["bible", "-f", "gen1:1-rev22:21"], text=True).splitlines()
    verses = sorted({verse.split(" ", 1)[1] for verse in verses})
    for verse in random.Random(0).sample(verses, STEPS * PAIRS + HELD_OUT):
        words = verse.split()
        yield " ".join(words[: len(words) // 2]) + "\t" + " ".join(words[len(words) // 2 :])


def follow_the_guide():
    """Gives the losses. The library is the build's, in place of an installed one."""
    Path("examples").symlink_to(ROOT / "examples")
    Path("minilm").symlink_to(fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json"))
    build = str(Path(os.environ["SCULL"]).parent)
    env = {"CPATH": str(ROOT / "include"), "LIBRARY_PATH": build, "LD_LIBRARY_PATH": build}
    (commands,) = re.findall(
        "```sh(.*?)```", (ROOT / "docs/reference/embedding-in-c.md").read_text(), re.S
    )
    out = subprocess.check_output(["sh", "-ec", commands], env=os.environ | env, text=True)
    return [float(line.split()[-1]) for line in out.splitlines()]


def by_onnx_runtime(session, inputs):
    return session.run(["embedding"], {name: x.numpy() for name, x in inputs.items()})[0]


def test_a_file_without_pairs_gives_no_model(tmp_path, monkeypatch):
    monkeypatch.setenv("SCULL", os.path.abspath(os.environ["SCULL"]))
    monkeypatch.chdir(tmp_path)
    Path("pairs.tsv").write_text("query,answer\nwith,commas\n")
    with pytest.raises(subprocess.CalledProcessError):
        follow_the_guide()
    assert Path("embedding").exists() and not Path("tuned.onnx").exists()


def test_the_guide_trains_as_pytorch_does(tmp_path, monkeypatch):
    monkeypatch.setenv("SCULL", os.path.abspath(os.environ["SCULL"]))
    monkeypatch.chdir(tmp_path)
    peer, pairs = Peer(), list(halves_of_verses())
    training, held = pairs[HELD_OUT:], pairs[:HELD_OUT]
    batches = [peer.inputs(held[first : first + 20]) for first in range(0, HELD_OUT, 20)]

    @torch.no_grad()
    def score(embed):
        return [x.item() for x in judge(torch.cat([torch.as_tensor(embed(b)) for b in batches]))]

    Path("pairs.tsv").write_text("\n".join(training))
    before = score(peer.embed)
    losses, wanted = follow_the_guide(), list(peer.train(training))
    session = onnxruntime.InferenceSession("tuned.onnx")
    ours, theirs = score(lambda inputs: by_onnx_runtime(session, inputs)), score(peer.embed)

    np.savez("texts.npz", **batches[0])
    predict = "predict tuned.onnx --data texts.npz --out out.npz"
    subprocess.run([os.environ["SCULL"], *predict.split()], check=True)
    exported = by_onnx_runtime(session, batches[0])
    from_scull = abs(np.load("out.npz")["embedding"] - exported).max()
    from_torch = abs(peer.embed(batches[0]).detach().numpy() - exported).max()

    print(f"\nlosses differ by at most {abs(np.array(losses) - wanted).max():.1e}")
    print(f"held-out loss and accuracy: {before} before, {ours} by Scull, {theirs} by PyTorch")
    print(f"ONNX Runtime differs from Scull by {from_scull:.1e}, from PyTorch by {from_torch:.1e}")
    assert len(losses) == STEPS and losses == pytest.approx(wanted, abs=1e-3)
    assert ours == pytest.approx(theirs, abs=0.003)
    assert ours[0] < before[0] - 0.2 and ours[1] > before[1] + 0.02
    assert from_scull < 1e-5 and from_torch < 1e-4
