"""Data sets that no process holds: a long text, and what replicas share on one machine.

The tests with replicas run through threads, or through each MPI that SCULL_TEST_MPI names."""

import contextlib
import json
import os
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
from hf_files import write_model
from language_files import write_tokenizer
from launchers import MPIS, Launcher, ranks_of
from run_files import metrics

IS_LONG = "SCULL_TEST_LONG" in os.environ
MB = 10**6
GPT = "gpt-mini:layers=1,width=16,heads=2 --tokenizer tokenizer.json --context 32 --batch 6"
MLP = "mlp:hidden=4 --batch 16"


@pytest.fixture(params=MPIS or ["threads"])
def launch(request, scull):
    write_tokenizer()
    return Launcher(request.param, scull.path)


def checksum_of(run):
    return json.loads(Path(run, "run.json").read_text())["data_checksum"]


def prose(size):
    rng = np.random.default_rng(0)
    words = ["a", "ab", "you", "yé", "1234", "so.\n", "\n\n", "  ", "日本", "<|endoftext|>"]
    return " ".join(rng.choice(words, size // 4))[:size]


def write_tokenizer_without_words():
    """As SentencePiece's are: it marks the text's start, and its merges cross spaces."""
    whole = json.loads(Path("tokenizer.json").read_text())
    merges = [("▁", "a"), ("▁a", "▁a"), ("▁a", "b"), ("u", "▁"), ("▁", "▁"), (".", "\n")]
    tokens = [*sorted(set(prose(9999) + "▁") - {" "}), *map("".join, merges)]
    vocabulary = {token["content"]: token["id"] for token in whole["added_tokens"]}
    vocabulary |= {token: i for i, token in enumerate(tokens)}
    steps = [
        {"type": "Strip", "strip_left": True, "strip_right": True},
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    whole |= {"pre_tokenizer": None, "decoder": None}
    whole |= {"normalizer": {"type": "Sequence", "normalizers": steps}}
    whole["model"] = {"type": "BPE", "vocab": vocabulary, "merges": merges}
    Path("tokenizer.json").write_text(json.dumps(whole))


PIECE = 1 << 18
LONG_TEXTS = {
    "prose": lambda: prose(3 * PIECE),
    "repeats": lambda: "ab " + "a " * PIECE + prose(PIECE) + "<|endoftext|>",
    "a spelt end at a cut": lambda: "ab" + "y" * (PIECE - 9) + "<|endoftext|> " + prose(9999),
}


@pytest.mark.skipif(bool(MPIS), reason="it needs no launcher")
@pytest.mark.parametrize("has_words", [True, False])
def test_a_long_text_has_the_tokens_that_it_has_as_one_record(scull, launch, has_words):
    if not has_words:
        write_tokenizer_without_words()
    for number, (name, make) in enumerate(LONG_TEXTS.items()):
        Path("book.txt").write_text(make())
        Path("book.jsonl").write_text(json.dumps({"text": make()}))
        scull(f"train --model {GPT} --data book.jsonl --steps 1 --out whole{number}")
        launch(1 + number, f"train --model {GPT} --data book.txt --steps 1 --out pieces{number}")
        assert checksum_of(f"pieces{number}") == checksum_of(f"whole{number}"), name


def repeat(path, head, body, size):
    with open(path, "w") as file:
        file.write(head)
        for _ in range(-(-size // len(body))):
            file.write(body)


def write_table(size):
    rng = np.random.default_rng(0)
    cells = [f"{x}.5,{y},{x * y},c{x % 7},{x % 2}\n" for x, y in rng.integers(0, 999, (9001, 2))]
    repeat("table.csv", "a,b,c,d,y\n", "".join(cells), size)
    return f"{MLP} --data table.csv --target y"


def arrays(size):
    rows = np.random.default_rng(0).normal(size=(999, 250)).astype("f4")
    inputs = np.resize(rows, (size // 1000, 250))
    return {"input": inputs, "target": (inputs[:, 0] > 0).astype("i8")}


def write_npz(size):
    np.savez("large.npz", **arrays(size))
    return f"{MLP} --data large.npz"


def write_npy(size):
    Path("large").mkdir()
    for name, array in arrays(size).items():
        np.save(f"large/{name}.npy", array)
    return f"{MLP} --data large"


def write_book(size):
    repeat("book.txt", "", prose(MB // 4), size)
    return f"{GPT} --data book.txt"


def write_records(size):
    text = prose(MB // 4)
    lines = [json.dumps({"text": text[i : i + 99 + i % 400]}) for i in range(0, len(text), 333)]
    repeat("records.jsonl", "", "\n".join(lines) + "\n", size)
    return f"{GPT} --data records.jsonl"


def write_preferences(_):
    write_model("model")
    pairs = [{"prompt": f"{i}?", "chosen": "a" * (1 + i % 3), "rejected": "a"} for i in range(700)]
    Path("pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return "model --data pairs.jsonl --batch 6"


KINDS = [write_table, write_npz, write_npy, write_book, write_records]


@pytest.mark.skipif(bool(MPIS) and not IS_LONG, reason="needs SCULL_TEST_LONG")
@pytest.mark.parametrize("write", [*KINDS, write_preferences])
def test_replicas_that_share_the_reading_get_the_same_samples(scull, launch, write):
    size = 17 * MB if write is write_npy else 3 * MB
    train = f"train --model {write(size)} --steps 4 --holdout 0.001 --precision f64 --resume --out"
    scull(f"{train} one")
    launch(3, f"{train} run --shard --stop-after 2")
    launch(2, f"{train} run")
    assert checksum_of("run") == checksum_of("one")
    losses = [[line["loss"] for line in metrics(run)] for run in ("run", "one")]
    np.testing.assert_allclose(*losses, rtol=1e-9)


@pytest.mark.skipif(bool(MPIS), reason="it needs no launcher")
def test_a_bad_record_in_any_replicas_turn_is_named(launch):
    write_model("model")
    pair = json.dumps({"prompt": "So?", "chosen": "No", "rejected": "Yes"}) + "\n"
    bare = json.dumps({"chosen": "So far so good", "rejected": "So far so bad"}) + "\n"
    Path("pairs.jsonl").write_text(pair * 128 + bare * 9)
    said = launch(2, "train --model model --data pairs.jsonl --out run", status=1).stderr
    assert 'line 129: it has no "prompt", unlike the records before it' in said


@pytest.mark.skipif(bool(MPIS), reason="it needs no launcher")
def test_replicas_need_no_temporary_folder_for_a_small_set(scull, launch):
    launch.environment["TMPDIR"] = "missing"
    launch(2, f"train --model {write_npz(3 * MB)} --steps 1 --out run")


@pytest.mark.parametrize("launch", MPIS, indirect=True)
@pytest.mark.parametrize("size", [MB // 4, 3 * MB])
def test_ranks_with_other_files_do_not_mix_them(launch, size):
    train = f"train --steps 1 --out run --model {write_records(size)}"
    Path("other.jsonl").write_text(Path("records.jsonl").read_text().replace("you", "yon", 1))
    said = launch(1, f"{train} : -n 1 {launch.scull} {train} --data other.jsonl", 1).stderr
    assert "differs from replica" in said and "the data" in said


@pytest.mark.parametrize("launch", MPIS[:1], indirect=True)
def test_ranks_with_other_threads_share_a_table(launch):
    train = f"train --steps 1 --out run --model {write_table(9 * MB)} --threads"
    launch(1, f"{train} 1 : -n 1 {launch.scull} {train} 5")


# ---- Memory ----


def number_in(pid, file, key):
    return int(re.search(rf"{key}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def temporary_files(pid):
    """The size of each that is mapped, by its inode."""
    line = r"(\w+)-(\w+) \S+ \S+ \S+ (\d+) .*/scull-\w{6} \(deleted\)"
    found = re.findall(line, Path(f"/proc/{pid}/maps").read_text())
    return {inode: int(end, 16) - int(start, 16) for start, end, inode in found}


def watch(launch, count, words):
    """Up to the first step: the most anonymous memory seen in a rank, and each one's files."""
    most, ranks, deadline = 0, {}, time.monotonic() + 1200
    with launch.running(count, words) as job:
        while not (lines := Path("run/metrics.jsonl")).exists() or not lines.stat().st_size:
            assert job.poll() is None and time.monotonic() < deadline
            with contextlib.suppress(OSError):  # a helper of the launcher's may just have ended
                if len(ranks) < count:
                    ranks = {rank: pid for rank, pid in ranks_of(job).items() if rank is not None}
            most = max([most, *(1024 * number_in(p, "status", "RssAnon") for p in ranks.values())])
            time.sleep(0.005)
        return most, [temporary_files(pid) for pid in ranks.values()]


@pytest.mark.parametrize("launch", MPIS[:1], indirect=True)
@pytest.mark.parametrize("write", KINDS if IS_LONG else KINDS[:4])
def test_no_rank_holds_the_data(launch, write):
    """A book takes four bytes for each token, and here each byte is one."""
    size = (1000 if IS_LONG else 100) * MB // (4 if write in (write_book, write_records) else 1)
    try:
        train = f"train --model {write(size)} --steps 100000000 --shard --out run"
        most, files = watch(launch, 3, train)
    finally:
        shutil.rmtree("large", ignore_errors=True)
        for path in Path().glob("*.*"):
            path.unlink()
    kept = sum(files[0].values())
    print(f"{size // MB} MB of data: a rank has {most // MB} MB, and all share {kept // MB} MB")
    assert 0 < most < 40 * MB
    assert files == [files[0]] * 3
    assert kept < size / 100 if write is write_npy else kept > size / 2
