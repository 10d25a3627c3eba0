"""Published models in their own folders, and saved ones, beside Transformers."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hub import fetch
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parent.parent / "cli"))

from hf_files import CONFIGS, Driven, sample_ids, write_model

NAMES = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2", "openai-community/gpt2"]
PROMPTS = ["The three largest rivers of Europe are", "A recipe:"]
NEW_TOKENS = 24


def loaded(folder):
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"]
    return model


def logits_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor(ids)).logits.numpy().ravel()


@pytest.mark.parametrize("name", NAMES)
def test_logits_and_greedy_tokens(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = fetch(name, "config.json", "generation_config.json", "model.safetensors", "token*")
    model, prompts = loaded(folder), AutoTokenizer.from_pretrained(folder)(PROMPTS).input_ids
    difference = Driven(folder, prompts[:1], frozen=1).logits - logits_of(model, prompts[:1])
    print(f"{name}: logits differ by {abs(difference).max():.1e} at most")
    assert abs(difference).max() < 1e-3

    ours = np.transpose(Driven(folder, prompts, frozen=1, generate=NEW_TOKENS).all("tokens"))
    for ids, tokens in zip(prompts, ours.tolist(), strict=True):
        theirs = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=NEW_TOKENS)
        wanted = theirs[0, len(ids) :].tolist()
        assert tokens[: len(wanted)] == wanted


@pytest.mark.parametrize("variant", CONFIGS)
def test_transformers_loads_a_saved_model(variant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_model("m", variant, "BF16", torch_dtype="bfloat16")
    trained = Driven(folder, sample_ids(), lora=4, steps=2, lr=0.5, save="out")
    assert AutoModelForCausalLM.from_pretrained("out").dtype == torch.float32
    np.testing.assert_allclose(logits_of(loaded("out"), sample_ids()), trained.logits, atol=5e-5)
