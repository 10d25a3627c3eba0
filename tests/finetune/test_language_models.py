"""Published language models as ONNX files fine-tune as they do with PEFT, and come back as PEFT
and ONNX Runtime load them."""

import os
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from chats import write_orders
from command import SCULL, losses_of, scull
from hub import fetch, made
from language_peer import FORMAT, Peer
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

MODELS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "distilgpt2": "distilbert/distilgpt2"}
STEPS, BATCH, RATE = 20, 2, 0.001
ROUNDING = 5e-5  # of a loss, which is a difference of f32 logits that can be as large as 100


def files_of(name):
    def export(folder):
        command = [os.environ["SCULL_OPTIMUM"], "export", "onnx", "--model", MODELS[name], folder]
        subprocess.run(command, check=True)

    folder = made(f"{name}-optimum", export)
    return folder / "model.onnx", "--tokenizer", folder / "tokenizer.json"


def peer_with(name, adapter):
    folder = fetch(MODELS[name], "*.json", "merges.txt", "model.safetensors")
    base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = PeftModel.from_pretrained(base, adapter, is_trainable=True)
    return Peer(model, AutoTokenizer.from_pretrained(folder))  # an export has no dropout either


def runtime_logits(session, ids):
    feeds = {
        "input_ids": np.array([ids]),
        "attention_mask": np.ones((1, len(ids)), np.int64),
        "position_ids": np.arange(len(ids))[None],
    }
    for past in session.get_inputs():
        if past.name not in feeds:
            feeds[past.name] = np.zeros((1, past.shape[1], 0, past.shape[3]), np.float32)
    return torch.tensor(session.run(["logits"], feeds)[0][0]).double()


@pytest.mark.filterwarnings("error:fan_in_fan_out")
@pytest.mark.parametrize("name", MODELS)
def test_lora(name, tmp_path, monkeypatch):
    files = files_of(name)
    monkeypatch.chdir(tmp_path)
    orders = write_orders(tmp_path / "train.jsonl", STEPS * BATCH, seed=0)
    held = write_orders(tmp_path / "held.jsonl", 8, seed=1)
    train = ["train", "--model", *files, "--data", "train.jsonl", "--batch", BATCH, "--no-shuffle"]
    train += ["--schedule", "cosine"]
    train += ["--lora", 8, "--lora-alpha", 16, *(["--template", FORMAT] * (name == "distilgpt2"))]
    scull(*train, "--steps", 1, "--lr", 0, "--out", "start")
    scull("export", "start", "--adapter", "first")
    tuned = scull(*train, "--steps", STEPS, "--lr", RATE, "--test", "held.jsonl", "--out", "run")
    scull("export", "run", "--adapter", "adapter", "--out", "tuned.onnx")

    peer = peer_with(name, "first")
    before, wanted = peer.score(held), peer.train(orders, BATCH, RATE)
    losses = losses_of("run")
    after = peer.score(held)
    print(f"\n{name}: the losses differ by {np.abs(np.divide(losses, wanted) - 1).max():.1e};")
    print(f"held out: {before:.4f} to {tuned['test_loss']:.5f}, and with PEFT to {after:.5f}")
    assert losses == pytest.approx(wanted, rel=1e-3)
    assert tuned["test_loss"] == pytest.approx(after, rel=1e-3) and after < before / 2

    peer = peer_with(name, "adapter")
    assert peer.score(held) == pytest.approx(tuned["test_loss"], abs=ROUNDING)

    session = onnxruntime.InferenceSession("tuned.onnx")
    each = []
    for prompt, whole in map(peer.tokens, held):
        logits = runtime_logits(session, whole[:-1])[len(prompt) - 1 :]
        each += torch.nn.functional.cross_entropy(
            logits, torch.tensor(whole[len(prompt) :]), reduction="none"
        ).tolist()
    print(f"ONNX Runtime, on the merged file: {np.mean(each):.5f}")
    assert np.mean(each) == pytest.approx(tuned["test_loss"], abs=ROUNDING)

    answer = scull("generate", "run", "--prompt", held[0]["prompt"], "--temperature", 0)
    prompt = peer.tokens(held[0])[0]
    logits = runtime_logits(session, prompt + answer["tokens"][:-1])[len(prompt) - 1 :]
    print(f"{held[0]['prompt']!r} gives {answer['text']!r}")
    assert answer["cache"] and answer["tokens"] == logits.argmax(1).tolist()
    assert answer["tokens"][-1] == peer.tokenizer.eos_token_id


def test_256_tokens_fit_in_a_gibibyte(tmp_path):
    orders = write_orders(tmp_path / "orders", 40, seed=0)
    (tmp_path / "book.txt").write_text("\n".join(FORMAT.format(**order) for order in orders))
    options = ["--model", *files_of("smollm2"), "--data", tmp_path / "book.txt", "--lora", 8]
    options += ["--context", 256, "--memory", "1G", "--batch", 2, "--steps", 1, "--no-shuffle"]
    command = [SCULL, "train", *options, "--out", tmp_path / "run"]
    # A child's peak starts as its parent's size, so the parent is a small program.
    timed = ["/usr/bin/time", "-f", "%M", *map(str, command)]
    done = subprocess.run(timed, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    peak = int(done.stderr.splitlines()[-1]) / 1024
    print(f"\n{peak:.0f} MiB were resident at most")
    assert "256 tokens" in done.stderr and peak < 1024
