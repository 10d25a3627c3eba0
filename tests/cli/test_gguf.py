"""GGUF files: reading, training over quantized weights, and exporting. tests/finetune/test_gguf.py
compares the same with llama.cpp and the gguf package."""

import json
import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from encoder_files import array_in, judged, reviews, save_records
from gguf_files import (
    BOOL,
    F32,
    LIST,
    QUANTIZED,
    STRING,
    U32,
    File,
    Tensor,
    random_blocks,
    write_followed,
)
from hf_files import DRIVER, FAMILIES, Driven, sample_ids, write_model
from language_files import CHAT_TEMPLATE, IM_END, VOCABULARY
from run_files import load_safetensors, metrics, weights

IDS = sample_ids()
DATA = "--data chats.jsonl"
STEPS = f"{DATA} --lora 2 --lr 0.02 --batch 4 --steps 3"
LAZY = DRIVER.with_name("scull-device-lazy.so")
# The CRC-32 of the values that the gguf package gives for the first matrix of `quantized`.
UNPACKED = {
    "Q4_0": 2742043063,
    "Q4_1": 2033324668,
    "Q5_0": 4279715716,
    "Q5_1": 1357756316,
    "Q8_0": 3084228012,
    "IQ4_NL": 2059802044,
    "Q2_K": 2608904906,
    "Q3_K": 2379839049,
    "Q4_K": 4071150551,
    "Q5_K": 1529007205,
    "Q6_K": 1668274357,
}


@pytest.fixture(autouse=True)
def chats(scull):
    pairs = [{"prompt": f"Say {word}", "completion": word} for word in ("a", "bb", "ccc", "dd")]
    Path("chats.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


def exported(scull, model, path, kind="f32"):
    scull(f"export {model} --out {path} --quantize {kind}")
    return File.read(path)


@pytest.fixture
def small(scull):
    return exported(scull, write_followed("base", "llama"), "base.gguf")


@pytest.fixture
def wide(scull):
    return exported(scull, write_followed("base", "llama", is_wide=True), "base.gguf")


def quantized(scull, wide, kind):
    """Writes q.gguf, and f.gguf with the same values in f32."""
    wide.with_random_blocks(kind).write("q.gguf")
    return exported(scull, "q.gguf", "f.gguf")


def loss(scull, model):
    return scull.json(f"eval {model} {DATA}")["test_loss"]


def losses(run):
    return [line["loss"] for line in metrics(run) if "loss" in line]


# ---- Families ----


@pytest.mark.parametrize("variant", [*FAMILIES, "qwen2 yarn", "phi3 short", "phi3 long"])
def test_a_file_computes_what_its_folder_does(scull, variant):
    exported(scull, write_followed("base", variant), "base.gguf")
    file, folder = (Driven(model, IDS, frozen=1).logits for model in ("base.gguf", "base"))
    np.testing.assert_allclose(file, folder, atol=2e-5)
    file, folder = (
        scull(f"preview {model} {DATA} --json").stdout for model in ("base.gguf", "base")
    )
    assert file == folder


@pytest.mark.parametrize(
    "variant, key",
    [
        ("gemma2", "query_pre_attn_scalar"),
        ("llama biases", "hidden_act"),
        ("gemma3_text types", "layer_types"),
        ("smollm3 window", "no_rope"),
    ],
)
def test_what_llama_cpp_would_compute_otherwise_is_not_exported(scull, variant, key):
    (write_model if variant == "gemma2" else write_followed)("base", variant)
    scull.refuses("export base --out m.gguf", key)
    assert not Path("m.gguf").exists()


def test_query_rows_are_in_llama_cpps_order(small):
    from_folder = weights("base")["model.layers.0.self_attn.q_proj.weight"]
    rows = small.tensors["blk.0.attn_q.weight"].values()
    assert (rows[:8] == from_folder[[0, 4, 1, 5, 2, 6, 3, 7]]).all()
    assert small["tokenizer.chat_template"] == CHAT_TEMPLATE
    assert small["tokenizer.ggml.eos_token_id"] == IM_END


def test_a_split_file_is_read_from_its_first_part(scull, small):
    names = list(small.tensors)
    for i in range(3):
        keys = {"split.no": (2, i), "split.count": (2, 3)} | ({} if i else small.keys)
        File(keys, {n: small.tensors[n] for n in names[i::3]}).write(f"m-{i + 1:05}-of-00003.gguf")
    assert loss(scull, "m-00001-of-00003.gguf") == loss(scull, "base.gguf")
    scull.refuses(f"eval m-00002-of-00003.gguf {DATA}", "-00001-of-00003.gguf", status=2)
    os.rename("m-00001-of-00003.gguf", "blob")  # as the Hub's cache keeps it
    os.symlink("blob", "m-00001-of-00003.gguf")
    assert loss(scull, "m-00001-of-00003.gguf") == loss(scull, "base.gguf")
    os.remove("m-00003-of-00003.gguf")
    scull.refuses(f"eval m-00001-of-00003.gguf {DATA}", "m-00003-of-00003.gguf", "missing")


# ---- Quantized weights ----


@pytest.mark.parametrize("kind", QUANTIZED)
def test_each_type_gives_the_bits_of_its_unpacked_values(scull, wide, kind):
    unpacked = quantized(scull, wide, kind)
    assert zlib.crc32(unpacked.tensors["token_embd.weight"].data) == UNPACKED[kind]
    packed, plain = (Driven(model, IDS, lora=4, steps=2) for model in ("q.gguf", "f.gguf"))
    assert packed.logits.size and packed.logits.tobytes() == plain.logits.tobytes()
    assert packed.all("tensor_bytes")[0] < 0.4 * plain.all("tensor_bytes")[0]
    assert packed.all("arena_bytes")[0] < plain.all("arena_bytes")[0] + 256 * 256  # so no copy


@pytest.mark.parametrize("kind", QUANTIZED)
def test_generation_is_near_the_exact_result_and_the_same_on_every_path(
    scull, wide, kind, monkeypatch
):
    def logits(model, **options):
        rounds = [[IDS[0]], [(12, [5])], [(13, [6, 7, 8])]]
        return Driven(model, *rounds, frozen=1, cache=1, **options).logits

    quantized(scull, wide, kind)
    exact, rounded = logits("f.gguf"), logits("q.gguf")
    assert 0 < (rounded - exact).std() < 0.025 * exact.std()
    flags = Path("/proc/cpuinfo").read_text().split()
    for isa in ["scalar"] + ["avx2"] * ("avx2" in flags) + ["avx512"] * ("avx512bw" in flags):
        monkeypatch.setenv("SCULL_ISA", isa)
        assert logits("q.gguf", threads=3).tobytes() == rounded.tobytes(), isa


@pytest.mark.parametrize(
    "kind, options",
    [(kind, {"device": "ref"}) for kind in QUANTIZED]
    + [("Q4_K", {"device": LAZY}), ("Q6_K", {"precision": "bf16"})],
)
def test_other_devices_and_precisions_see_the_same_values(scull, wide, kind, options):
    quantized(scull, wide, kind)
    ids = [IDS[0][:3]]
    packed, plain = (Driven(m, ids, lora=2, steps=1, **options) for m in ("q.gguf", "f.gguf"))
    np.testing.assert_allclose(packed.logits, plain.logits, atol=1e-5)


def test_a_run_on_a_quantized_file_is_the_run_on_its_values(scull, wide):
    quantized(scull, wide, "Q4_K")
    for model in "q", "f":
        scull(f"train --model {model}.gguf {STEPS} --out {model}")
    assert losses("q") == losses("f") and losses("q")[-1] < losses("q")[0]
    scull(f"train --model q.gguf {STEPS} --stop-after 1 --out resumed")
    scull("train --resume --out resumed")
    assert losses("resumed") == losses("q")


def test_training_every_weight_starts_from_the_unpacked_values(scull, wide):
    quantized(scull, wide, "Q5_K")
    for model in "q", "f":
        scull(f"train --model {model}.gguf {DATA} --batch 4 --steps 2 --out {model}")
    assert losses("q") == losses("f")


# A stored run quantizes its base again, so these sums of the blocks must never change.
@pytest.mark.parametrize(
    "mix, error, checksum",
    [("q8_0", 0.005, 421951909), ("q4_0", 0.08, 714526735), ("q4_k_m", 0.07, 2015782126)],
)
def test_a_folder_is_quantized_as_an_export_is(scull, wide, mix, error, checksum):
    blocks = exported(scull, "base", "q.gguf", mix).tensors
    assert zlib.crc32(b"".join(t.data for t in blocks.values())) == checksum
    for name, tensor in exported(scull, "q.gguf", "f.gguf").tensors.items():
        wanted = wide.tensors[name].values()
        assert np.linalg.norm(tensor.values() - wanted) <= error * np.linalg.norm(wanted)
    scull(f"train --model base --quantize {mix} {STEPS} --out folder")
    scull(f"train --model q.gguf {STEPS} --out file")
    assert losses("folder") == pytest.approx(losses("file"), rel=1e-5)
    assert loss(scull, "folder") == pytest.approx(loss(scull, "file"), rel=1e-4)


def test_quantize_needs_frozen_weights(scull, small):
    scull.refuses(f"train --model base --quantize q8_0 {DATA} --out run", "--lora", status=2)
    exported(scull, "base", "q.gguf", "Q8_0")
    scull.refuses(f"train --model q.gguf --quantize q4_0 {STEPS} --out run", "already", status=2)
    scull.refuses("export base --hf tuned --quantize q8_0", "FILE.gguf", status=2)


# ---- Exports ----


@pytest.mark.parametrize("model", ["base", "base.gguf"])
def test_an_adapter_adds_up_to_the_merged_file(scull, small, model):
    scull(f"train --model {model} {STEPS} --lora-alpha 6 --out run")
    scull("export run --adapter adapter.gguf")
    adapter, merged = File.read("adapter.gguf"), exported(scull, "run", "tuned.gguf")
    assert (adapter["general.type"], adapter["adapter.lora.alpha"]) == ("adapter", 6)
    assert len(adapter.tensors) == 2 * 7 * 2
    for name, tensor in merged.tensors.items():
        wanted = small.tensors[name].values()
        if f"{name}.lora_a" in adapter.tensors:
            a, b = (adapter.tensors[f"{name}.lora_{side}"].values() for side in "ab")
            wanted = wanted + 3 * b @ a
        np.testing.assert_allclose(tensor.values(), wanted, atol=1e-6)
    assert loss(scull, "tuned.gguf") == pytest.approx(loss(scull, "run"), rel=1e-5)
    scull.refuses(f"eval adapter.gguf {DATA}", "adapter", "whole model", status=2)


def test_by_default_what_was_tuned_takes_16_bits_and_the_rest_is_kept(scull, wide):
    base = wide.with_random_blocks("Q4_K")
    base.keys["general.license"] = (STRING, "mit")
    scull(f"train --model {base.write('q.gguf')} {STEPS} --lora-target q_proj --out run")
    scull("export run --out tuned.gguf")
    tuned = File.read("tuned.gguf")
    assert tuned["general.license"] == "mit"
    for name, tensor in tuned.tensors.items():
        assert tensor.type == "F16" if "attn_q" in name else tensor == base.tensors[name]
    assert loss(scull, "tuned.gguf") == pytest.approx(loss(scull, "run"), rel=2e-4)
    assert "undo" in scull("export run --out tuned.gguf --quantize q4_k_m").stderr


def test_an_untrained_model_keeps_its_blocks(scull, wide):
    base = wide.with_random_blocks("Q3_K")
    scull(f"export {base.write('q.gguf')} --out copy.gguf")
    assert File.read("copy.gguf").tensors == base.tensors


def test_an_adapter_says_what_it_cannot_hold(scull, small):
    for run, option in ("plain", ""), ("ended", "--end-token <|im_start|>"):
        scull(f"train --model base.gguf {STEPS} {option} --out {run}")
        assert ("--end-token" in scull(f"export {run} --adapter {run}.gguf").stderr) == bool(option)
    scull.refuses(
        f"train --model base.gguf {STEPS} --init plain.gguf --out more", "the run", status=2
    )


def test_an_export_replaces_only_its_own_earlier_file(scull, wide):
    scull(f"train --model base.gguf {STEPS} --out run")
    wide.write("other.gguf")
    for _ in range(2):
        scull("export run --out tuned.gguf")
    File.read("tuned.gguf").with_random_blocks("Q8_0").write("requantized.gguf")
    scull.refuses("export base --out base.gguf", "remove it", status=2)
    for path in "base.gguf", "other.gguf", "requantized.gguf":
        before = Path(path).read_bytes()
        scull.refuses(f"export run --out {path}", path, status=2)
        assert Path(path).read_bytes() == before
    scull.refuses("export run --adapter tuned.gguf", "earlier export", status=2)


def test_a_run_notices_that_its_file_has_changed(scull, small):
    scull(f"train --model base.gguf {STEPS} --out run")
    name = "blk.0.ffn_up.weight"
    small.tensors[name].data = small.tensors[name].data[::-1]
    small.write("base.gguf")
    scull.refuses(f"eval run {DATA}", "base.gguf", "changed")


# ---- SentencePiece ----


def test_pieces_join_by_their_scores(scull, small):
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -1, "▁a": -2}
    tokens = ["<unk>", "<s>", "</s>", *pieces, *(f"<0x{byte:02X}>" for byte in range(250))]
    assert len(tokens) == VOCABULARY
    small.keys = {k: v for k, v in small.keys.items() if not k.startswith("tokenizer")} | {
        "tokenizer.ggml.model": (STRING, "llama"),
        "tokenizer.ggml.tokens": (LIST, (STRING, tokens)),
        "tokenizer.ggml.scores": (LIST, (F32, [0] * 3 + [*pieces.values()] + [0] * 250)),
        "tokenizer.ggml.token_type": (LIST, (5, [2, 3, 3] + [1] * len(pieces) + [6] * 250)),
    }
    Path("text.jsonl").write_text(json.dumps({"text": "abc cab!"}))
    sample = scull.json(f"preview {small.write('m.gguf')} --data text.jsonl")
    shown = [tokens[i] for i in sample["input_ids"]]
    assert shown == ["<s>", "▁a", "bc", "▁", "c", "ab", "<0x21>", "</s>"]


# ---- Refusals ----


@pytest.mark.parametrize(
    "key, value, words",
    [
        ("general.architecture", (STRING, "mamba"), "'mamba'"),
        ("llama.expert_count", (U32, 8), "llama.expert_count"),
        ("llama.attention.causal", (BOOL, False), "causal"),
        ("llama.block_count", (U32, 3), "blk.2."),
        ("llama.block_count", (U32, 1), "blk.1."),
        ("llama.block_count", (U32, 2**31), "block_count"),
        ("llama.embedding_length", (STRING, "32"), "embedding_length"),
        ("llama.feed_forward_length", (U32, 41), "ffn_"),
        ("llama.rope.scaling.type", (STRING, "dynamic"), "rope.scaling.type"),
        ("general.alignment", (U32, 24), "general.alignment"),
        ("tokenizer.ggml.pre", (STRING, "jais"), "'jais'"),
        ("tokenizer.ggml.model", (STRING, "rwkv"), "'rwkv'"),
        ("tokenizer.ggml.tokens", (U32, 1), "must be a list"),
    ],
)
def test_a_key_that_cannot_be_followed_is_named(scull, small, key, value, words):
    small.keys[key] = value
    scull.refuses(f"eval {small.write('m.gguf')} {DATA}", "m.gguf", words)


def test_another_type_is_named(scull, wide):
    wide.tensors["blk.1.ffn_up.weight"] = random_blocks("IQ2_XXS", (512, 256))
    scull.refuses(f"eval {wide.write('m.gguf')} {DATA}", "blk.1.ffn_up.weight", "IQ2_XXS")


def test_a_cut_file_is_refused_wherever_it_ends(scull, small):
    whole = bytes(small)
    for length in [0, 3, 7, 20, 24, 100, 1000, 5000, len(whole) // 2, len(whole) - 33]:
        Path("m.gguf").write_bytes(whole[:length])
        scull.refuses(f"eval m.gguf {DATA}", "m.gguf", "download it again")


@pytest.mark.parametrize(
    "at, data, words",
    [
        (0, b"version https://git-lfs", "git lfs pull"),
        (4, struct.pack(">I", 3), "big-endian"),
        (4, struct.pack("<I", 1), "version 1"),
        (8, struct.pack("<Q", 2**40), "65536 tensors"),
        (16, struct.pack("<Q", 4097), "4096 keys"),
        (24, struct.pack("<Q", 2**62), "damaged"),
        (24, struct.pack("<Q", 257), "256 bytes"),
    ],
)
def test_a_lying_header_is_refused(scull, small, at, data, words):
    whole = bytes(small)
    Path("m.gguf").write_bytes(whole[:at] + data + whole[at + len(data) :])
    scull.refuses(f"eval m.gguf {DATA}", "m.gguf", words)


@pytest.mark.parametrize(
    "tensor, words",
    [
        (Tensor("F32", (2**30, 2**30), b""), "no possible shape"),
        (Tensor("F32", (2**20, 2**20), b""), "cut short"),
        (Tensor("Q4_K", (40, 32), bytes(720)), "no whole blocks"),
    ],
)
def test_a_lying_tensor_is_refused(scull, small, tensor, words):
    small.tensors["blk.0.ffn_up.weight"] = tensor
    scull.refuses(f"eval {small.write('m.gguf')} {DATA}", "blk.0.ffn_up.weight", words)


# ---- Classifiers ----


@pytest.mark.parametrize("variant", ["llama", "gpt2"])
@pytest.mark.parametrize("task", ["text-classification", "reranking"])
def test_a_file_classifies_as_its_folder_does(scull, variant, task):
    exported(scull, write_followed("base", variant), "base.gguf")
    save_records("d.jsonl", judged(3) if task == "reranking" else reviews(8))
    for model, run in ("base", "folder"), ("base.gguf", "file"):
        words = f"train --model {model} --data d.jsonl --lora 2 --lr 0.01 --steps 3 --out {run}"
        assert scull.json(words)["task"] == task
        scull(f"predict {run} --data d.jsonl --out {run}.npz")
    assert losses("file") == pytest.approx(losses("folder"), abs=1e-4)
    assert array_in("file.npz") == pytest.approx(array_in("folder.npz"), abs=1e-4)


def test_a_quantized_classifier_is_resumed_and_exported(scull, wide):
    quantized(scull, wide, "Q8_0")
    save_records("d.jsonl", reviews(8))
    words = "train --data d.jsonl --lora 2 --steps 3 --model"
    scull(f"{words} f.gguf --out plain")
    scull(f"{words} q.gguf --stop-after 1 --out run")
    scull("train --resume --out run")
    assert losses("run") == pytest.approx(losses("plain"), abs=1e-4)
    scull("export run --adapter peft --out run.onnx")
    assert "base_model.model.score.weight" in load_safetensors("peft/adapter_model.safetensors")
    scull.refuses("export run --out run.gguf", "only a language model", "FILE.onnx")
