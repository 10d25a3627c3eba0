"""With no options, each task on texts scores as well on held-out data as its peer's recipe."""

import subprocess
import sys
from pathlib import Path

import pytest
from command import scull
from hub import fetch
from transformers import AutoTokenizer, BertModel

BENCH = Path(__file__).resolve().parents[2] / "bench"
sys.path.append(str(BENCH))
import wordnet  # noqa: E402

TRAINED, HELD_OUT = 1200, 2000


@pytest.mark.parametrize(
    ("task", "score"),
    [
        ("text-classification", "accuracy"),
        ("token-classification", "f1"),
        ("embedding", "mrr"),
        ("reranking", "mrr"),
    ],
)
def test_defaults(task, score, tmp_path):
    model = fetch("sentence-transformers/all-MiniLM-L6-v2", "*.json", "model.safetensors")
    if task != "embedding":  # the encoder alone
        for kind in BertModel, AutoTokenizer:
            kind.from_pretrained(model).save_pretrained(tmp_path / "encoder")
        model = tmp_path / "encoder"
    records = wordnet.TASKS[task]()
    train = wordnet.write(tmp_path / "train.jsonl", records[:TRAINED])
    test = wordnet.write(tmp_path / "test.jsonl", records[TRAINED:][:HELD_OUT])
    assert (
        scull("train", "--model", model, "--data", train, "--out", tmp_path / "run")["task"] == task
    )
    peer = [
        sys.executable,
        BENCH / "peers" / "text_finetune.py",
        task,
        model,
        train,
        tmp_path / "peer",
    ]
    subprocess.run(peer, check=True, capture_output=True)
    ours, theirs = (
        scull("eval", tmp_path / m, "--data", test)[f"test_{score}"] for m in ("run", "peer")
    )
    print(f"{task}: {score} {ours:.4f} in Scull, and {theirs:.4f} in the peer")
    assert ours > theirs - 0.01  # about one standard error
