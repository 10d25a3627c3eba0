"""DPO through the command, beside TRL. The preferences are made up."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from chats import GOODS, TOWNS
from command import SCULL, losses_of, scull
from datasets import Dataset
from language_peer import loaded
from peft import LoraConfig, PeftModel
from test_hf_models import INSTRUCT, assert_losses, folder_of, write_base
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer

from hf_files import CONFIGS  # isort: skip

SIDES = "chosen", "rejected"
STEPS, BATCH = 20, 2
QUIET = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "save_strategy": "no"}
QUIET |= {"report_to": [], "disable_tqdm": True, "logging_steps": 1}


def preference(rng):
    """An order's receipt is preferred to one that has a mistake, or that is wordy."""
    count, (good, other_good) = rng.randint(2, 99), rng.sample(GOODS, 2)
    town, other_town = rng.sample(TOWNS, 2)
    worse = [f"{other_town}: {good} x{count}", f"{town}: {other_good} x{count}"]
    worse += [f"{town}: {good} x{count + rng.randint(1, 9)}", f"Sure, {good} are on their way!"]
    return {
        "prompt": [
            {"role": "system", "content": "Confirm."},
            {"role": "user", "content": f"Send {count} {good} to {town}."},
        ],
        "chosen": [{"role": "assistant", "content": f"{town}: {good} x{count}"}],
        "rejected": [{"role": "assistant", "content": rng.choice(worse)}],
    }


def write_pairs(path, count, seed):
    rng = random.Random(seed)
    pairs = [preference(rng) for _ in range(count)]
    Path(path).write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return Dataset.from_list(pairs)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    print()
    yield
    shutil.rmtree(tmp_path)


class ToTheTurnsEnd(DPOTrainer):
    """TRL also learns the line break that ChatML puts after the token that ends the turn."""

    def _prepare_dataset(self, dataset, tokenizer, *more):
        def cut(ids):
            return ids[: ids.index(tokenizer.convert_tokens_to_ids("<|im_end|>")) + 1]

        prepared = super()._prepare_dataset(dataset, tokenizer, *more)
        return prepared.map(lambda row: {f"{side}_ids": cut(row[f"{side}_ids"]) for side in SIDES})


def peer_of(model, reference, tokenizer, pairs, **settings):
    sizes = {"per_device_train_batch_size": BATCH, "per_device_eval_batch_size": BATCH}
    config = DPOConfig("peer", train_sampling_strategy="sequential", **QUIET, **sizes, **settings)
    data = {"train_dataset": pairs, "eval_dataset": pairs}
    return ToTheTurnsEnd(model, reference, config, **data, processing_class=tokenizer)


def assert_same_tokens(model, peer):
    command = [SCULL, "preview", model, "--data", "train.jsonl", "--json"]
    lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    for ours, row in zip(map(json.loads, lines), peer.train_dataset, strict=True):
        for side in SIDES:
            assert ours[side]["input_ids"] == row["prompt_ids"] + row[f"{side}_ids"]
            assert ours[side]["labels"] == [-100] * len(row["prompt_ids"]) + row[f"{side}_ids"]


def assert_same_scores(ours, peer):
    theirs = peer.evaluate()
    assert ours["test_loss"] == pytest.approx(theirs["eval_loss"], abs=2e-4)
    assert ours["test_margin"] == pytest.approx(theirs["eval_rewards/margins"], abs=2e-4)
    assert ours["test_accuracy"] == pytest.approx(theirs["eval_rewards/accuracies"])


def compare(base, tokenizer, rate, has_lora, tolerance=1e-4):
    pairs, held = write_pairs("train.jsonl", STEPS * BATCH, 0), write_pairs("held.jsonl", 4, 1)
    train = ["train", "--model", base, "--data", "train.jsonl", "--batch", BATCH, "--no-shuffle"]
    model = loaded(base)
    if has_lora:
        train += ["--lora", 8]
        scull(*train, "--steps", 1, "--lr", 0, "--out", "start")
        scull("export", "start", "--adapter", "first")
        model = PeftModel.from_pretrained(model, "first", is_trainable=True)
    scull(*train, "--epochs", 1, "--lr", rate, "--out", "run")
    settings = {"learning_rate": rate, "lr_scheduler_type": "constant", "num_train_epochs": 1}
    peer = peer_of(model, None if has_lora else loaded(base), tokenizer, pairs, **settings)
    assert_same_tokens(base, peer)
    peer.train()
    wanted = [line["loss"] for line in peer.state.log_history if "loss" in line]
    assert len(wanted) == STEPS and min(wanted) < 0.6
    assert_losses("DPO", losses_of("run"), wanted, tolerance)

    ours = scull("eval", "run", "--data", "held.jsonl")
    scull("export", "run", "--hf", "tuned", *["--adapter", "adapter"] * has_lora)
    assert_same_scores(ours, peer_of(loaded("tuned"), loaded(base), tokenizer, held))
    if has_lora:
        adapted = PeftModel.from_pretrained(loaded(base), "adapter")
        assert_same_scores(ours, peer_of(adapted, loaded(base), tokenizer, held))


@pytest.mark.parametrize(
    "variant, has_lora", [(v, False) for v in CONFIGS] + [("llama", True), ("gpt2", True)]
)
def test_twenty_steps_of_a_tiny_model(variant, has_lora):
    base = str(write_base(variant))
    compare(base, PreTrainedTokenizerFast.from_pretrained(base), 1e-3, has_lora)


def test_twenty_steps_of_a_published_model():
    base = str(folder_of(INSTRUCT))
    compare(base, AutoTokenizer.from_pretrained(base), 1e-4, has_lora=True, tolerance=1e-3)


@pytest.mark.parametrize("is_tiny", [True, False], ids=["tiny", "published"])
@pytest.mark.parametrize("has_lora, count", [(True, 264), (False, 40)])
def test_the_defaults_do_as_well_as_trls(has_lora, count, is_tiny):
    """With an adapter, TRL's guide has a learning rate of 0.00001."""
    base = str(write_base("llama") if is_tiny else folder_of(INSTRUCT))
    tokenizer = (PreTrainedTokenizerFast if is_tiny else AutoTokenizer).from_pretrained(base)
    pairs, held = write_pairs("train.jsonl", count, 0), write_pairs("held.jsonl", 64, 1)
    data = ["--data", "train.jsonl", "--test", "held.jsonl", *["--lora", 8] * has_lora]
    ours = scull("train", "--model", base, *data, "--out", "run")
    peer = DPOTrainer(
        loaded(base),
        None if has_lora else loaded(base),
        DPOConfig("peer", **QUIET, **({"learning_rate": 1e-5} if has_lora else {})),
        train_dataset=pairs,
        eval_dataset=held,
        processing_class=tokenizer,
        peft_config=LoraConfig(r=8, target_modules="all-linear") if has_lora else None,
    )
    peer.train()
    theirs = peer.evaluate()
    print(f"held out: loss {ours['test_loss']:.4f}, accuracy {ours['test_accuracy']:.3f}; TRL:")
    print(f"{theirs['eval_loss']:.4f}, {theirs['eval_rewards/accuracies']:.3f}")
    assert ours["test_loss"] <= theirs["eval_loss"] < np.log(2)
    assert ours["test_accuracy"] >= theirs["eval_rewards/accuracies"]
