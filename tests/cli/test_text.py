"""Language models: text and tokens as data, and generate."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from run_files import TINY, TINY_GPT, metrics, model_bytes, save_safetensors, softmax, weights

SENTENCE = "the quick brown fox jumps over a lazy dog, naïvely.\n"
TEXT = (SENTENCE * 17).encode()


@pytest.fixture(autouse=True)
def text_file(scull):
    Path("text").write_bytes(TEXT)


def with_logits(scull, logits):
    """Makes `run` a model that gives these logits, by byte, whatever it reads."""
    scull(f"train {TINY_GPT} --data text --steps 1 --out run")
    w = {name: np.zeros_like(array) for name, array in weights("run").items()}
    w["ln.bias"][0] = 1
    w["tok.weight"][:, 0] = [logits.get(byte, -50) for byte in range(256)]
    save_safetensors("run/model.safetensors", w)


def test_text_trains_as_its_windows_do(scull):
    tokens = np.frombuffer(TEXT, np.uint8)
    end = (len(tokens) - 1) // 16 * 16
    np.savez("tokens", input=tokens[:end].reshape(-1, 16), target=tokens[1:][:end].reshape(-1, 16))
    Path("packed").write_bytes(gzip.compress(TEXT))
    options = TINY_GPT.replace("heads=2", "heads=2,vocab=256")
    for data in "text", "packed", "tokens.npz":
        scull(f"train {options} --data {data} --holdout 0.2 --epochs 2 --out run-{data}")
    assert model_bytes("run-text") == model_bytes("run-packed") == model_bytes("run-tokens.npz")
    assert metrics("run-text")[0]["loss"] == pytest.approx(np.log(256), abs=0.1)
    assert len(metrics("run-text", "test_loss")) == 2
    assert scull.json("eval run-text --data text")["items"] == end // 16


def test_text_as_windows_and_old_macs_save_it(scull):
    text = TEXT.decode() * 20  # long enough for a CRLF or a character to lie across two reads
    forms = {
        "plain": text.encode(),
        "marked": text.encode("utf-8-sig"),
        "crlf": text.replace("\n", "\r\n").encode(),
        "cr": text.replace("\n", "\r").encode(),
        "wide --encoding utf-16": text.encode("utf-16"),
        "old --encoding windows-1252": text.encode("cp1252"),
    }
    sums = set()
    for number, (data, raw) in enumerate(forms.items()):
        Path(data.split()[0]).write_bytes(raw)
        scull(f"train {TINY_GPT} --data {data} --steps 1 --out run{number}")
        sums.add(json.loads(Path(f"run{number}/run.json").read_text())["data_checksum"])
    assert len(sums) == 1


def test_arrays_give_the_vocabulary_and_the_context(scull):
    np.savez("tokens", input=[[0, 5, 2], [2, 2, 0]], target=[[5, -100, 8], [2, 0, 2]])
    scull("train --model gpt2:layers=1,width=4,heads=1 --data tokens.npz --steps 2 --out run")
    assert weights("run")["tok.weight"].shape == (9, 4)
    assert weights("run")["pos.weight"].shape == (3, 4)
    scull.refuses(f"train {TINY_GPT} --data tokens.npz --out other", "--context", status=2)
    scull.refuses("train --model gpt2:vocab=4 --data tokens.npz --out other", "has 5", "vocab=N")
    scull.refuses("train --model gpt2 --data data.npz --out other", "[60,2,3]", "[samples, tokens]")


def test_a_learnt_text_is_continued_beyond_the_context(scull):
    scull(f"train {TINY_GPT} --data text --steps 400 --lr 0.02 --out run")
    words = "generate run --temperature 0 --tokens", len(SENTENCE.encode()) * 2 - 9
    assert scull(*words, "--prompt", "the quick").stdout == SENTENCE * 2
    assert "only the last 16" in scull(*words, "--prompt", SENTENCE).stderr


def test_a_run_on_text_resumes_to_the_same_bytes(scull):
    scull(f"train {TINY_GPT} --data text --steps 6 --out whole --threads 1")
    scull(f"train {TINY_GPT} --data text --steps 6 --out run --stop-after 3 --threads 3")
    scull("train --out run --resume")
    assert model_bytes("run") == model_bytes("whole")
    scull.refuses("eval run --data data.npz", "data.npz", "for text")


@pytest.mark.parametrize(("temperature", "top_k"), [(1, 999), (0.5, 999), (2, 2)])
def test_tokens_are_drawn_by_their_probabilities(scull, temperature, top_k):
    with_logits(scull, {97: 2, 98: 1, 99: 0})
    words = f"generate run --prompt a --tokens 2000 --temperature {temperature} --top-k {top_k}"
    shares = np.bincount(scull.json(words)["tokens"], minlength=100)[97:] / 2000
    wanted = softmax(np.array([2, 1, 0 if top_k > 2 else -np.inf]) / temperature)
    np.testing.assert_allclose(shares, wanted, atol=0.035)
    assert (shares[2] == 0) == (top_k == 2)


def test_the_seed_alone_decides_the_text(scull):
    with_logits(scull, {97: 0, 98: 0})
    options = "", "--seed 0 --threads 3", "--seed 1"
    first, again, other = (scull(f"generate run --prompt x {more}").stdout for more in options)
    assert re.fullmatch("x[ab]{256}\n", first) and first == again != other


def test_generated_text_is_harmless_on_a_terminal(scull):
    with_logits(scull, dict.fromkeys([0, 7, 9, 10, 13, 27, 127, 0x9B, 0xC2, 0xA9, 0xFF], 0))
    words = "generate run --tokens 999 --prompt", "\033[2J"
    made = scull.json(*words)
    assert scull(*words).stdout.rstrip("\n") == made["text"].replace("\r\n", "\n").rstrip("\n")
    assert not re.search("[\0-\b\v\f\16-\37\177-\237]|\r(?!\n)", made["text"])
    unescaped = re.sub(rb"\\x(..)", lambda m: bytes([int(m[1], 16)]), made["text"].encode())
    assert unescaped == b"\033[2J" + bytes(made["tokens"]) and "©" in made["text"]


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"", "0 bytes"),
        (b"x" * 16, "--context"),
        (SENTENCE.encode("utf-16"), "--encoding utf-16"),
        (b"one\r\ntwo\0" + TEXT, "line 2: it has a zero byte"),
        (gzip.compress(TEXT, mtime=0)[:-9], "bad"),
    ],
)
def test_what_is_no_text_is_refused(scull, content, named):
    Path("bad").write_bytes(content)
    scull.refuses(f"train {TINY_GPT} --data bad --out run", "bad", named)


@pytest.mark.parametrize(
    ("options", "named", "status"),
    [
        ("--model gpt-mini:heads=3", "multiple of heads", 2),
        ("--model gpt-mini:vocab=100", "vocab", 2),
        ("--model gpt-mini:context=8", "8 positions", 1),
        ("--loss mse", "--loss", 2),
        ("--class-axis 1", "--class-axis", 2),
        ("--target x", "--target", 2),
        ("--model mlp --data data.npz", "--context", 2),
    ],
)
def test_options_that_do_not_suit_a_text(scull, options, named, status):
    data = "" if "--data" in options else "--data text"
    scull.refuses(f"train {TINY_GPT} {data} --out run {options}", named, status=status)


def test_generate_refuses_what_it_cannot_continue(scull):
    scull(f"{TINY} --data data.npz --steps 1 --out arrays")
    scull.refuses("generate arrays --prompt a", "not trained on text", status=2)
    with_logits(scull, {0: np.nan})
    scull.refuses("generate run --prompt a", "not finite")
    for option in "", "--prompt=", "--prompt a --top-k -1", "--prompt a --temperature -1":
        scull.refuses(f"generate run {option}", "--", status=2)
