"""--init with a PEFT adapter that holds a classifier's head."""

import json
from pathlib import Path

import encoder_files as files
import numpy as np
import pytest
from encoder_files import SEQUENCE, array_in, save_records, write_encoder
from hf_files import write_json, write_model
from run_files import load_safetensors, read_csv, save_safetensors

WEIGHTS = "peft/adapter_model.safetensors"
AGAIN = "train --init peft --data d.jsonl --steps 1 --lr 0 --out again"


def labelled(*labels):
    records = [r | {"label": labels[i % len(labels)]} for i, r in enumerate(files.reviews(12))]
    save_records("d.jsonl", records)


def export(scull):
    scull("train --model m --data d.jsonl --lora 2 --lr 0.02 --steps 3 --out run")
    scull("export run --adapter peft")


def outputs(scull, run):
    scull(f"predict {run} --data d.jsonl --out out.npz")
    return array_in("out.npz")


def probabilities(scull, run):
    scull(f"predict {run} --data d.jsonl --out out.csv")
    return [{k: float(p) for k, p in row.items() if "_" in k} for row in read_csv("out.csv")]


def save_as_peft_does(**more):
    """It keeps no labels."""
    save_safetensors(WEIGHTS, load_safetensors(WEIGHTS) | more, {"format": "pt"})


@pytest.mark.parametrize(
    ("family", "records"),
    [
        *(
            (family, files.reviews(8))
            for family in ("distilbert", "roberta", "modernbert", "llama")
        ),
        ("bert", files.tagged(8)),
        ("bert", files.judged(3)),
        ("mpnet", [r | {"label": 100.5 + i} for i, r in enumerate(files.reviews(8))]),
        ("bert", [{"text": "so", "labels": ["b", "a"]}, {"text": "it", "labels": ["c"]}]),
    ],
)
def test_an_export_gives_its_runs_outputs(scull, family, records):
    (write_model if family == "llama" else write_encoder)("m", family)
    save_records("d.jsonl", records)
    export(scull)
    assert "head     starts as that of peft" in scull(f"{AGAIN} --seed 5").stderr
    Path(WEIGHTS).unlink()  # the run has what it needs
    assert np.array_equal(outputs(scull, "again"), outputs(scull, "run"))


def test_a_frozen_head_is_kept_by_the_run(scull):
    write_encoder("m", "distilbert", SEQUENCE, ["yes", "no"])
    labelled("no", "yes")
    export(scull)
    scull(f"{AGAIN} --freeze *classifier*")
    assert np.array_equal(outputs(scull, "again"), outputs(scull, "run"))


def test_the_data_may_lack_labels_but_add_none(scull):
    write_encoder("m")
    labelled("c", "a", "b")
    export(scull)
    labelled("C", "b")
    scull(AGAIN)
    assert probabilities(scull, "again") == probabilities(scull, "run")
    labelled("a", "b", "d")
    scull.refuses(f"{AGAIN}2", "is for a, b, c, but the data has a, b, d", "--new-head")
    scull(f"{AGAIN}2 --new-head")
    new, old = (load_safetensors(f"{run}/model.safetensors") for run in ("again2", "run"))
    assert [name for name in old if not np.array_equal(new[name], old[name])] == [
        name for name in old if name.startswith("classifier.")
    ]


def test_outputs_follow_their_labels(scull):
    """The model's own head has them in another order."""
    write_encoder("m", "bert", SEQUENCE, ["a", "b", "c"])
    labelled("c", "a", "b")
    export(scull)
    save_as_peft_does()
    scull(f"{AGAIN}0")
    assert np.array_equal(outputs(scull, "again0"), outputs(scull, "run"))
    write_json("peft", "config.json", {"id2label": {0: "b", 1: "c", 2: "a"}})
    scull(AGAIN)
    assert np.array_equal(outputs(scull, "again")[:, [1, 2, 0]], outputs(scull, "run"))


def test_the_order_of_unnamed_outputs_is_not_guessed(scull):
    write_encoder("m")
    labelled("c", "a", "b")
    export(scull)
    save_as_peft_does()
    scull.refuses(AGAIN, "which of its head's 3 outputs stand for a, b, c", "id2label")
    labelled(2, 0)
    scull(AGAIN)
    assert np.array_equal(outputs(scull, "again"), outputs(scull, "run"))


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("bert.embeddings.LayerNorm.bias", np.ones(files.WIDTH), "no part of a head"),
        ("classifier.bias", np.full(2, np.nan), "not finite"),
        ("pre_classifier.bias", np.ones(2), "no place for 'pre_classifier.bias'"),
        ("classifier.weight", np.ones((2, 3)), "is [2,3]"),
    ],
)
def test_a_tensor_is_refused_by_name(scull, name, value, cause):
    write_encoder("m")
    labelled(0, 1)
    export(scull)
    assert json.loads(Path("peft/adapter_config.json").read_text())["modules_to_save"]
    save_as_peft_does(**{f"base_model.model.{name}": value.astype("f4")})
    scull.refuses(AGAIN, name, cause)
