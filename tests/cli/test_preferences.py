"""DPO, against what the same model gives for each answer by itself as a plain completion."""

import csv
import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from gguf_files import write_followed
from hf_files import config_of, weights_of, write_model
from run_files import contents, metrics, weights

SIDES = "chosen", "rejected"
SGD = "--optimizer sgd --lr 0.1"


def pair(prompt, chosen, rejected):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected}


def said(role, content):
    return {"role": role, "content": content}


PAIRS = [pair("Hi", "Hello", "Help"), pair("So?", "No", "Not at all"), pair("Ho", "a", "")]
LONG = [pair("a" * 200, "b" * 150, "c" * 90), pair("d", "e" * 100, "f" * 120)]


def write(records, path="pairs.jsonl"):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def train(scull, out, options="", model="model"):
    return scull.json(f"train --model {model} --data pairs.jsonl --out {out} {options}")


def preview(scull, path, options=""):
    lines = scull(f"preview model --data {path} --json {options}").stdout.splitlines()
    return [json.loads(line) for line in lines]


def write_completion(record, side):
    """Gives the number of its labels, with the token that ends the turn."""
    write([{"prompt": record["prompt"], "completion": record[side]}], "one.jsonl")
    return len(record[side]) + 1


def log_ratio(scull, model, record):
    def log_probability(side):
        labels = write_completion(record, side)
        return -labels * scull.json(f"eval {model} --data one.jsonl")["test_loss"]

    return log_probability("chosen") - log_probability("rejected")


def assert_margins(scull, results, tuned, reference, records, beta=0.1):
    gains = [log_ratio(scull, tuned, r) - log_ratio(scull, reference, r) for r in records]
    margins = beta * np.array(gains)
    assert np.abs(margins).min() > 0.001
    assert results["test_margin"] == pytest.approx(margins.mean(), abs=2e-4)
    assert results["test_loss"] == pytest.approx(np.logaddexp(0, -margins).mean(), abs=2e-4)
    assert results["test_accuracy"] == pytest.approx((margins > 0).mean())


# Mistral has a window, and Gemma 2 caps its scores. GPT-2's dropout must be off.
@pytest.mark.parametrize("variant", ["mistral", "gemma2", "gpt2"])
def test_the_first_gradient_is_that_of_the_two_answers(scull, variant):
    write_model("plain", variant)
    dropout = {"attn_pdrop": 0.5, "resid_pdrop": 0.5} if variant == "gpt2" else {}
    write_model("model", variant, **dropout)
    write(PAIRS[:2])
    train(scull, "run", f"{SGD} --steps 1 --dpo-beta 0.4")
    assert metrics("run")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    first = weights_of(config_of(variant))
    wanted = dict(first)
    for number, record in enumerate(PAIRS[:2]):
        for side, sign in zip(SIDES, (1, -1), strict=True):
            share = sign * write_completion(record, side) * 0.4 / 2 / 2
            scull(f"train --model plain --data one.jsonl {SGD} --steps 1 --out {side}{number}")
            for name, x in weights(f"{side}{number}").items():
                wanted[name] = wanted[name] + share * (x - first[name])
    for name, x in weights("run").items():
        np.testing.assert_allclose(x, wanted[name], atol=1e-5, err_msg=name)


def test_margins_count_from_the_base_model(scull):
    write_model("model", max_position_embeddings=1024)
    write(PAIRS + LONG)
    held = [LONG[0], PAIRS[0], pair("Hi", "Help", "Hello")]
    write(held, "held.jsonl")
    results = train(scull, "run", "--lora 2 --lr 0.01 --steps 3 --test held.jsonl")
    scull("export run --hf tuned --adapter adapter")
    assert_margins(scull, results, "tuned", "model", held)
    Path("run/precomputed.json").unlink()
    assert scull.json("eval run --data held.jsonl")["test_margin"] == results["test_margin"]
    assert json.loads(Path("adapter/adapter_config.json").read_text())["task_type"] == "CAUSAL_LM"
    ask = "--prompt Hi --tokens 5 --temperature 0"
    assert scull(f"generate run {ask}").stdout == scull(f"generate tuned {ask}").stdout
    scull.refuses("eval tuned --data held.jsonl", "give such a run", status=2)


@pytest.mark.parametrize(("first", "second"), [("--lora 2", ""), ("", ""), ("", "--lora 2")])
def test_margins_count_from_the_run_of_init_which_may_go(scull, first, second):
    write_model("model")
    write([{"prompt": "Hi", "completion": "Good day"}], "chats.jsonl")
    scull(f"train --model model --data chats.jsonl --steps 2 --lr 0.01 {first} --out start")
    scull("export start --hf reference")
    write(PAIRS)
    command = f"train --init start --data pairs.jsonl --steps 2 --lr 0.01 {second}"
    scull(f"{command} --out unbroken")
    scull(f"{command} --out run --stop-after 1")
    shutil.rmtree("start")
    Path("run/precomputed.json").write_text("{}")
    scull("train --resume --out run")
    assert contents("run") == contents("unbroken")
    assert metrics("run")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    write(PAIRS[1:2], "held.jsonl")
    scull("export run --hf tuned")
    results = scull.json("eval run --data held.jsonl")
    assert_margins(scull, results, "tuned", "reference", PAIRS[1:2])
    scull("train --init run --data chats.jsonl --steps 1 --out back")


def test_a_resume_keeps_the_bits_and_does_not_score_again(scull):
    write_model("model")
    write(PAIRS + LONG)
    options = "--lora 2 --batch 3 --steps 3 --holdout 0.2 --lr 0.01"
    train(scull, "unbroken", f"{options} --threads 1")
    train(scull, "run", f"{options} --threads 3 --stop-after 1")
    shutil.copytree("run", "damaged")
    assert "scoring" not in scull("train --resume --out run").stderr
    kept = Path("damaged/precomputed.json")
    kept.write_text(kept.read_text().replace("1", "2"))
    assert "scoring" in scull("train --resume --out damaged").stderr
    assert contents("run") == contents("damaged") == contents("unbroken")


def test_micro_batches_and_replicas_give_the_loss_of_the_whole_batch(scull):
    write_model("model")
    write([*PAIRS, *LONG, pair("Hu", "x", "y")])
    options = f"{SGD} --batch 5 --steps 3 --lora 2 --test pairs.jsonl"
    wanted = train(scull, "whole", options)
    splits = {"micro": "--micro-batch 1", "replicas": "--device cpu,cpu"}
    for out, split in splits.items():
        found = train(scull, out, f"{options} {split}")
        assert found["test_margin"] == pytest.approx(wanted["test_margin"], abs=1e-4)
        for key in "loss", "grad_norm":
            steps = [[line[key] for line in metrics(run)] for run in (out, "whole")]
            assert steps[0] == pytest.approx(steps[1], rel=1e-4)


def test_a_batch_may_have_more_pairs_than_a_pack(scull):
    write_model("model")
    write([pair(chr(40 + i), "a", "b") for i in range(70)])
    train(scull, "run", "--template none --batch 70 --steps 1 --lr 0.01 --lora 2")
    assert metrics("run")[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)


def test_a_prompt_is_computed_once(scull):
    write_model("model")
    write([pair("p" * 100, "ab", "cd")])
    [sample] = preview(scull, "pairs.jsonl")
    tokens = len(sample["chosen"]["input_ids"]) - 1 + len("cd")
    assert f"{tokens} tokens, 6 of them learnt" in scull("preview model --data pairs.jsonl").stderr


def test_a_gguf_base_in_16_bits(scull):
    write_followed("model", "llama")
    write(PAIRS)
    scull("export model --out base.gguf --quantize q8_0")
    options = "--lora 2 --steps 3 --lr 0.01 --precision bf16 --test pairs.jsonl"
    assert train(scull, "run", options, "base.gguf")["test_accuracy"] == 1
    assert metrics("run")[0]["loss"] == pytest.approx(math.log(2), abs=0.005)
    scull("export run --out tuned.gguf --adapter adapter.gguf")


@pytest.mark.parametrize(
    "options", ["--precision f64", "--precision f16 --loss-scale 256", "--device ref"]
)
def test_other_precisions_and_devices_come_close(scull, options):
    write_model("model")
    write(PAIRS[:2])
    for out, more in ("wanted", ""), ("found", options):
        train(scull, out, f"--lora 2 {SGD} --steps 2 {more}")
    assert metrics("found")[1]["loss"] == pytest.approx(metrics("wanted")[1]["loss"], rel=0.02)


def test_the_other_commands_take_the_run(scull):
    write_model("model")
    write(PAIRS)
    best = "--validation 0.3 --keep-best --best-by margin"
    train(scull, "run", f"--lora 2 --steps 2 --test pairs.jsonl {best}")
    assert scull.json("inspect run")["arena_bytes"] and scull.json("report run --seconds 0")["out"]
    assert scull("preview run --data pairs.jsonl").stdout.count("-- rejected") == len(PAIRS)
    Path("typed.txt").write_text("Hi\n")
    ask = "run --tokens 4 --temperature 0"
    with open("typed.txt") as typed:
        answer = scull(f"chat {ask}", stdin=typed).stdout
    assert answer.strip() == scull(f"generate {ask} --prompt Hi").stdout.strip()


# ---- Records ----

ASKED = [said("system", "Be brief."), said("user", "Hi")]
ANSWERS = {"chosen": [said("assistant", "Yes")], "rejected": [said("assistant", "No")]}
WHOLE = {side: ASKED + answer for side, answer in ANSWERS.items()}
WORDS = {"chosen": "Yes", "rejected": "No"}
FORMS = [
    {"prompt": ASKED} | ANSWERS,
    {"prompt": ASKED} | WORDS,
    WHOLE,
    {"prompt": "Hi", "messages": WHOLE["chosen"], "score": 3} | WHOLE,
    {"System": "Be brief.", "Question": "Hi", "Chosen": "Yes", "Rejected": "No"},
    {"system": "Be brief.", "instruction": "Hi", "input": ""} | WORDS,
    {"system": "Be brief.", "input": "Hi"} | WORDS,
    {"system": "Be brief.", "conversations": [{"from": "human", "value": "Hi"}]}
    | {side: {"from": "gpt", "value": text} for side, text in WORDS.items()},
    {"input": {"messages": ASKED}}
    | {"preferred_output": ANSWERS["chosen"], "non_preferred_output": ANSWERS["rejected"]},
]


def test_every_form_gives_the_tokens_of_its_two_completions(scull):
    write_model("model")
    write([{"prompt": ASKED, "completion": answer} for answer in ANSWERS.values()], "chats.jsonl")
    wanted = {
        side: {key: tokens[:-1] for key, tokens in sample.items()}  # less the line's end
        for side, sample in zip(SIDES, preview(scull, "chats.jsonl"), strict=True)
    }
    write(FORMS)
    assert preview(scull, "pairs.jsonl") == [wanted] * len(FORMS)
    assert "not shown" not in scull("preview model --data pairs.jsonl").stderr
    with open("pairs.csv", "w", newline="", encoding="utf-8-sig") as file:
        head = [["My pairs"], [], ["Prompt", "Chosen", "Rejected"]]
        rows = [[json.dumps(ASKED), "Yes", "No"], ["", *map(json.dumps, WHOLE.values())]]
        csv.writer(file, delimiter=";").writerows(head + rows)
    assert preview(scull, "pairs.csv") == [wanted] * 2
    write([FORMS[0], FORMS[2], FORMS[4]])
    scull("predict model --data pairs.jsonl --out answers.jsonl --tokens 3 --temperature 0")
    lines = Path("answers.jsonl").read_text().splitlines()
    assert len(lines) == 3 and len({json.loads(line)["prediction"] for line in lines}) == 1


def test_only_what_follows_an_implicit_prompt_is_learnt(scull):
    write_model("model")
    earlier = [said("user", "A"), said("assistant", "B"), said("user", "C")]
    texts = {"chosen": "Q: a A: b", "rejected": "Q: a A: cd"}
    write([{side: earlier + answer for side, answer in ANSWERS.items()}])
    write([texts], "texts.jsonl")
    shown = "".join(
        scull(f"preview model --data {name}.jsonl").stdout for name in ("pairs", "texts")
    )
    assert shown.count("⟦") == 4 and "⟦Yes<|im_end|>⟧" in shown and "⟦No<|im_end|>⟧" in shown
    assert "Q: a A: ⟦b<|im_end|>⟧" in shown and "Q: a A: ⟦cd<|im_end|>⟧" in shown


def test_pairs_are_cut_and_those_with_no_difference_are_left_out(scull):
    write_model("model")
    cut = [pair("a", "b" * 20, "c"), pair("a" * 20, "b", "c"), pair("a", "b" * 20, "b" * 21)]
    write([*cut, pair("a", "b", "b")])
    done = scull("preview model --data pairs.jsonl --template none --context 8 --json")
    assert [len(sample["labels"]) for sample in json.loads(done.stdout).values()] == [9, 3]
    assert "1 samples are cut" in done.stderr and "2 are left out" in done.stderr
    assert "1 records are left out, since their two answers are the same" in done.stderr


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"prompt": "a", "chosen": "b"}, '"rejected" is missing'),
        ({"prompt": "a", "completion": "b"}, '"chosen" is missing'),
        (pair("a", "b", 1.5), '"rejected" is of another kind'),
        ({"frage": "a"} | WORDS, '"prompt" is missing'),
        (ANSWERS, '"prompt" is missing'),
        (pair(None, "It is", "It is not"), 'no "prompt", unlike'),
        (WHOLE | {"rejected": [ASKED[0], said("user", "Ho"), *ANSWERS["rejected"]]}, "message 2"),
        (WHOLE | {"rejected": "No"}, "the same chat"),
        (WHOLE | {"prompt": [said("user", "Ho")]}, "lack its prompt"),
        ({"prompt": WHOLE["chosen"]} | WORDS, "its prompt ends with"),
        ({side: str(chat) for side, chat in WHOLE.items()}, "as in Python"),
    ],
)
def test_a_bad_record_is_named_by_its_line(scull, record, cause):
    write_model("model")
    write([PAIRS[0], record])
    scull.refuses("preview model --data pairs.jsonl", "pairs.jsonl: line 2: ", cause)


def test_what_does_not_go_with_preferences_is_refused(scull):
    write_model("model")
    write(PAIRS)
    command = "train --data pairs.jsonl --out run --model"
    scull.refuses(f"{command} model --label-smoothing 0.1", "--label-smoothing", status=2)
    scull.refuses(f"{command} model --task causal-lm", "line 1", "--task dpo")
    scull.refuses(f"{command} gpt-mini --tokenizer model/tokenizer.json", "a GGUF file", status=2)
    scull.refuses(
        "train --model mlp --data data.npz --out run --dpo-beta 1", "--dpo-beta", status=2
    )
