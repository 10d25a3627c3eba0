"""Encoders, and the tasks on whole texts: what is learnt, stored and exported."""

import json
import shutil
from pathlib import Path

import encoder_files as files
import numpy as np
import pytest
from encoder_files import SEQUENCE, TOKEN, add_stages, array_in, save_records, write_encoder
from hf_files import save_tensors, write_json, write_model
from run_files import contents, load_safetensors, model_bytes, read_csv

REFERENCES = json.loads((Path(__file__).parents[1] / "hf" / "encoder_references.json").read_text())
TRAIN = "train --model m --data d.jsonl"
DROPOUT = {"hidden_dropout_prob": 0.2, "attention_probs_dropout_prob": 0.2}
TASKS = {
    "text-classification": (files.reviews(200), "accuracy", 0.95),
    "token-classification": (files.tagged(200), "f1", 0.95),
    "embedding": (files.related(200), "mrr", 0.5),
    "reranking": (files.judged(50), "ndcg", 0.95),
}


def losses_of(run):
    lines = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line]


def outputs(scull, model, name="output"):
    scull(
        f"predict {model} --data d.jsonl --out out.npz",
        *(["--text", "anchor"] * (name != "output")),
    )
    return array_in("out.npz", name)


@pytest.mark.parametrize("family", REFERENCES)
def test_each_family_steps_as_in_transformers(scull, family):
    write_encoder("m", family, SEQUENCE, ["no", "yes"])
    save_records("d.jsonl", files.paired_reviews(6))
    scull(f"{TRAIN} --optimizer sgd --lr 0.1 --schedule constant --warmup 0 --steps 4 --out run")
    assert losses_of("run") == pytest.approx(REFERENCES[family], rel=2e-5)


@pytest.mark.parametrize("task", TASKS)
def test_each_task_is_found_learnt_and_exported(scull, task):
    records, score, least = TASKS[task]
    write_encoder("m")
    save_records("d.jsonl", records)
    results = scull.json(f"{TRAIN} --lr 0.004 --steps 300 --holdout 0.2 --out run")
    assert results["task"] == task
    assert results[f"test_{score}"] > least
    scull("export run --hf hf --out run.onnx")
    name = "embedding" if task == "embedding" else "output"
    assert np.array_equal(outputs(scull, "hf", name), outputs(scull, "run", name))
    assert scull.json("eval hf --data d.jsonl") == scull.json("eval run --data d.jsonl")
    scull("report run --seconds 0")
    scull("inspect run")
    scull.refuses("generate run --prompt so", task, "does not generate", status=2)


@pytest.mark.parametrize("task", TASKS)
def test_a_resume_on_other_threads_gives_the_same_bits(scull, task):
    write_encoder("m", **DROPOUT)
    save_records("d.jsonl", TASKS[task][0])
    words = f"{TRAIN} --steps 6 --lora 2 --holdout 0.1"
    scull(f"{words} --threads 1 --out whole")
    scull(f"{words} --stop-after 3 --out run")
    scull("train --resume --threads 3 --out run")
    assert contents("run") == contents("whole")


@pytest.mark.parametrize("records", [files.related(24, negatives=True), files.scored(24)])
def test_a_batchs_negatives_do_not_depend_on_its_split(scull, records):
    """With dropout, which the cached gradient must draw alike in both its passes."""
    add_stages(write_encoder("m", **DROPOUT))
    save_records("d.jsonl", records)
    words = f"{TRAIN} --batch 11 --steps 5 --optimizer sgd --lr 0.02 --context 8"
    scull(f"{words} --out whole")
    for i, split in enumerate(["--micro-batch 4", "--device cpu,cpu,cpu --micro-batch 3"]):
        scull(f"{words} {split} --out {i}")
        assert losses_of(str(i)) == pytest.approx(losses_of("whole"), rel=1e-3)


@pytest.mark.parametrize("task", TASKS)
def test_replicas_give_ones_scores(scull, task):
    """One of them has no sample in the second step."""
    write_encoder("m")
    save_records("d.jsonl", TASKS[task][0][:8])
    words = f"{TRAIN} --test d.jsonl --batch 6 --steps 3 --lr 0.001"
    one, three = (
        scull.json(f"{words} --out one"),
        scull.json(f"{words} --device cpu,cpu,cpu --out three"),
    )
    del one["seconds"], three["seconds"]
    assert {key: three[key] for key in one} == pytest.approx(one, rel=1e-3)


def test_a_large_batch_takes_the_memory_of_a_small_one(scull):
    write_encoder("m")
    save_records("d.jsonl", files.related(128))
    whole, split = (
        scull.json(f"inspect m --data d.jsonl --batch 128 {more}")["arena_bytes"]
        for more in ("--micro-batch 128", "")
    )
    assert split < whole / 2


def test_a_repeated_positive_is_no_negative(scull):
    write_encoder("m")
    save_records("d.jsonl", [{"query": word, "answer": "so good"} for word in files.TOPICS])
    scull(f"{TRAIN} --steps 1 --out run")
    assert losses_of("run") == [0]
    assert scull.json("eval m --data d.jsonl")["test_recall_at_1"] == 1


def test_a_holdout_parts_no_query(scull):
    """An untrained ranker has an MRR only if whole queries are held out."""
    write_encoder("m")
    save_records("d.jsonl", files.judged(40))
    done = scull(f"{TRAIN} --steps 1 --holdout 0.11 --out run")
    assert "144 samples to train on, 16 to test on" in done.stderr
    assert "mrr" in done.stdout


def test_a_number_of_any_size_is_learnt(scull):
    write_encoder("m")
    prices = [
        r | {"label": 3e5 + 1e5 * (r["label"] == "yes") + i}
        for i, r in enumerate(files.reviews(200))
    ]
    save_records("d.jsonl", prices)
    assert scull.json(f"{TRAIN} --lr 0.004 --steps 200 --holdout 0.2 --out run")["test_r2"] > 0.7


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_a_decoder_classifies_where_the_records_have_a_label(scull, family):
    write_model("m", family)
    save_records("d.jsonl", files.reviews(8))
    assert scull.json(f"{TRAIN} --steps 2 --lora 2 --out run")["task"] == "text-classification"
    scull("export run --hf hf --adapter adapter")
    assert "lm_head.weight" not in load_safetensors("hf/model.safetensors")
    assert "base_model.model.score.weight" in load_safetensors("adapter/adapter_model.safetensors")
    assert outputs(scull, "hf") == pytest.approx(outputs(scull, "run"), abs=1e-5)
    assert "plain text" in scull(f"{TRAIN} --steps 1 --task causal-lm --out text").stderr


def test_eval_counts_what_predict_gives(scull):
    write_encoder("m", "roberta", SEQUENCE, ["no", "yes", "maybe"])
    records = [
        r | {"label": ["no", "yes", "yes", "maybe"][i % 4]} for i, r in enumerate(files.reviews(40))
    ]
    save_records("d.jsonl", records)
    wanted = np.zeros((3, 3), int)
    np.add.at(wanted, ([0, 1, 1, 2] * 10, outputs(scull, "m").argmax(1)), 1)
    assert scull.json("eval m --data d.jsonl")["confusion"] == wanted.tolist()


def test_several_labels_keep_their_names(scull):
    write_encoder("m")
    save_records("d.jsonl", [{"text": "so", "labels": ["b", "a"]}, {"text": "it", "labels": []}])
    scull(f"{TRAIN} --lr 0.01 --steps 40 --out run")
    scull("predict run --data d.jsonl --out out.csv")
    assert [(row["is_a"], float(row["p_b"]) > 0.5) for row in read_csv("out.csv")] == [
        ("1", True),
        ("0", False),
    ]
    assert [c["class"] for c in scull.json("eval run --data d.jsonl")["by_class"]] == ["a", "b"]


def test_padding_and_order_change_no_prediction(scull):
    write_encoder("m", "modernbert", SEQUENCE, ["no", "yes"])
    records = files.reviews(40)
    save_records("d.jsonl", records)
    together = outputs(scull, "m")
    for i in 0, 17, 39:
        save_records("d.jsonl", records[i : i + 1])
        assert outputs(scull, "m")[0] == pytest.approx(together[i], abs=1e-6)


# ---- Heads ----


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["YES", "no"], ["no", "yes", "maybe"]),
        ([2, 0, 1], ["no", "yes", "maybe"]),
        ([0, 1], ["0", "1"]),
        (["yes", "never"], ["never", "yes"]),
    ],
)
def test_a_head_is_kept_only_for_its_own_labels(scull, labels, classes):
    write_encoder("m", "bert", SEQUENCE, ["no", "yes", "maybe"])
    save_records("d.jsonl", [{"text": "so good", "label": label} for label in labels])
    done = scull(f"{TRAIN} --steps 1 --out run")
    assert ("head     new" in done.stderr) == (len(classes) == 2)
    assert json.loads(Path("run/run.json").read_text())["schema"]["classes"] == classes


def test_an_untrained_model_has_only_its_own_head(scull):
    write_encoder("m")
    save_records("d.jsonl", files.reviews(4))
    scull.refuses("eval m --data d.jsonl", "no head", "train it first", status=2)
    scull("predict m --data d.jsonl --out out.npz")
    assert array_in("out.npz", "embedding").shape == (4, files.WIDTH)
    write_encoder("other", "bert", SEQUENCE, ["a", "b"])
    scull.refuses("eval other --data d.jsonl", "line 1", "'no' is none of the model's classes")


def test_a_run_goes_on_to_another_target(scull):
    write_encoder("m")
    save_records("d.jsonl", files.reviews(8))
    scull(f"{TRAIN} --steps 2 --out first")
    scull("train --init first --data d.jsonl --steps 1 --lr 0 --out same")
    assert model_bytes("same") == model_bytes("first")
    save_records("words.jsonl", files.tagged(8))
    words = "train --init first --new-head --data words.jsonl --steps 1 --lr 0 --out second"
    assert scull.json(words)["task"] == "token-classification"
    first, second = (load_safetensors(f"{run}/model.safetensors") for run in ("first", "second"))
    name = "bert.encoder.layer.1.output.dense.weight"
    assert np.array_equal(first[name], second[name])


# ---- Entities ----


def test_entities_are_found_in_texts_of_any_length(scull):
    write_encoder("m")
    save_records("d.jsonl", files.tagged(200))
    scull(f"{TRAIN} --lr 0.01 --steps 150 --context 24 --out run")
    text = "É, so Ada Zork met  bob in Rome. " + "it was so and " * 20 + "in Oslo"
    save_records("new.jsonl", [{"id": 7, "text": text}, {"id": 8, "text": ""}])
    assert "read in parts" in scull("predict run --data new.jsonl --id id --out out.jsonl").stderr
    first, second = map(json.loads, Path("out.jsonl").read_text().splitlines())
    found = [
        (e["text"], e["label"])
        for e in first["entities"]
        if e["text"].isalpha() or " " in e["text"]
    ]
    assert {("Ada Zork", "PER"), ("bob", "PER"), ("Rome", "LOC"), ("Oslo", "LOC")} <= set(found)
    assert all(text[e["start"] : e["end"]] == e["text"] for e in first["entities"])
    assert second == {"id": "8", "text": "", "entities": []}
    scull("predict run --data new.jsonl --out out.csv")
    assert [row["text"] for row in read_csv("out.csv")] == [e["text"] for e in first["entities"]]
    scull("predict run --data d.jsonl --out out.jsonl")
    assert (
        json.loads(Path("out.jsonl").read_text().splitlines()[0])["tags"]
        == files.tagged(1)[0]["ner_tags"]
    )


# ---- Models that are refused ----


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"is_decoder": True}, "is_decoder"),
        ({"architectures": ["BertForQuestionAnswering"]}, "BertForQuestionAnswering"),
        ({"hidden_act": "mish"}, "mish"),
        ({"num_attention_heads": 3}, "num_attention_heads"),
        ({"embedding_size": 8}, "embedding_size"),
        ({"num_hidden_layers": 1}, "encoder.layer.1"),
        ({"num_hidden_layers": 3}, "encoder.layer.2"),
    ],
)
def test_a_config_is_refused_by_name(scull, changes, named):
    write_encoder("m", **changes)
    scull.refuses("inspect m", named)


def test_a_missing_head_is_not_made_up(scull):
    write_encoder("m", "bert", TOKEN, files.TAGS)
    weights = load_safetensors("m/model.safetensors")
    del weights["classifier.bias"]
    save_tensors("m/model.safetensors", weights)
    scull.refuses("inspect m", "classifier.bias")


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "pooling_mode"),
        ("2_Dense/config.json", {"out_features": 8, "activation_function": "ReLU"}, "ReLU"),
        ("modules.json", [{"path": "", "type": "sentence_transformers.models.LSTM"}], "LSTM"),
        ("config_sentence_transformers.json", {"similarity_fn_name": "manhattan"}, "manhattan"),
        ("tokenizer_config.json", {"tokenizer_class": "BertJapaneseTokenizer"}, "Japanese"),
    ],
)
def test_a_stage_is_refused_by_name(scull, name, value, named):
    add_stages(write_encoder("m"), dense=8)
    write_json("m", name, value)
    scull.refuses("inspect m", named)


def test_stages_are_trained_and_exported(scull):
    add_stages(write_encoder("m", "mpnet"), ["cls", "max"], dense=8, prompts={"query": "so "})
    save_records("d.jsonl", files.related(16))
    scull(f"{TRAIN} --lr 0.01 --steps 3 --out run")
    scull("export run --hf hf")
    wanted = outputs(scull, "run", "embedding")
    assert np.linalg.norm(wanted, axis=1) == pytest.approx(np.ones(16), abs=1e-6)
    assert not np.allclose(outputs(scull, "m", "embedding"), wanted, atol=1e-3)
    assert (
        load_safetensors("hf/model.safetensors").keys()
        == load_safetensors("m/model.safetensors").keys()
    )
    shutil.rmtree("m")
    assert np.array_equal(outputs(scull, "hf", "embedding"), wanted)
