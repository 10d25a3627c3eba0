"""`scull report`, and TensorBoard's files."""

import json
import os
import re
import shutil
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from kinds_of_run import KINDS
from run_files import TINY, model_bytes


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.rows = Path(path).read_text(), Counter(), []
        self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        assert not {"src", "href"} & dict(attributes).keys()
        if tag == "tr":
            self.rows.append([])

    def handle_data(self, text):
        if self.rows and self.lasttag in ("td", "th") and text.strip():
            self.rows[-1].append(text.strip())


def test_the_page_shows_the_run_and_changes_nothing(scull):
    scull(f"{TINY} --data data.npz --test test.npz --steps 12 --precision f16 --out run")
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    assert scull("report run --seconds 0").stdout == "run/report.html\n"
    assert all(path.read_bytes() == saved for path, saved in before.items())
    page = Page("run/report.html")
    curves = re.findall("<b class=.>(.*?)</b>", page.text)
    assert curves == ["loss", "test_loss", "test_accuracy", "lr", "grad_norm", "loss_scale"]
    assert "12 steps" in page.text and "matmul" in page.text and "MiB" in page.text
    assert not re.search(r"\b(nan|inf)\b", page.text)

    scull("predict run --data test.npz --out p.npz")
    pairs = Counter(
        zip(np.load("test.npz")["target"], np.load("p.npz")["probabilities"].argmax(1), strict=True)
    )
    assert [row[:4] for row in page.rows[1:4]] == [
        [str(i), *(str(pairs[i, j]) for j in range(3))] for i in range(3)
    ]


def test_the_page_begins_with_the_scores_and_options_that_give_the_run_again(scull):
    result = scull.json(f"{TINY} --data data.npz --test test.npz --steps 5 --no-shuffle --out run")
    scull("report run --seconds 0")
    text = Page("run/report.html").text
    assert f"5 steps. The evaluation at step 5: test_loss <b>{result['test_loss']:.4g}</b>" in text
    scull(f"train --out again {' '.join(re.findall('<code>(.*?)</code>', text))}")
    assert model_bytes("again") == model_bytes("run")


def test_a_text_is_confused_in_characters(scull):
    Path("book.txt").write_text("<a> b\n" * 50)
    model = "--model gpt-mini:layers=1,width=8 --context 6"
    scull(f"train {model} --data book.txt --holdout 0.5 --steps 1 --out run")
    scull("report run --seconds 0")
    assert {"<", "a", ">", "space", "b", "\\x0a"} <= {*Page("run/report.html").rows[0]}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_has_a_page(scull, kind):
    scull(f"{KINDS[kind]().train} --steps 2 --out run")
    scull("report run --seconds 0")
    assert "<h2>Time</h2>" in Page("run/report.html").text


def test_names_stay_text(scull):
    labels = ["<script>alert(1)</script>", "a & 'b'"]
    Path("<i>.csv").write_text("x,y\n" + "".join(f"{i},{labels[i % 2]}\n" for i in range(20)))
    scull("train --model ctr:hidden=4 --data <i>.csv --target y --holdout 0.5 --steps 1 --out <u>")
    scull("report <u> --seconds 0 --out page.html")
    page = Page("page.html")
    assert not {"script", "i", "u"} & page.tags.keys() and page.rows[0][:2] == labels


def test_without_its_data_a_run_still_has_curves(scull):
    scull(f"{TINY} --data data.npz --steps 3 --out run")
    Path("data.npz").rename("moved.npz")
    with Path("run/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 4, "lo')
    assert "only the curves" in scull("report run").stderr
    assert Page("run/report.html").tags["svg"] and not Page("run/report.html").tags["table"]
    scull("report run --data moved.npz --seconds 0")
    assert Page("run/report.html").tags["table"] == 2
    scull.refuses("report run --out run/run.json", ".html", status=2)
    scull.refuses("report nowhere", "not a run")


def test_a_pipe_is_not_replaced_and_a_link_is_not_followed(scull):
    scull(f"{TINY} --data data.npz --steps 1 --out run")
    os.mkfifo("pipe.html")
    scull.refuses("report run --seconds 0 --out pipe.html", "pipe.html", "a pipe")
    assert Path("pipe.html").is_fifo()
    Path("notes").write_text("mine")
    Path("page.html.partial").symlink_to("notes")
    scull("report run --seconds 0 --out page.html")
    assert Path("page.html.partial").is_symlink() and not Path("page.html").is_symlink()
    assert Path("notes").read_text() == "mine"


def test_tensorboard_has_each_step_once_after_a_resume(scull):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    scull(f"{TINY} --data data.npz --test test.npz --steps 9 --stop-after 3 --out run")
    shutil.copy("run/checkpoint.safetensors", "early")
    scull("train --resume --stop-after 6 --out run")
    shutil.copy("early", "run/checkpoint.safetensors")  # as if it had been killed before that save
    scull("train --resume --out run")
    events = reader.EventAccumulator("run").Reload()
    lines = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    for name in "loss", "lr", "grad_norm", "loss_scale", "test_loss", "test_accuracy":
        wanted = [(line["step"], np.float32(line[name])) for line in lines if name in line]
        assert wanted and [(event.step, event.value) for event in events.Scalars(name)] == wanted
