"""Each kind of run on a CUDA card, beside the same on the CPU. Without a card all are skipped.

scripts/gpu.sh also runs them on the simulation, which poses as a card.
"""

import json
import os
from functools import partial
from pathlib import Path

import encoder_files
import numpy as np
import pytest
import vision_files
from gguf_files import QUANTIZED, File, write_followed
from hf_files import Driven, config_of, drawn, sample_ids, write_adapter, write_model
from kinds_of_run import KINDS
from onnx_files import model, node, tensor, value
from run_files import TINY, contents, metrics
from test_packing import LONG, RECORDS, write_data
from test_preferences import PAIRS

ON_CARD, DEVICES = "--device cuda --no-fallback", ("cuda", "cpu")
BF16, F16 = "--precision bf16", "--precision f16 --loss-scale 256"


@pytest.fixture(autouse=True)
def card(scull):
    if not any(device["name"] == "cuda:0" for device in scull.json("devices")["devices"]):
        assert "SCULL_TEST_NEEDS_CARD" not in os.environ
        pytest.skip("there is no card")


def losses(run):
    return [step["loss"] for step in metrics(run)]


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_of_run_follows_the_cpu(scull, name):
    kind = KINDS[name]()
    scull(f"{kind.train} --steps 6 --out on-cpu")
    scull(f"{kind.train} --steps 6 --out run {ON_CARD}")
    assert len(losses("run")) == 6
    assert losses("run") == pytest.approx(losses("on-cpu"), rel=1e-3)


def test_an_adapted_model_generates_the_cpus_text(scull):
    scull(f"{KINDS['adapters']().train} --steps 6 --out run {ON_CARD}")
    generate = "generate run --prompt Is --tokens 12 --temperature 0"
    text = scull(f"{generate} {ON_CARD}").stdout
    assert text.strip() and text == scull(generate).stdout


# ---- Each of these writes a model and its data, and gives the model's name and the data's ----


def decoder(variant, records, scull):
    write_data(records)
    length = {} if variant == "gpt2" else {"max_position_embeddings": 1024}
    return write_model("model", variant, dtype="BF16", **length), "data.jsonl"


def quantized(kind, scull):
    write_data(RECORDS[-2:])
    wide = write_followed("base", "llama", is_wide=True, num_hidden_layers=1)
    scull(f"export {wide} --out base.gguf --quantize f32")
    return File.read("base.gguf").with_random_blocks(kind).write("model.gguf"), "data.jsonl"


def encoder(family, records, scull):
    """BERT has dropout, whose masks must be the CPU's."""
    dropout = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.2}
    encoder_files.write_encoder("model", family, **(dropout if family == "bert" else {}))
    encoder_files.save_records("data.jsonl", records)
    return "model", "data.jsonl"


def image_model(variant, scull):
    vision_files.write_pictures("colours")
    vision_files.write_model("model", variant)
    return "model", "colours"


def recurrent(op, gates, scull):
    nodes = [node("s = Transpose x", perm=[1, 0, 2]), node(f"a = {op} s w r b", hidden_size=4)]
    nodes += [node("c = Transpose a", perm=[2, 0, 1, 3]), node("d = Flatten c")]
    nodes.append(node("y = Gemm d head", transB=1))
    shapes = {"w": (1, 4 * gates, 3), "r": (1, 4 * gates, 4), "b": (1, 8 * gates), "head": (3, 8)}
    tensors = [tensor(name, drawn(name, shape)) for name, shape in shapes.items()]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 2, 3])], tensors))
    return "net.onnx", "data.npz"


def arrays(scull):
    return TINY.split()[2], "data.npz"


def table(scull):
    rows = [f"a{i % 23},b{i % 4},{i % 7},{'yes' if i % 23 < 9 else 'no'}\n" for i in range(97)]
    Path("table.csv").write_text("a,b,c,y\n" + "".join(rows))
    return "ctr:hidden=8,dropout=0.2,width=4", "table.csv --target y"


CHATS = RECORDS[:5] + LONG[:2]
JOBS = {
    "llama-lora": (partial(decoder, "llama", CHATS), "--lora 2"),
    "llama-lora-bf16": (partial(decoder, "llama", RECORDS), f"--lora 2 {BF16}"),
    "llama-chunked-head": (
        partial(decoder, "llama", LONG[1:2] * 12),
        f"--lora 2 {BF16} --batch 12",
    ),
    "llama-micro-batches": (partial(decoder, "llama", RECORDS), "--micro-batch 2 --optimizer muon"),
    "gemma3-f16": (partial(decoder, "gemma3_text", CHATS), F16),
    "gemma2-lora": (partial(decoder, "gemma2", CHATS), "--lora 2"),
    "qwen3-bf16": (partial(decoder, "qwen3", RECORDS), BF16),
    "phi3-longrope": (partial(decoder, "phi3 long", RECORDS), "--lora 2"),
    "gpt2": (partial(decoder, "gpt2", RECORDS), ""),
    "dpo": (partial(decoder, "mistral", PAIRS), "--lora 2"),
    "dpo-gemma2-bf16": (partial(decoder, "gemma2", PAIRS), BF16),
    "q4_k-lora": (partial(quantized, "Q4_K"), "--lora 2"),
    "q6_k-lora-bf16": (partial(quantized, "Q6_K"), f"--lora 2 {BF16}"),
    "quantize-q8_0": (partial(decoder, "qwen2", RECORDS), "--lora 2 --quantize q8_0"),
    "bert-classes": (partial(encoder, "bert", encoder_files.reviews(8)), ""),
    "distilbert-tokens-bf16": (partial(encoder, "distilbert", encoder_files.tagged(8)), BF16),
    "mpnet-embedding": (partial(encoder, "mpnet", encoder_files.related(8)), "--micro-batch 2"),
    "modernbert-reranking": (partial(encoder, "modernbert", encoder_files.judged(4)), "--lora 2"),
    "vit-lora-bf16": (partial(image_model, "vit"), f"--lora 2 {BF16}"),
    "dinov2": (partial(image_model, "dinov2-swiglu"), "--image-size 28"),
    "resnet": (partial(image_model, "resnet"), ""),
    "timm-lora-f16": (partial(image_model, "timm"), f"--lora 2 {F16}"),
    "lstm": (partial(recurrent, "LSTM", 4), ""),
    "gru-bf16": (partial(recurrent, "GRU", 3), BF16),
    "adam": (arrays, "--optimizer adam --lr 0.05 --weight-decay 0.1"),
    "rmsprop": (arrays, "--optimizer rmsprop --lr 0.01 --momentum 0.5"),
    "muon": (arrays, "--optimizer muon --lr 0.05"),
}


def assert_follows(run, other, tolerance):
    for key in "loss", "grad_norm":
        got, wanted = ([step[key] for step in metrics(r)] for r in (run, other))
        assert len(got) == 3 and got == pytest.approx(wanted, rel=tolerance)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_follows_the_cpu_and_repeats(scull, job):
    write, options = JOBS[job]
    name, data = write(scull)
    train = f"train --model {name} --data {data} --test {data} --batch 4 --steps 3 {options} --json"
    tolerance = 5e-2 if BF16 in options else 1e-2 if F16 in options else 1e-3
    wanted, done = scull.json(f"{train} --out on-cpu"), scull(f"{train} --out run {ON_CARD}")
    assert_follows("run", "on-cpu", tolerance)
    assert json.loads(done.stdout)["test_loss"] == pytest.approx(wanted["test_loss"], rel=tolerance)
    if job.startswith(("llama", "gemma")):  # Gemma 2 holds its scores, so it is padded
        assert ("are packed" in done.stderr) == (job != "gemma2-lora")
    scull(f"{train} --out again {ON_CARD}")
    assert contents("again") == contents("run")


@pytest.mark.parametrize("job", ["bert-classes", "resnet", "dinov2"])
def test_a_run_predicts_what_it_does_on_the_cpu(scull, job):
    write, options = JOBS[job]
    name, data = write(scull)
    scull(f"train --model {name} --data {data} --batch 4 --steps 1 {options} --out run")
    scull(f"predict run --data {data} --out on-cpu.npz")
    scull(f"predict run --data {data} --out on-card.npz {ON_CARD}")
    got, wanted = (encoder_files.array_in(path) for path in ("on-card.npz", "on-cpu.npz"))
    np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("write", "options"),
    [(table, "--clip 0.1 --micro-batch 2"), (partial(decoder, "llama", RECORDS), "")],
    ids=["table", "llama"],
)
def test_shards_on_one_card_follow_the_cpu(scull, write, options):
    name, data = write(scull)
    train = f"train --model {name} --data {data} --batch 6 --steps 3 {options}"
    scull(f"{train} --out on-cpu")
    scull(f"{train} --out run --shard --device cuda,cuda --no-fallback")
    assert_follows("run", "on-cpu", 1e-3)


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (partial(decoder, "llama", []), ""),
        (partial(decoder, "llama", []), "--precision f16"),
        (partial(decoder, "gemma2", []), ""),
        (partial(quantized, "Q4_K"), ""),
    ],
    ids=["llama", "llama-f16", "gemma2", "q4_k"],
)
def test_a_published_model_generates_the_cpus_text(scull, write, options):
    generate = f"generate {write(scull)[0]} --prompt Is --tokens 12 --temperature 0 {options}"
    text = scull(f"{generate} {ON_CARD}").stdout
    assert text.strip() and text == scull(generate).stdout


def generated_logits(name, length, **options):
    """Of a prompt and then one token. Only for more than eight rows is a weight unpacked."""
    rounds = sample_ids(1, length), [(length, [5])]
    return Driven(name, *rounds, frozen=1, cache=1, **options).logits


def assert_near(got, wanted, share):
    assert wanted.size and np.abs(got - wanted).max() < share * wanted.std()


@pytest.mark.parametrize("kind", QUANTIZED)
def test_blocks_are_read_as_on_the_cpu(scull, kind):
    name, _ = quantized(kind, scull)
    scull(f"export {name} --out plain.gguf --quantize f32")
    packed, plain = (
        Driven(m, sample_ids(1), lora=2, steps=1, device="cuda") for m in (name, "plain.gguf")
    )
    assert packed.logits.size and packed.logits.tobytes() == plain.logits.tobytes()
    assert_near(generated_logits(name, 4, device="cuda"), generated_logits("plain.gguf", 4), 1e-4)


def test_a_long_prompt_on_blocks_is_multiplied_in_bf16(scull):
    name, _ = quantized("Q4_K", scull)
    got, wanted = (generated_logits(name, 12, device=device) for device in DEVICES)
    assert_near(got, wanted, 0.15)


@pytest.mark.parametrize("dtype", ["BF16", "F16"])
def test_weights_in_16_bits_and_their_adapters_generate_in_f32(scull, dtype):
    write_model("model", "llama biases", dtype=dtype)
    write_adapter("adapter", config_of("llama biases"), ["q_proj", "down_proj"])
    got, wanted = (generated_logits("model", 12, adapter="adapter", device=d) for d in DEVICES)
    assert_near(got, wanted, 1e-4)
