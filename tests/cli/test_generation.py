"""Generation from a folder: sampling, the ends of an answer, conversations and files of prompts."""

import json
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hf_files import config_of, weights_of, write_json, write_model
from language_files import END, IM_END, VOCABULARY

A, B, C, D = b"abcd"


def write_chain(logits, **generation):
    """A model whose logits follow from the last token: logits[token], or else logits[None]."""
    config = config_of("llama", rms_norm_eps=0.0)
    width = config["hidden_size"]
    weights = {name: x * (x.ndim == 1) for name, x in weights_of(config).items()}
    weights["model.norm.weight"][:] = width**-0.5
    weights["model.embed_tokens.weight"][:, 0] = 1
    for place, token in enumerate([None, *(key for key in logits if key is not None)]):
        if token is not None:
            weights["model.embed_tokens.weight"][token] = np.eye(width)[place]
        row = np.full(VOCABULARY, -40.0)
        row[list(logits[token])] = list(logits[token].values())
        weights["lm_head.weight"][:, place] = row
    write_model("model", weights=weights, rms_norm_eps=0.0)
    write_json("model", "generation_config.json", {"eos_token_id": IM_END} | generation)


def follows(*tokens):
    return {last: {token: 0} for last, token in zip((None, *tokens), tokens, strict=False)}


def generate(scull, options=""):
    return scull.json(f"generate model --prompt Hi {options}")


def write_prompts(prompts):
    Path("prompts.jsonl").write_text("".join(json.dumps(p) + "\n" for p in prompts))


def predict(scull, options=""):
    scull(f"predict model --data prompts.jsonl --out answers.jsonl {options}")
    return [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]


# ---- Ends ----


@pytest.mark.parametrize("end", [IM_END, END, D])
def test_any_end_token_stops(scull, end):
    write_chain(follows(A, B, end, C), eos_token_id=[IM_END, END, D])
    found = generate(scull)
    assert (found["text"], found["tokens"], found["finish_reason"]) == ("ab", [A, B, end], "stop")


def test_the_config_has_the_ends_that_the_other_file_lacks(scull):
    write_chain(follows(A, B, C), eos_token_id=None)
    config = json.loads(Path("model/config.json").read_text())
    write_json("model", "config.json", config | {"eos_token_id": [9999, B]})
    assert generate(scull)["tokens"] == [A, B]


def test_a_cut_is_told(scull):
    write_chain(follows(A), max_new_tokens=3)
    done = scull("generate model --prompt Hi")
    assert done.stdout == "aaa\n" and "cut after 3 tokens" in done.stderr
    assert generate(scull, "--tokens 2")["finish_reason"] == "length"
    done = scull("generate model --prompt Hi --tokens 600")
    assert "at most 512 tokens" in done.stderr
    scull.refuses(f"generate model --prompt {'a' * 600}", "at most 512")


def test_a_stop_text_is_never_shown(scull):
    write_chain(follows(A, B, C, D, IM_END))
    assert scull("generate model --prompt Hi --stop x --stop bc").stdout == "a\n"
    assert scull("generate model --prompt Hi --stop bcx --stop dx").stdout == "abcd\n"


def test_a_letter_of_several_tokens_is_whole(scull):
    write_chain(follows(*"中é".encode(), IM_END))
    assert scull("generate model --prompt Hi").stdout == "中é\n"


# ---- Prompts ----


@pytest.mark.parametrize(
    "turn",
    [
        "<|im_start|>{{ m.role }}={{ m.content }}<|im_end|>",
        "{{ m.role }}={% generation %}{{ m.content }}<|im_end|>{% endgeneration %}",
        "{{ m.role }}={% generation %} {{ m.content }}<|im_end|>{% endgeneration %}",
    ],
)
def test_the_header_is_there_if_the_template_never_adds_it(scull, turn):
    write_chain({None: {IM_END: 0}, ord("="): {A: 0}})
    Path("own.jinja").write_text("{% for m in messages %}" + turn + "{% endfor %}")
    assert generate(scull, "--template own.jinja")["text"] == "a"


# ---- Sampling ----

SHARES = {A: 0.5, B: 0.3, C: 0.15, D: 0.05}


@pytest.mark.parametrize(
    ("options", "published", "wanted"),
    [
        ("", {}, [1]),
        ("--temperature 1", {}, [0.5, 0.3, 0.15, 0.05]),
        ("--temperature 0.5", {}, [25, 9, 2.25, 0.25]),
        ("--top-k 2", {}, [0.5, 0.3]),
        ("--top-p 0.9", {}, [0.5, 0.3, 0.15]),
        ("--min-p 0.5", {}, [0.5, 0.3]),
        ("", {"do_sample": True, "top_p": 0.7}, [0.5, 0.3]),
        ("--top-k 0", {"do_sample": True, "top_k": 1}, [0.5, 0.3, 0.15, 0.05]),
        ("--temperature 0", {"do_sample": True}, [1]),
    ],
)
def test_tokens_are_drawn_as_asked(scull, options, published, wanted):
    write_chain({None: {token: np.log(share) for token, share in SHARES.items()}}, **published)
    drawn = Counter(generate(scull, f"--tokens 400 {options}")["tokens"])
    assert set(drawn) <= set(list(SHARES)[: len(wanted)])
    shares = [drawn[token] / 400 for token in list(SHARES)[: len(wanted)]]
    assert shares == pytest.approx(np.array(wanted) / sum(wanted), abs=0.06)


def test_the_seed_decides(scull):
    write_model("model")
    first, again, other = (generate(scull, f"--top-k 9 --tokens 9 --seed {n}") for n in (1, 1, 2))
    assert first == again != other


def test_the_penalty_is_on_tokens_that_are_there(scull):
    write_chain({None: {ord("x"): 4, ord("z"): 3, ord("H"): 3.5}})
    assert generate(scull, "--tokens 3 --repetition-penalty 2")["text"] == "xzx"


def test_a_key_that_is_not_followed_is_refused(scull):
    write_chain(follows(A, IM_END), num_beams=4)
    scull.refuses("generate model --prompt Hi", "num_beams", "--temperature")
    assert generate(scull, "--temperature 0")["text"] == "a"


# ---- Many prompts ----


def test_a_batch_gives_each_prompt_its_own_answer(scull):
    write_model("model")
    prompts = ["Hi", "b" * 40, "é", "Why?", "c" * 9]
    write_prompts({"id": i, "prompt": prompt} for i, prompt in enumerate(prompts))
    answers = predict(scull, "--tokens 6 --batch 3")
    for i, (prompt, answer) in enumerate(zip(prompts, answers, strict=True)):
        alone = scull.json("generate model --tokens 6 --prompt", prompt)
        wanted = {"prediction": alone["text"], "finish_reason": alone["finish_reason"]}
        assert answer == {"id": i, "prompt": prompt} | wanted
    drawn = "--tokens 6 --temperature 1 --batch"
    assert predict(scull, f"{drawn} 1") == predict(scull, f"{drawn} 4") != answers


def test_a_long_prompt_is_read_in_chunks(scull):
    write_model("model", max_position_embeddings=2048)
    prompt = "".join(chr(97 + i * i % 23) for i in range(1100))
    write_prompts([{"prompt": "Hi"}, {"prompt": prompt}])
    answer = predict(scull, "--tokens 1 --template none")[1]["prediction"]
    (token,) = scull.json("generate model --tokens 1 --template none --prompt", prompt)["tokens"]
    assert token < 128 and answer == chr(token)
    write_prompts([{"prompt": prompt, "completion": chr(token)}])
    found = scull.json("eval model --data prompts.jsonl --template none --context 1100")
    assert found["test_accuracy"] == 1


def test_a_bad_prompt_leaves_no_file(scull):
    write_model("model")
    write_prompts([{"prompt": "Hi"}, {"question": "Hi"}])
    scull.refuses("predict model --data prompts.jsonl --out answers.jsonl", "line 2", "'question'")
    Path("prompts.csv").write_text("id,prompt\n1,Hi\n2,\n")
    scull.refuses("predict model --data prompts.csv --out answers.jsonl", "line 3", "is empty")
    assert not Path("answers.jsonl").exists()


def test_a_record_keeps_its_own_text(scull):
    write_chain(follows(A, IM_END))
    own = '"id":18446744073709551615, "x": [0.1, NaN, {"prediction": 1}], "prompt": "\\u00e9\\"},"'
    Path("prompts.jsonl").write_text(f'{{{own}}}\n{{\n  "prediction": "old",\n  {own}\n}}')
    predict(scull)
    line = f'{{{own}, "prediction": "a", "finish_reason": "stop"}}\n'
    assert Path("answers.jsonl").read_text() == 2 * line


def test_an_interruption_keeps_the_finished_answers(scull):
    write_chain(follows(A, IM_END))
    write_prompts({"id": i, "prompt": "Hi", "more": ["-" * 900]} for i in range(3000))
    Path("answers.interrupted.jsonl").write_text("earlier")
    with scull.start("predict model --data prompts.jsonl --out answers.jsonl --batch 2") as process:
        while not any(path.stat().st_size for path in Path().glob("answers.*.partial")):
            assert process.poll() is None
            time.sleep(0.001)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=60)[1]
    kept = [
        json.loads(line) for line in Path("answers.interrupted-2.jsonl").read_text().splitlines()
    ]
    assert process.returncode == 1 and f"first {len(kept)} of the 3000" in said
    assert [(a["id"], a["prediction"]) for a in kept] == [(i, "a") for i in range(len(kept))]
    assert not Path("answers.jsonl").exists()


# ---- Conversations ----


def chat(scull, lines, options):
    with scull.start(
        f"chat model {options}", stdin=subprocess.PIPE, errors="surrogateescape"
    ) as process:
        out, err = process.communicate("".join(f"{line}\n" for line in lines))
    assert process.returncode == 0, err
    return out, err


def test_a_chat_keeps_the_conversation(scull):
    weights = weights_of(config_of("llama"))
    weights["lm_head.weight"][[*range(97), *range(123, VOCABULARY)]] = 0  # it writes letters alone
    write_model("model", weights=weights)
    asked = ["One", "Two, é", "Three"]
    turns = json.loads(chat(scull, asked, "--tokens 5 --json")[0])["messages"]
    assert [turn["content"] for turn in turns[::2]] == asked
    write_prompts({"messages": turns[:end]} for end in (1, 3, 5))
    answers = [answer["prediction"] for answer in predict(scull, "--tokens 5")]
    assert answers == [turn["content"] for turn in turns[1::2]]
    assert answers[2] != scull.json("generate model --tokens 5 --prompt Three")["text"]
    assert chat(scull, asked, "--tokens 5")[0].splitlines() == answers


def test_a_long_chat_forgets_its_start(scull):
    write_chain(follows(A, IM_END))
    out, err = chat(scull, ["x" * 200] * 3, "--tokens 9")
    assert out == "a\n" * 3 and "forgets its first 2 messages" in err


def test_a_bad_message_is_left_out(scull):
    write_chain(follows(A, IM_END))
    lines = ["One", "x" * 600, "caf\udce9", "Two"]
    out, err = chat(scull, lines, "--tokens 9")
    assert out == "a\n\n\na\n" and err.count("left out") == 2 and "forgets" not in err
    turns = json.loads(chat(scull, lines, "--tokens 9 --json")[0])["messages"]
    assert [turn["content"] for turn in turns] == ["One", "a", "Two", "a"]


def test_a_chat_needs_a_template(scull):
    write_model("model")
    write_json("model", "tokenizer_config.json", {"eos_token": "<|im_end|>"})
    scull.refuses("chat model", "no chat template", "--template", status=2)
