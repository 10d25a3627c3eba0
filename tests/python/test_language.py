"""Language models from Python."""

import json
import sys
from pathlib import Path

import pytest
import scull

sys.path.append(str(Path(__file__).parents[1] / "cli"))
from hf_files import write_model


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("model")


def test_the_text_comes_as_it_is_written():
    seen = []
    found = scull.generate("model", prompt="Hi", tokens=9, stop=["a,b", "c"], progress=seen.append)
    assert "".join(p.text for p in seen) == found["text"]
    assert sum(bool(p.text) for p in seen) > 3


def test_each_message_is_read_after_the_last_answer():
    pieces, heard = [], []

    def messages():
        for text in "One", "Two":
            yield text
            heard.append("".join(pieces))
            pieces.clear()

    found = scull.chat(
        "model", messages=messages(), tokens=4, progress=lambda p: pieces.append(p.text)
    )
    assert [m["content"] for m in found["messages"]] == ["One", heard[0], "Two", heard[1]]
    with pytest.raises(TypeError, match="messages="):
        scull.chat("model", messages="One")


def test_an_error_in_the_messages_is_raised():
    with pytest.raises(ZeroDivisionError):
        scull.chat("model", messages=(str(1 // n) for n in (1, 0)), tokens=1)


def test_preview_gives_each_sample():
    Path("data.jsonl").write_text(2 * (json.dumps({"prompt": "a", "completion": "b"}) + "\n"))
    samples = scull.preview("model", data="data.jsonl", template="none")["samples"]
    assert samples == [{"input_ids": [97, 98, 258], "labels": [-100, 98, 258]}] * 2
