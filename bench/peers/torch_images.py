"""Times a step of fine-tuning a published image model, and prints one JSON line.

Usage: torch_images.py MODEL BATCH f32|bf16 eager|compile, or `photos` for a folder that Scull reads.
The pixels are in memory already, and a convolutional model's are channels last.
"""

import json
import sys
from pathlib import Path

import timing
import timm
import torch
import transformers

sys.path.append(str(Path(__file__).parents[2] / "tests" / "finetune"))
import resnet

CLASSES = len(resnet.CLASSES)


def measure(name, batch, precision, mode):
    pixels, labels = torch.randn(batch, 3, 224, 224), torch.randint(CLASSES, (batch,))
    is_timms = name.startswith("timm/")
    if is_timms:
        model = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=CLASSES)
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(
            name, num_labels=CLASSES, ignore_mismatched_sizes=True
        )
    if "resnet" in name:
        model.to(memory_format=torch.channels_last)
        pixels = pixels.contiguous(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.train().parameters(), 1e-5, weight_decay=0, fused=True)

    def loss():
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            logits = model(pixels) if is_timms else model(pixels).logits
            return torch.nn.functional.cross_entropy(logits, labels)

    forward = torch.compile(loss) if mode == "compile" else loss

    def step(_):
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    return {"ms": timing.median_ms(step), "peak_mib": timing.peak_mib()}


if sys.argv[1] == "photos":
    print(json.dumps(str(resnet.photos() / "train")))
else:
    print(json.dumps(measure(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])))
