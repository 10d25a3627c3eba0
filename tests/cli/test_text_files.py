"""Files of labelled, tagged and related texts, as people save them."""

import csv
import gzip
import json
import re
from pathlib import Path

import encoder_files as files
import pytest
from encoder_files import SEQUENCE, TOKEN, VOCABULARY, array_in, save_records, write_encoder

REVIEWS = [{"text": "so good, and fine", "label": "yes"}, {"text": "it was bad", "label": "no"}] * 3
TAGGED = [
    {"tokens": ["ada", "zork", "met", "bob"], "ner_tags": ["B-PER", "I-PER", "O", "B-PER"]},
    {"tokens": ["#", "rome", "'"], "ner_tags": ["O", "B-LOC", "O"]},
]


@pytest.fixture
def shown(scull):
    """Each sample of a file, as the model is fed it."""
    write_encoder("m")

    def show(name, text=None, options=""):
        if text is not None:
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        lines = scull(f"preview m --data {name} --json {options}").stdout.splitlines()
        return list(map(json.loads, lines))

    return show


def table(header, row, separator=","):
    return "\n".join([header, *(row.format(**r).replace("|", separator) for r in REVIEWS)]) + "\n"


CLEAN = table("text,label", '"{text}"|{label}')
SAVED = {
    "a.csv": CLEAN,
    "capitals.csv": table(" Text , LABEL", '"{text}"| {label} '),
    "semicolons.csv": "\ufeffsep=;\r\n"
    + table("label;text", "{label}|{text}", ";").replace("\n", "\r\n"),
    "tabs.tsv": table("text\tlabel", "{text}|{label}", "\t"),
    "tabs.txt": table("review\tmood", "{text}|{label}", "\t"),
    "title.csv": "Reviews of May,\n\n" + CLEAN.replace("\n", "\n,\n"),
    "two titles.csv": "Exported,2026\n" + CLEAN,
    "pandas.csv": table(",id,Kommentar,Stimmung", '3|4|"{text}"|{label}'),
    "joined.csv": CLEAN[: CLEAN.index('"it')] + "text,label\n" + CLEAN[CLEAN.index('"it') :],
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "list.json": json.dumps(
        [{"Sentence": r["text"], "Label": r["label"].upper()} for r in REVIEWS], indent=1
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_it_is_saved(shown, name):
    assert shown(name.replace(" ", "_"), SAVED[name]) == shown(save_records("d.jsonl", REVIEWS))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.conll", "ada B-PER\nzork I-PER\nmet O\nbob B-PER\n\n# O\nrome B-LOC\n' O"),
        (
            "train.txt",
            "-DOCSTART- -X- O\r\n\r\nada N B-PER\r\nzork N I-PER\r\nmet V O\r\n"
            "bob N B-PER\r\n \r\n\r\n# id = 2\r\n# X O\r\nrome N B-LOC\r\n' X O\r\n",
        ),
        (
            "a.tsv",
            "1\tada\tB-PER\n2\tzork\tI-PER\n3\tmet\tO\n4\tbob\tB-PER\n\n1\t#\tO\n2\trome\tB-LOC\n3\t'\tO\n",
        ),
        ("pandas.csv", None),
    ],
)
def test_tagged_words_as_they_are_saved(shown, name, text):
    if text is None:
        save_records(name, TAGGED)
    wanted = shown(save_records("d.jsonl", TAGGED))
    assert wanted[0]["labels"] == [-100, 1, 2, -100, -100, -100, 3, 1, -100]
    assert shown(name, text) == wanted


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (['"a,b"', "b", ""], ""),
        (["a | b", "b", ""], ""),
        (["\"['a', 'b']\"", "['b']", "[]"], ""),
        (['"[1, 1]"', '"[0, 1]"', '"[0, 0]"'], ""),
        (["[1. 1.]", "[0. 1.]", "[0. 0.]"], ""),
        (['"[0, 1]"', "[1]", "[]"], ""),
        (["a;b", "b;b", ""], "--loss bce"),
    ],
)
def test_several_labels(shown, cells, options):
    text = "text,labels\n" + "".join(f"it was so,{cell}\n" for cell in cells)
    assert [s["labels"] for s in shown("d.csv", text, options)] == [[1, 1], [0, 1], [0, 0]]


def test_a_column_for_each_label(shown):
    samples = shown("d.csv", "id,comment,rude,spam\n5,it was so,1,0\n6,it was bad,0,0\n")
    assert [sample["labels"] for sample in samples] == [[1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1.0", "0", "1", "0.0"], [1, 0, 1, 0]),
        (["TRUE", "false", "true", "False"], [1, 0, 1, 0]),
        (["b, c", "a", "a", "b, c"], [1, 0, 0, 1]),
        (["1,5", "2", "3", "4"], [1.5, 2.0, 3.0, 4.0]),
        ([str(i % 30) for i in range(60)], [i % 30 for i in range(60)]),
    ],
)
def test_classes_are_told_from_numbers(shown, cells, labels):
    samples = shown("d.csv", "text;label\n" + "".join(f"it was so;{cell}\n" for cell in cells))
    assert [(s["labels"], type(s["labels"])) for s in samples] == [(x, type(x)) for x in labels]


def test_a_text_cannot_spell_a_special_token(shown):
    (sample, _) = shown("d.csv", "text,label\nso [SEP] good,a\nbad,b\n")
    assert sample["input_ids"].count(VOCABULARY.index("[SEP]")) == 1


def test_a_pair_is_cut_at_its_longer_text(shown):
    rows = "a,b,label\n" + "so " * 9 + ",bad bad,x\n" + "so " * 9 + "," + "bad " * 9 + ",y\n"
    first, second = shown("d.csv", rows, "--text a,b --context 10")
    assert first["token_type_ids"] == [0] * 7 + [1] * 3
    assert second["token_type_ids"] == [0] * 5 + [1] * 5


@pytest.mark.parametrize(
    ("name", "text", "parts"),
    [
        ("d.csv", "text,label\nso good,a\nso bad,\nso,b\n", ["line 3", "label is missing"]),
        ("d.csv", "text,label\nso,0\nso,1\nso,0\nso,1\nso,1\nso,NaN\n", ["line 7", "missing"]),
        ("d.csv", "text,label\nso good,a\n ,b\n", ["line 3", "'text' is empty"]),
        ("d.csv", "text,label\nso good,a\nso, bad,b\nso,b\n", ["line 3", "more cells"]),
        ("d.csv", "text,score\na,1.5\nb,2.5\nc,high\n", ["line 4", "'high', must be a number"]),
        ("d.csv", "text,label\nso good,a\nso bad,a\n", ["1 distinct labels"]),
        ("d.csv", "title,body,label\nit was so,it was bad,a\n", ["which is the text", "--text"]),
        ("d.csv", "text,day,mood\nit was so,mon,a\n", ["which is the label", "--target"]),
        ("d.tsv", "ham\tit was so\nspam\tit was bad\nham\tso it was\n", ["looks like a sample"]),
        ("d.csv", "text,label\n", ["no samples"]),
        (
            "d.jsonl",
            '{"text": "a", "label": 0}\n{"text": 4, "label": 1}\n',
            ["line 2", "in quotes"],
        ),
        (
            "d.jsonl",
            '{"text": "a", "label": 0}\n\n{"text": "b" "label": 1}\n',
            ["line 3", "not JSON"],
        ),
        (
            "d.jsonl",
            '{"tokens": ["a", "b"], "ner_tags": ["O", "B-X", "O"]}\n',
            ["line 1", "2 words, but 3 tags"],
        ),
        ("d.conll", "ada B-PER\nmet O\n\nnew york B-LOC\n", ["line 4", "3 columns"]),
        ("d.jsonl", '{"query": "a", "passage": "b", "label": -1}\n', ["line 1", "negative"]),
        (
            "d.jsonl",
            '{"anchor": "a", "positive": "b"}\n{"anchor": "c"}\n',
            ["line 2", "'positive'"],
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(scull, name, text, parts):
    write_encoder("m")
    Path(name).write_text(text)
    scull.refuses(f"preview m --data {name}", name, *parts)


def test_predictions_keep_their_rows(scull):
    write_encoder("m", "bert", SEQUENCE, ["no", "yes"])
    Path("d.csv").write_text("key,text\n=a,so good\nb,\nc,so good\n")
    scull("predict m --data d.csv --id key --out out.csv")
    header, *rows = (line.split(",", 1) for line in Path("out.csv").read_text().splitlines())
    assert header == ["key", "prediction,p_no,p_yes"]
    assert len(rows) == 3 and rows[0][1] == rows[2][1] != rows[1][1]
    Path("lines.txt").write_text("so good\n\nso, bad\n")
    assert scull.json("predict m --data lines.txt --out out.csv")["items"] == 2


def test_a_group_is_held_out_whole(scull):
    write_encoder("m")
    save_records("d.csv", [r | {"author": i % 4} for i, r in enumerate(files.reviews(40))])
    done = scull("train --model m --data d.csv --holdout-group author --steps 1 --out run")
    assert "30 samples to train on, 10 to test on" in done.stderr


PAIRS = [
    {"qid1": i, "question1": f"was it good {i}", "question2": "it was bad", "verdict": i % 2}
    for i in range(8)
]


def test_a_label_of_pairs_is_never_overlooked(scull, shown):
    name = save_records("d.jsonl", PAIRS)
    scull.refuses(f"preview m --data {name}", "'verdict' may say whether", "--target", "--drop")
    assert [x["labels"] for x in shown(name, options="--target verdict")][:2] == [0, 1]
    assert "labels" not in shown(name, options="--drop verdict")[0]
    save_records(
        "two.jsonl", [r | {"score": 2, "category": r["label"], "label": None} for r in REVIEWS]
    )
    scull.refuses("preview m --data two.jsonl", "not clear which is the label")


def test_a_reranker_takes_triplets(scull, shown):
    triplets = [{"query": "rome", "pos": ["so good"], "neg": ["bad", "it was bad"]}]
    pairs = [
        {"query": "rome", "passage": text, "label": int(text == "so good")}
        for text in ["so good", "bad", "it was bad"]
    ]
    wanted = shown(save_records("pairs.jsonl", pairs))
    assert shown(save_records("d.jsonl", triplets), options="--task reranking") == wanted
    write_encoder("ranker", "bert", SEQUENCE, ["LABEL_0"])
    assert (
        scull.json("train --model ranker --data d.jsonl --steps 1 --out run")["task"] == "reranking"
    )
    assert "test_mrr" in scull.json("eval run --data d.jsonl")
    save_records("easy.jsonl", pairs[:1] * 3)
    scull.refuses("train --model ranker --data easy.jsonl --out easy", "nothing to rank")
    save_records("other.jsonl", [{"doc": "so good, and fine", "q": "was it so good"}])
    scull.refuses("predict run --data other.jsonl --out p.csv", "not clear which are the two")


def test_copies_and_groups_stay_on_one_side(scull):
    write_encoder("m")
    texts = [{"text": "so " * i + "good", "label": i % 2, "user": f"u{i}"} for i in range(10)]
    save_records("d.jsonl", texts * 2 + [r | {"user": r["user"].upper() + " "} for r in texts] * 3)
    train = "train --model m --data d.jsonl --steps 1"
    for seed in range(3):
        for group in "", "--holdout-group user":
            out = f"run{seed}{len(group)}"
            said = scull(f"{train} --holdout 0.23 --seed {seed} {group} --out {out}").stderr
            assert re.search(r"\b40\b.*\b10\b", said), said
            assert "very inputs" not in said
    assert "50 of 50 test samples" in scull(f"{train} --test d.jsonl --out both").stderr
    scull.refuses(f"{train} --holdout-group usr --out typo", "no column 'usr'", "user")


def test_what_predictions_leave_out_is_said(scull):
    write_encoder("m", "bert", SEQUENCE, ["no", "yes"])
    Path("lines.txt").write_text("so good\n\nit was bad\n\n")
    assert "1, the first on line 2" in scull("predict m --data lines.txt --out p.csv").stderr
    Path("bare.csv").write_text("so good\nit was bad\n")
    scull.refuses("predict m --data bare.csv --out q.csv", "looks like a sample")
    Path("none.csv").write_text(CLEAN + "fine,#N/A\n")
    scull.refuses("train --model m --data none.csv --out run", "line 8", "label is missing")


def test_an_export_has_the_config_of_a_tokenizer_that_is_a_link(scull):
    write_encoder("m", "roberta")
    Path("blobs").mkdir()
    Path("m/tokenizer.json").rename("blobs/1")
    Path("m/tokenizer.json").symlink_to("../blobs/1")
    Path("m/tokenizer_config.json").write_text('{"do_lower_case": false}')
    scull(f"train --model m --data {save_records('d.jsonl', REVIEWS)} --steps 1 --out run")
    scull("export run --hf out")
    assert json.loads(Path("out/tokenizer_config.json").read_text()) == {"do_lower_case": False}


@pytest.mark.parametrize("name", ["d.csv", "d.jsonl"])
def test_one_message_reports_all_the_missing_labels(scull, name):
    write_encoder("m")
    labels = ["a", "b", "", "a", None, " ", "NaN", *["a", "b"] * 4, *[None] * 9]
    save_records(name, [{"text": "so good", "label": label} for label in labels])
    first = 3 + (name == "d.csv")
    lines = ", ".join(str(first + i) for i in [2, 3, *range(13, 20)])
    scull.refuses(
        f"train --model m --data {name} --out run",
        f"line {first}: its label is missing",
        f"The same goes for 11 more records, on lines {lines} and later",
        f"Something else is wrong with 1 more record, on line {first + 4}",
    )


@pytest.mark.parametrize("head", [None, SEQUENCE, TOKEN, "table"])
def test_an_id_comes_out_as_it_went_in(scull, head):
    ids = ["two\nlines", "a\tb", 'say "a,b"', "007", "1e5", "é;", "12345678901234567891"]
    if head == "table":
        rows = [{"id": name, "x": i, "y": "ab"[i % 2]} for i, name in enumerate(ids)]
        save_records("d.csv", rows)
        scull("train --model mlp --data d.csv --drop id --target y --steps 1 --out m")
    else:
        write_encoder("m", "bert", *([head, ["B-A", "B-B"]] if head else []))
        ids += [" padded ", "a\r\nb"]
        save_records("d.jsonl", [{"id": name, "text": "so"} for name in ids])
    predict = f"predict m --data d.{'csv' if head == 'table' else 'jsonl'} --id id --out"
    scull(f"{predict} p.csv")
    with open("p.csv", newline="", encoding="utf-8") as file:
        assert [row["id"] for row in csv.DictReader(file)] == ids
    if head == TOKEN:
        scull(f"{predict} p.jsonl")
        assert [json.loads(line)["id"] for line in Path("p.jsonl").read_text().splitlines()] == ids
    else:
        scull(f"{predict} p.npz")
        assert list(array_in("p.npz", "id")) == ids
