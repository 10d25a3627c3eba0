"""Hugging Face models through the command, beside Transformers and PEFT: tiny random ones of each
family, and published ones. No command writes a language model's logits, so the driver gives those.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from chats import messages_of, write_orders
from command import losses_of, scull
from hub import fetch
from language_peer import FORMAT, Peer, loaded
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

sys.path.append(str(Path(__file__).resolve().parent.parent / "cli"))

from hf_files import CONFIGS, FAMILIES, Driven, write_json, write_model

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PUBLISHED = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M"]
PUBLISHED += ["openai-community/gpt2", "distilbert/distilgpt2"]
BATCH, NEW_TOKENS = 2, 16
TRAIN = ["train", "--data", "train.jsonl", "--batch", BATCH, "--no-shuffle", "--epochs", 1]
SGD = ["--optimizer", "sgd", "--schedule", "constant", "--warmup", 0]


@pytest.fixture(autouse=True)
def held(tmp_path, monkeypatch):
    """Orders that no run trains on. The folder goes afterwards, since it may hold gigabytes."""
    monkeypatch.chdir(tmp_path)
    print()
    yield write_orders(tmp_path / "held.jsonl", 2, seed=1)
    shutil.rmtree(tmp_path)


def orders_for(steps):
    return write_orders(Path("train.jsonl"), steps * BATCH, seed=0)


def folder_of(name):
    return fetch(name, "*config.json", "special_tokens_map.json", "model.safetensors", "token*")


def write_base(variant):
    """The tokenizer gets a key that Transformers needs, and that changes no id."""
    folder = write_model("base", variant, "BF16", torch_dtype="bfloat16")
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    for part in "pre_tokenizer", "decoder":
        tokenizer[part]["trim_offsets"] = True
    write_json(folder, "tokenizer.json", tokenizer)
    return folder


def tiny_peer(model, folder="base"):
    """AutoTokenizer would put some families' own rules in the place of the tiny tokenizer's."""
    return Peer(model, PreTrainedTokenizerFast.from_pretrained(folder))


def assert_losses(what, ours, theirs, tolerance=1e-4):
    print(f"{what}: the losses differ by {np.abs(np.divide(ours, theirs) - 1).max():.1e} of theirs")
    assert ours == pytest.approx(theirs, rel=tolerance)


def assert_logits(folder, peer, order, tolerance):
    ids = peer.tokens(order)[1]
    difference = abs(Driven(folder, [ids], frozen=1).logits - peer.logits(ids)).max()
    print(f"the logits differ by {difference:.1e}")
    assert difference < tolerance


def assert_same_model(model, peer, held, *options):
    """`eval` gives the peer's loss, and `generate` its greedy tokens."""
    loss = scull("eval", model, "--data", "held.jsonl", *options)["test_loss"]
    assert_losses("eval", loss, peer.score(held))
    ask = ["--prompt", held[0]["prompt"], "--tokens", NEW_TOKENS]
    assert scull("generate", model, *ask, *options)["tokens"] == peer.greedy(held[0], NEW_TOKENS)


# ---- Tiny random models ----


@pytest.mark.parametrize(
    "variant, is_resaved", [(v, False) for v in CONFIGS] + [(f, True) for f in FAMILIES]
)
def test_a_tiny_model_trains_and_exports(variant, is_resaved, held):
    write_base(variant)
    if is_resaved:  # Transformers writes every key of a config, in its newest form
        model = loaded("base")
        Path("base/model.safetensors").unlink()
        model.save_pretrained("base", max_shard_size="40KB")
    peer, orders = tiny_peer(loaded("base")), orders_for(3)
    assert_logits("base", peer, held[0], 5e-5)
    assert_same_model("base", peer, held)

    scull(*TRAIN, *SGD, "--lr", 0.1, "--model", "base", "--out", "run")
    assert_losses("SGD", losses_of("run"), peer.train(orders, BATCH, 0.1, is_sgd=True))

    scull("export", "run", "--hf", "tuned")
    exported = tiny_peer(loaded("tuned"), "tuned")
    assert_same_model("run", exported, held)
    ids = peer.tokens(held[0])[1]
    np.testing.assert_allclose(exported.logits(ids), peer.logits(ids), atol=1e-4)


@pytest.mark.filterwarnings("error:fan_in_fan_out", "error:.*missing adapter keys")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_tiny_models_adapter_loads_alone_and_merged(family, held):
    write_base(family)
    orders_for(3)
    scull(*TRAIN, "--lr", 0.02, "--model", "base", "--lora", 4, "--out", "run")
    scull("export", "run", "--adapter", "adapter", "--hf", "tuned")
    with_peft = tiny_peer(PeftModel.from_pretrained(loaded("base"), "adapter"))
    assert with_peft.score(held) < 0.99 * tiny_peer(loaded("base")).score(held)
    for peer in with_peft, tiny_peer(loaded("adapter")), tiny_peer(loaded("tuned"), "tuned"):
        assert_same_model("run", peer, held)


def test_every_weight_of_a_tiny_llama_for_twenty_steps(held):
    config = CONFIGS["llama"]
    assert config["num_key_value_heads"] < config["num_attention_heads"]
    assert config["rope_scaling"]["rope_type"] == "llama3"
    peer, orders = tiny_peer(loaded(write_base("llama"))), orders_for(20)
    scull(*TRAIN, "--lr", 0.01, "--schedule", "cosine", "--model", "base", "--out", "run")
    wanted = peer.train(orders, BATCH, 0.01)
    assert_losses("AdamW", losses_of("run"), wanted, 1e-3)
    assert wanted[-1] < 0.7 * wanted[0]
    assert_same_model("run", peer, held)


# ---- Published models ----


def test_twenty_steps_of_lora_from_a_folder(held):
    folder, orders = folder_of(INSTRUCT), orders_for(20)
    chats = [{"messages": messages_of(order)} for order in orders]
    Path("train.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    peer = Peer(loaded(folder), AutoTokenizer.from_pretrained(folder))
    assert_logits(folder, peer, held[0], 1e-3)
    assert_same_model(folder, peer, held)

    train = [*TRAIN, "--model", folder, "--lora", 8, "--schedule", "cosine"]
    scull(*train, "--lr", 0, "--stop-after", 1, "--out", "start")
    scull("export", "start", "--adapter", "first")  # so that PEFT starts from the same factors
    scull(*train, "--lr", 0.001, "--out", "run")
    peer.model = PeftModel.from_pretrained(peer.model, "first", is_trainable=True).eval()
    wanted = peer.train(orders, BATCH, 0.001)
    assert_losses(f"LoRA, from {wanted[0]:.3f} to {wanted[-1]:.3f}", losses_of("run"), wanted, 1e-3)
    answer = scull("generate", "run", "--prompt", held[0]["prompt"], "--tokens", NEW_TOKENS)
    assert answer["tokens"] == peer.greedy(held[0], NEW_TOKENS)
    assert answer["finish_reason"] == "stop"


def test_a_lora_run_by_name_is_small_and_its_adapter_finds_its_base(held):
    orders_for(2)
    train = [*TRAIN, "--model", INSTRUCT, "--lora", 8, "--test", "held.jsonl", "--keep-best"]
    scull(*train, "--out", "run")
    size = sum(path.stat().st_size for path in Path("run").rglob("*"))
    print(f"the run takes {size / 1e6:.1f} MB")
    assert size < 100e6
    scull("export", "run", "--adapter", "adapter", "--hf", "tuned")
    for folder in "adapter", "tuned":
        model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
        assert_same_model("run", Peer(model, AutoTokenizer.from_pretrained("tuned")), held)


def without_dropout(folder):
    """No two libraries draw the same masks, so steps can be compared only where there are none."""
    config = json.loads((folder / "config.json").read_text())
    rates = {key: 0 for key, rate in config.items() if key.endswith("_pdrop") and rate}
    if not rates:
        return None
    Path("base").mkdir()
    Path("base/config.json").write_text(json.dumps(config | rates))
    for path in folder.iterdir():
        if path.name != "config.json":
            Path("base", path.name).symlink_to(path)
    return "base"


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_model_by_name(name, held):
    folder, orders = folder_of(name), orders_for(3)
    peer = Peer(loaded(name), AutoTokenizer.from_pretrained(name))
    assert_logits(folder, peer, held[0], 1e-3)
    assert_same_model(name, peer, held, "--template", FORMAT)

    train = [*TRAIN, *SGD, "--lr", 0.001, "--template", FORMAT]
    scull(*train, "--model", name, "--out", "run")
    if copy := without_dropout(folder):
        scull(*train, "--model", copy, "--out", "plain")
    wanted = peer.train(orders, BATCH, 0.001, is_sgd=True)
    assert_losses("SGD", losses_of("plain" if copy else "run"), wanted, 1e-3)

    scull("export", "run", "--hf", "tuned")
    assert_same_model("run", Peer(loaded("tuned"), AutoTokenizer.from_pretrained("tuned")), held)
