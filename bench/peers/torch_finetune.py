"""Times a step of a fine-tuning job, and prints one JSON line.

Usage: torch_finetune.py lora|photos|head, or `files` for what Scull needs for the same jobs.
Photos are decoded beforehand, and are channels last, which is the faster for this model.
"""

import json
import sys
from pathlib import Path

import numpy as np
import timing
import torch
from torch.nn import functional

sys.path.append(str(Path(__file__).parents[2] / "tests" / "finetune"))
import resnet
from hub import fetch, made

TOKENS = np.random.default_rng(0).integers(49152, size=(1, 257))


def files():
    from test_embedding import halves_of_verses
    from test_language_models import files_of

    ids = {"input_ids": TOKENS[:, :-1], "target": TOKENS[:, 1:]}
    pairs = "\n".join(list(halves_of_verses())[:160])
    minilm = fetch("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", "tokenizer.json")
    return {
        "smollm2": files_of("smollm2")[0],
        "tokens": made("tokens.npz", lambda path: np.savez(path, **ids)),
        "resnet18": resnet.exports() / "model.onnx",
        "photos": resnet.photos() / "train",
        "minilm": minilm / "onnx" / "model.onnx",
        "tokenizer": minilm / "tokenizer.json",
        "pairs": made("pairs.tsv", lambda path: path.write_text(pairs)),
    }


def lora():
    import peft
    import transformers

    folder = fetch("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json", "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model = peft.get_peft_model(model, peft.LoraConfig(r=8, target_modules="all-linear"))
    ids = torch.from_numpy(TOKENS)
    logits = lambda: model(ids[:, :-1], use_cache=False).logits[0]
    return model, lambda: functional.cross_entropy(logits(), ids[0, 1:])


def classifier(trains_all):
    model = resnet.pretrained().train(trains_all).requires_grad_(trains_all)
    model.fc = torch.nn.Linear(512, len(resnet.CLASSES))
    model.to(memory_format=torch.channels_last)
    photos = torch.randn(32, 224, 224, 3).permute(0, 3, 1, 2)
    labels = torch.randint(len(resnet.CLASSES), (32,))
    return model, lambda: functional.cross_entropy(model(photos), labels)


def measure(model, loss):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, 1e-4, fused=True)

    def step(_):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return {"ms": timing.median_ms(step), "peak_mib": timing.peak_mib()}


job = sys.argv[1]
if job == "files":
    print(json.dumps(files(), default=str))
else:
    print(json.dumps(measure(*(lora() if job == "lora" else classifier(job == "photos")))))
