"""Each kind of run on a CUDA card, beside the same on the CPU. Without a card all are skipped."""

import pytest
from hf_files import write_model
from kinds_of_run import KINDS
from run_files import contents, metrics
from test_packing import LONG, RECORDS, write_data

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


@pytest.mark.parametrize(
    ("variant", "options", "tolerance"),
    [
        ("llama", "--lora 2", 1e-3),
        ("llama", "--lora 2 --precision bf16", 3e-2),
        ("gemma3_text", "--precision f16 --loss-scale 256", 1e-2),
        ("gemma2", "--lora 2", 1e-3),
    ],
)
def test_a_published_model_follows_the_cpu(scull, variant, options, tolerance):
    """Gemma 2 holds its scores, which a long pack would have too many of."""
    write_data(RECORDS[:5] + LONG[:2])
    write_model("model", variant, dtype="BF16", max_position_embeddings=1024)
    train = f"train --model model --data data.jsonl --batch 4 --steps 3 {options} --out"
    scull(f"{train} on-cpu")
    assert ("are packed" in scull(f"{train} run {ON_CARD}").stderr) == (variant != "gemma2")
    for key in "loss", "grad_norm":
        got, wanted = ([step[key] for step in metrics(run)] for run in ("run", "on-cpu"))
        assert len(got) == 3 and got == pytest.approx(wanted, rel=tolerance)
    scull(f"{train} again {ON_CARD}")
    assert contents("again") == contents("run")


def test_a_published_model_generates_the_cpus_text(scull):
    write_model("model")
    generate = "generate model --prompt Is --tokens 12 --temperature 0"
    text = scull(f"{generate} {ON_CARD}").stdout
    assert text.strip() and text == scull(generate).stdout
