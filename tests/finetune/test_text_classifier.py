"""A published encoder learns an easy task at the default learning rate."""

import itertools

import numpy as np
import torch
import transformers
from command import scull

NAME = "distilbert/distilbert-base-uncased"
THINGS = "film", "meal", "book", "trip", "hotel", "song", "lesson", "game"
GOOD = "wonderful", "excellent", "great", "lovely", "superb", "delightful"
BAD = "terrible", "awful", "boring", "dreadful", "poor", "horrible"


def test_distilbert_learns_at_the_default_rate(tmp_path):
    pairs = list(itertools.product(THINGS, GOOD + BAD))
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    texts = [f"The {thing} was {word}." for thing, word in pairs]
    batch = tokenizer(texts, padding=True, return_tensors="pt")
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
    data, path, run = tmp_path / "data.npz", tmp_path / "model.onnx", tmp_path / "run"
    np.savez(data, **inputs, target=[int(word in GOOD) for _, word in pairs])

    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(NAME)
    torch.onnx.export(model, (), path, kwargs={k: x[:2] for k, x in inputs.items()}, verbose=False)
    scull("train", "--model", path, "--data", data, "--out", run, "--steps", 30, "--batch", 8)
    accuracy = scull("eval", run, "--data", data)["test_accuracy"]
    print(f"DistilBERT on 96 sentences, after 30 steps of 8: {accuracy:.1%}")
    assert accuracy > 0.95
