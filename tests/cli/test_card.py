"""Each kind of run on a CUDA card, beside the same on the CPU. Without a card all are skipped."""

import pytest
from kinds_of_run import KINDS
from run_files import metrics

ON_CARD = "--device cuda --no-fallback"


@pytest.fixture(autouse=True)
def card(scull):
    if not any(device["name"] == "cuda:0" for device in scull.json("devices")["devices"]):
        pytest.skip("there is no card")


def losses(run):
    return [step["loss"] for step in metrics(run)]


@pytest.mark.parametrize("name", KINDS)
def test_a_kind_of_run_follows_the_cpu(scull, name):
    kind = KINDS[name]()
    scull(f"{kind.train} --steps 6 --out on-cpu")
    scull(f"{kind.train} --steps 6 --out run {ON_CARD}")
    assert len(losses("run")) == 6
    assert losses("run") == pytest.approx(losses("on-cpu"), rel=1e-3)


def test_an_adapted_model_generates_the_cpus_text(scull):
    scull(f"{KINDS['adapters']().train} --steps 6 --out run {ON_CARD}")
    generate = "generate run --prompt Is --tokens 12 --temperature 0"
    text = scull(f"{generate} {ON_CARD}").stdout
    assert text.strip() and text == scull(generate).stdout
