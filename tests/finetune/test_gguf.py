"""GGUF files beside llama.cpp, the gguf package, Transformers and PEFT. SCULL_LLAMA is the folder
of llama.cpp's programs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from chats import write_orders
from command import losses_of, scull
from language_peer import Peer
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parent.parent / "cli"))

from gguf_files import QUANTIZED, File, write_followed
from hf_files import FAMILIES, Driven, sample_ids
from language_files import encode

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAIN = ["train", "--data", "train.jsonl", "--batch", 2, "--no-shuffle", "--epochs", 1]
TEXT = "Send 12 lemons to Kraków, y'all!\n\n  It's 3.14159 \t日本語 🙂"


@pytest.fixture(autouse=True)
def held(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    print()
    yield write_orders(tmp_path / "held.jsonl", 16, seed=1)
    shutil.rmtree(tmp_path)


def llama(program, *words):
    command = [Path(os.environ["SCULL_LLAMA"], f"llama-{program}"), *map(str, words)]
    done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]
    return done.stdout.decode(errors="replace")


def llama_results(model, *options):
    """The ids of TEXT, and the logits at each."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-c", 256]
    llama("results", "-m", model, "-p", TEXT, "-o", "results.gguf", *exact, *options)
    found = {t.name: np.array(t.data) for t in gguf.GGUFReader("results.gguf").tensors}
    return found["tokens"].tolist(), found["logits"].ravel()


def unpacked_by_transformers(path):
    how = {"dtype": torch.float32, "attn_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(".", gguf_file=path, **how)


def write_wide():
    scull("export", write_followed("base", "llama", True), "--out", "f32.gguf", "--quantize", "f32")
    return "f32.gguf"


# ---- Tiny random models ----


@pytest.mark.parametrize("kind", QUANTIZED)
def test_any_bytes_unpack_as_in_the_gguf_package(kind):
    File.read(write_wide()).with_random_blocks(kind).write("q.gguf")
    scull("export", "q.gguf", "--out", "ours.gguf", "--quantize", "f32")
    ours = {t.name: t.data for t in gguf.GGUFReader("ours.gguf").tensors}
    for t in gguf.GGUFReader("q.gguf").tensors:
        assert ours[t.name].tobytes() == gguf.quants.dequantize(t.data, t.tensor_type).tobytes()


@pytest.mark.parametrize("kind", ["F16", "BF16", *QUANTIZED])
def test_what_llama_quantize_made_gives_transformers_logits(kind):
    llama("quantize", "--pure", write_wide(), "q.gguf", kind)
    assert File.read("q.gguf").tensors["blk.0.ffn_up.weight"].type == kind
    ids = sample_ids()[0]
    model = unpacked_by_transformers("q.gguf")
    scull("export", "q.gguf", "--out", "f.gguf", "--quantize", "f32")
    for path in "q.gguf", "f.gguf":  # Transformers would leave out the tensor that scales RoPE
        file = File.read(path)
        del file.tensors["rope_freqs.weight"]
        logits = Driven(file.write(path), [ids], frozen=1).logits
        np.testing.assert_allclose(logits, Peer(model, None).logits(ids), atol=1e-4)


@pytest.mark.parametrize("variant", [*FAMILIES, "qwen2 yarn", "phi3 short"])
def test_llama_cpp_computes_a_tuned_model_from_the_adapter_and_merged(variant):
    no_window = {"sliding_window": None} if variant in ("mistral", "phi3", "qwen2 yarn") else {}
    write_followed("base", variant, variant != "phi3 short", **no_window)
    write_orders(Path("train.jsonl"), 6, seed=0)
    scull(*TRAIN, "--model", "base", "--lora", 4, "--lora-alpha", 6, "--lr", 0.01, "--out", "run")
    scull("export", "base", "--out", "base.gguf", "--quantize", "f32")
    scull("export", "run", "--out", "tuned.gguf", "--quantize", "f32", "--hf", "tuned")
    scull("export", "run", "--adapter", "adapter.gguf")
    ids = encode(TEXT)
    wanted, before = (Driven(folder, [ids], frozen=1).logits for folder in ("tuned", "base"))
    for given in ["tuned.gguf"], ["base.gguf", "--lora", "adapter.gguf"]:
        their_ids, logits = llama_results(*given)
        assert their_ids == ids
        print(f"{variant}: {abs(logits - wanted).max():.1e} of {abs(before - wanted).max():.1e}")
        assert abs(logits - wanted).max() < 0.01 * abs(before - wanted).max()


def test_llama_cpp_renders_a_runs_own_template():
    write_orders(Path("train.jsonl"), 2, seed=0)
    own = ["--template", r"Q: {prompt}\nA: {completion}", "--system", "It's\tone.\nTwo\\"]
    scull(*TRAIN, "--model", write_wide(), "--lora", 2, *own, "--out", "run")
    scull("export", "run", "--out", "tuned.gguf")
    shown = llama("completion", "-m", "tuned.gguf", "--jinja", "-st", "-p", "Hi", "-n", 1)
    assert "It's\tone.\nTwo\\\n\nQ: Hi\nA:" in shown


def test_llama_cpps_parts_are_read():
    llama("gguf-split", "--split-max-tensors", 8, write_wide(), "m")
    whole, parts = (Driven(m, sample_ids()).logits for m in ("f32.gguf", "m-00001-of-00003.gguf"))
    assert parts.size and parts.tobytes() == whole.tobytes()


# ---- A published model ----


def answer_of_llama_cpp(prompt, *given):
    how = ["--jinja", "--single-turn", "--no-display-prompt", "--temp", 0, "-n", 24, "-c", 256]
    return (
        llama("completion", "-m", *given, "-p", prompt, *how).replace("[end of text]", "").strip()
    )


@pytest.mark.parametrize("kind", ["Q4_K_M", "Q8_0"])
def test_smollm2_trains_as_in_peft_and_answers_in_llama_cpp(kind, held):
    scull("export", INSTRUCT, "--out", "f16.gguf", "--quantize", "f16")
    llama("quantize", "f16.gguf", "q.gguf", kind)
    orders = write_orders(Path("train.jsonl"), 40, seed=0)
    peer = Peer(unpacked_by_transformers("q.gguf"), AutoTokenizer.from_pretrained(INSTRUCT))
    ids = peer.tokenizer(TEXT).input_ids
    assert llama_results("q.gguf")[0] == ids
    difference = abs(Driven("q.gguf", [ids], frozen=1).logits - peer.logits(ids)).max()
    print(f"{kind}: the logits differ by {difference:.1e}")
    assert difference < 1e-3

    train = [*TRAIN, "--model", "q.gguf", "--lora", 8, "--schedule", "cosine"]
    scull(*train, "--lr", 0, "--stop-after", 1, "--out", "start")
    scull("export", "start", "--adapter", "first")  # so that PEFT starts from the same factors
    scull(*train, "--lr", 0.001, "--out", "run")
    peer.model = PeftModel.from_pretrained(peer.model, "first", is_trainable=True).eval()
    wanted = peer.train(orders, 2, 0.001)
    print(f"20 losses differ by {abs(np.divide(losses_of('run'), wanted) - 1).max():.1e} of PEFT's")
    assert losses_of("run") == pytest.approx(wanted, rel=1e-3)

    scull("export", "run", "--adapter", "adapter.gguf", "--out", "tuned.gguf")
    for order in held[:3]:
        answer = scull("generate", "run", "--prompt", order["prompt"], "--temperature", 0)["text"]
        assert answer == order["completion"]
        for given in ["q.gguf", "--lora", "adapter.gguf"], ["tuned.gguf"]:
            assert answer_of_llama_cpp(order["prompt"], *given) == answer

    losses = {m: scull("eval", m, "--data", "held.jsonl")["test_loss"] for m in ("q.gguf", "run")}
    losses["default"] = scull("eval", "tuned.gguf", "--data", "held.jsonl")["test_loss"]
    for mix in "q8_0", "q4_k_m":
        scull("export", "run", "--out", "tuned.gguf", "--quantize", mix)
        losses[mix] = scull("eval", "tuned.gguf", "--data", "held.jsonl")["test_loss"]
    print(losses)
    assert losses["default"] == pytest.approx(losses["run"], rel=0.01)
