"""Packed samples give what padded ones do. A model with any dropout is padded."""

import json
from pathlib import Path

import numpy as np
import pytest
from hf_files import write_model
from run_files import contents, metrics, weights

NO_DROPOUT = 1e-9  # which drops nothing
SYSTEM = {"role": "system", "content": "Answer in few words."}


def chat(*texts):
    roles = ["user", "assistant"] * len(texts)
    turns = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return {"messages": [SYSTEM, *turns]}


# Prefixes that are shared, whole or in part and learnt or not, and samples that share none.
RECORDS = [
    chat("Hi", "Hello", "So?", "No"),
    chat("Hi", "Hello"),
    chat("Hi", "Help"),
    chat("Ho", ""),
]
RECORDS += [chat("Hi", "Hello"), {"text": "plain text"}, {"text": "x"}]
LONG = [chat("a" * 300, "b"), chat("c", "d" * 200), chat("e" * 520, "f" * 20)]


def write_data(records):
    Path("data.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def train(scull, model, out, options=""):
    plain = "--optimizer sgd --lr 0.3 --schedule constant --steps 2 --test data.jsonl"
    done = scull(f"train --model {model} --data data.jsonl {plain} --out {out} {options} --json")
    assert ("are packed" in done.stderr) == (model == "packed")
    return json.loads(done.stdout)


def assert_alike(scull, variant, options):
    key = "attn_pdrop" if variant == "gpt2" else "attention_dropout"
    length = {} if variant == "gpt2" else {"max_position_embeddings": 1024}
    write_model("packed", variant, **length)
    write_model("padded", variant, **length, **{key: NO_DROPOUT})
    found, wanted = train(scull, "packed", "a", options), train(scull, "padded", "b", options)
    for key in "loss", "test_loss", "test_accuracy":
        assert found[key] == pytest.approx(wanted[key], rel=1e-5)
    assert metrics("a")[0]["grad_norm"] == pytest.approx(metrics("b")[0]["grad_norm"], rel=1e-4)
    padded = weights("b")
    for name, x in weights("a").items():
        np.testing.assert_allclose(x, padded[name], atol=1e-5, err_msg=name)


@pytest.mark.parametrize("variant", ["llama", "mistral", "qwen2", "gemma2", "gemma3_text", "gpt2"])
def test_every_weight_moves_as_with_padding(scull, variant):
    write_data(RECORDS)
    assert_alike(scull, variant, "--batch 7 --no-shuffle")


@pytest.mark.parametrize("options", ["--lora 2", "--label-smoothing 0.2 --micro-batch 2"])
def test_a_batch_may_be_several_packs_of_several_shapes(scull, options):
    write_data(RECORDS[:4] + LONG)
    assert_alike(scull, "llama", f"--batch 7 {options}")


def test_replicas_may_have_unequal_counts_of_packs(scull):
    write_data([*LONG[:2], *RECORDS[:3]])
    assert_alike(scull, "llama", "--batch 4 --no-shuffle --device cpu,cpu --lora 2")


def test_threads_and_a_resume_keep_the_bits(scull):
    write_data(RECORDS[:4] + LONG[:2])
    write_model("packed")
    train(scull, "packed", "unbroken", "--batch 4 --lora 2 --threads 1")
    train(scull, "packed", "run", "--batch 4 --lora 2 --threads 3 --stop-after 1")
    scull("train --resume --out run")
    assert contents("run") == contents("unbroken")


@pytest.mark.parametrize("precision", ["bf16", "f16", "f64"])
def test_other_precisions_come_close(scull, precision):
    write_data(RECORDS[:4] + LONG[:2])
    write_model("packed", dtype="BF16")
    train(scull, "packed", "a", "--lora 2")
    train(scull, "packed", "b", f"--lora 2 --precision {precision} --loss-scale 256")
    for key in "loss", "grad_norm":
        wanted = pytest.approx(metrics("a")[1][key], rel=1e-5 if precision == "f64" else 0.02)
        assert metrics("b")[1][key] == wanted


def test_a_frozen_head_never_has_all_its_logits(scull):
    write_data([{"text": "a" * 512}])
    write_model("packed", vocab_size=8192)
    inspect = "inspect packed --data data.jsonl --batch 1"
    assert scull.json(inspect)["arena_bytes"] > 512 * 8192 * 4
    assert scull.json(f"{inspect} --lora 2")["arena_bytes"] < 512 * 8192 * 4 / 2
