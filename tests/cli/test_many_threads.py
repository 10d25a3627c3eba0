"""Many threads cut kernels more finely than one does, and must give its bits."""

import json

import numpy as np
import pytest
from gguf_files import write_followed
from run_files import model_bytes


def adapted(scull):
    """Sums of two products, lists of products, and attention in ranges with few heads."""
    write_followed("model", "llama", is_wide=True, num_hidden_layers=1)
    with open("data.jsonl", "w") as file:
        for size in 90, 130, 7:
            print(json.dumps({"prompt": "ab" * (size // 3), "completion": "c" * size}), file=file)
    return "--model model --data data.jsonl --lora 8"


def quantized(scull):
    return f"{adapted(scull)} --quantize q8_0"


def gpt(scull):
    """Epilogues with sums, slices of long sums, and causal attention with few heads."""
    with open("text.txt", "w") as file:
        file.write("The quick brown fox. " * 100)
    return "--model gpt-mini:layers=1,width=136,heads=2 --context 203 --batch 4 --data text.txt"


def resnet(scull):
    """A weight's gradient with fewer slices than threads."""
    images = np.random.default_rng(0).random((24, 1, 28, 28), "f4")
    np.savez("images.npz", input=images, target=np.arange(24) % 3)
    return "--model resnet8 --data images.npz"


@pytest.mark.parametrize(
    ("write", "precision"),
    [(quantized, "f32"), *((f, p) for f in (adapted, gpt, resnet) for p in ("f32", "bf16"))],
)
def test_sixteen_threads_give_the_bits_of_one(scull, write, precision):
    train = f"train {write(scull)} --precision {precision} --steps 2"
    for threads in 1, 16:
        scull(f"{train} --threads {threads} --out {threads}")
    assert model_bytes("16") == model_bytes("1")
