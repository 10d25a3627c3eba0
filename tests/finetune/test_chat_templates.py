"""Chat templates against Transformers, on all those that TRL ships. Whole chats go through `scull
preview`. No command shows a prompt's tokens, so the driver gives those."""

import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from importlib.metadata import distribution
from itertools import compress
from pathlib import Path

import pytest
from command import SCULL, run
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

sys.path.append(str(Path(__file__).resolve().parent.parent / "cli"))

from hf_files import write_model

SHIPPED = sorted(Path(str(distribution("trl").locate_file("trl/chat_templates"))).glob("*.jinja"))
ORIGINALS = [path for path in SHIPPED if not path.stem.endswith("_training")]
MARKER = re.compile(r"<[|\uff5c][^\s<>'\"{}]+>|<\w+\|>|</s>|<\w+_of_\w+>|\[/?[A-Z_]{4,}\]")
OTHERS_HEADER = re.compile("(?<!to=)user|system", re.IGNORECASE)


def said(role, content, **more):
    return {"role": role, "content": content, **more}


TOOL = {
    "type": "function",
    "function": {
        "name": "forecast",
        "description": "Gives a town's weather.",
        "parameters": {
            "type": "object",
            "properties": {
                "town": {"type": "string", "description": "Where", "enum": ["Åre", "Oslo"]},
                "days": {"type": "array", "description": "When", "items": {"type": "number"}},
            },
            "required": ["town"],
        },
    },
}
CALL = {"name": "forecast", "arguments": {"town": "Åre", "days": [1, 2.5]}}
FIRST = [said("user", "What's 2 < 3 in 中文?"), said("assistant", 'It is "true".\nSurely')]
SECOND = [said("user", " And then?\n"), said("assistant", "Nothing more, é")]
CHATS = {
    "single-turn": {"messages": FIRST},
    "multi-turn": {"messages": FIRST + SECOND + [said("user", "Bye"), said("assistant", "42")]},
    "system": {"messages": [said("system", "Keep it brief"), *FIRST, *SECOND]},
    "reasoning": {
        "messages": [
            FIRST[0],
            FIRST[1] | {"reasoning_content": "Hmm"},
            SECOND[0],
            SECOND[1] | {"reasoning_content": "Well"},
        ]
    },
    "tools": {
        "messages": [
            said("user", "Is it cold"),
            said(
                "assistant",
                "",
                tool_calls=[{"id": "abc123xyz", "type": "function", "function": CALL}],
            ),
            said("tool", "Minus nine", name="forecast", tool_call_id="abc123xyz"),
            said("assistant", "Yes, very"),
        ],
        "tools": [TOOL],
    },
}


def driven(folder, records):
    """For each record: its "ids", which are "learnt" and the turn's "end"; or an "error"."""
    driver = SCULL.parent / "tests/chat_driver"
    lines = "".join(json.dumps(record) + "\n" for record in records)
    command = [driver, folder / "tokenizer.json"]
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def previewed(folder, chat):
    """The chat's "ids" and which are "learnt"; or an "error"."""
    (folder / "chat.jsonl").write_text(json.dumps(chat) + "\n")
    done = run("preview", folder, "--data", folder / "chat.jsonl")
    assert done.returncode in (0, 1), done.stderr
    if done.returncode:
        return {"error": done.stderr}
    sample = json.loads(done.stdout)
    ids, labels = sample["input_ids"], sample["labels"]
    assert all(label in (token, -100) for token, label in zip(ids, labels, strict=True))
    return {"ids": ids, "learnt": [int(label != -100) for label in labels]}


@pytest.fixture(scope="module")
def vocabulary():
    """A small byte-level BPE, whose merges cross the ends of markers and of messages."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=700, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([path.read_text() for path in ORIGINALS], trainer)
    return tokenizer.to_str()


def model_with(source, vocabulary, folder, markers_are_special):
    tokenizer = Tokenizer.from_str(vocabulary)
    markers = set(MARKER.findall(source)) if markers_are_special else set()
    tokenizer.add_special_tokens(sorted(markers | {"<s>", "</s>"}))
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    (folder / "chat_template.jinja").write_text(source)
    return AutoTokenizer.from_pretrained(folder)


def forms_of(messages):
    """The same chat as each kind of template takes it."""
    yield messages
    yield [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    as_text = CALL | {"arguments": json.dumps(CALL["arguments"], ensure_ascii=False)}
    yield [
        m | {"tool_calls": [m["tool_calls"][0] | {"function": as_text}]} if "tool_calls" in m else m
        for m in messages
    ]


def form_taken(peer, chat, **how):
    """The messages that Transformers renders whole; None if it always fails, or drops a part."""
    messages = chat["messages"]
    needed = [re.split('["\n<]', m["content"].strip())[0][-5:] for m in messages]
    needed += ["weather"] * ("tools" in chat) + ["2.5"] * any("tool_calls" in m for m in messages)
    for form in forms_of(messages):
        with suppress(Exception):  # a template can raise anything
            text = peer.apply_chat_template(form, tokenize=False, **how)
            if all(part in text for part in needed) and "'type': 'text'" not in text:
                return form
    return None


def stretches(peer, ours):
    """The text of each stretch of learnt tokens."""
    spans = re.finditer("1+", "".join(map(str, ours["learnt"])))
    return [peer.decode(ours["ids"][span.start() : span.end()]) for span in spans]


def check_headers(peer, form, tools, ours):
    """Where a prompt is a prefix of the chat, learning begins just after it."""
    text = peer.apply_chat_template(form, tools=tools, tokenize=False)
    spans = peer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    for place, message in enumerate(form):
        if message["role"] != "assistant" or form[place - 1]["role"] != "user":
            continue
        prompt = peer.apply_chat_template(
            form[:place], tools=tools, tokenize=False, add_generation_prompt=True
        )
        if text.startswith(prompt):
            first = next(
                i
                for i, (start, end) in enumerate(spans)
                if text[max(start, len(prompt)) : end].strip()
            )
            last = max(i for i, (_, end) in enumerate(spans) if end <= len(prompt))
            assert (ours["learnt"][last], ours["learnt"][first]) == (0, 1)


def check_untagged(peer, chat, ours):
    """The answers are learnt, with the token that ends the last, and nothing of the others' is."""
    learnt = "".join(stretches(peer, ours))
    for message in chat["messages"]:
        if message["content"]:
            assert (message["content"].strip() in learnt) == (message["role"] == "assistant")
        assert "tool_calls" not in message or ("forecast" in learnt and "2.5" in learnt)
    assert not OTHERS_HEADER.search(learnt), learnt
    assert ours["end"] in ([*compress(ours["ids"], ours["learnt"])][-1], -1)


def compare(peer, chat, ours):
    """Gives the outcome, and fails on any difference."""
    how = {"tools": chat.get("tools"), "add_generation_prompt": "is_prompt" in chat}
    form = form_taken(peer, chat, **how)
    if form is None:
        assert "error" in ours, "Transformers fails or drops a part"
        return "refused with cause"
    if "error" in ours:
        return "refused"
    is_tagged = bool(re.search(r"{%-?\s*generation", peer.chat_template))
    theirs = peer.apply_chat_template(form, return_assistant_tokens_mask=is_tagged, **how)
    assert ours["ids"] == theirs["input_ids"], peer.decode(ours["ids"])
    if "is_prompt" in chat:
        assert not any(ours["learnt"])
    elif is_tagged:
        assert ours["learnt"] == theirs["assistant_masks"]
        return "equal with masks"
    else:
        check_untagged(peer, chat, ours)
        check_headers(peer, form, how["tools"], ours)
    return "equal"


@pytest.mark.parametrize("markers_are_special", [True, False])
def test_shipped_templates(vocabulary, tmp_path, markers_are_special):
    write_model(tmp_path, vocab_size=1000, max_position_embeddings=8192, eos_token_id=None)
    (tmp_path / "generation_config.json").unlink()
    outcomes = {path: Counter() for path in SHIPPED}
    for path, counts in outcomes.items():
        peer = model_with(path.read_text(), vocabulary, tmp_path, markers_are_special)
        prompts = [
            chat | {"messages": chat["messages"][:-1], "is_prompt": True} for chat in CHATS.values()
        ]
        chats = [*CHATS.values(), *prompts]
        for name, chat, ours in zip([*CHATS] * 2, chats, driven(tmp_path, chats), strict=True):
            if "is_prompt" not in chat:
                ours = {"end": ours.get("end")} | previewed(tmp_path, chat)
            try:
                outcome = compare(peer, chat, ours)
            except AssertionError as error:
                outcome = "different"
                print(f"{path.stem}, {name}: {error}")
            if outcome == "refused":
                print(f"{path.stem}, {name}: {ours['error']}")
            counts[outcome] += 1
    assert not [path.stem for path, counts in outcomes.items() if counts["different"]]
    for name, paths in ("originals", ORIGINALS), ("all", SHIPPED):
        whole = sum(not outcomes[path]["refused"] for path in paths)
        print(
            f"{name}: {whole} of {len(paths)} templates;",
            sum((outcomes[p] for p in paths), Counter()),
        )
        assert whole >= 0.97 * len(paths)
