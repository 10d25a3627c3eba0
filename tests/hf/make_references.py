"""Writes references.json: what Transformers and PEFT give for the tiny models of hf_files.py.

Run it with a Python that has torch, transformers and peft.
"""

import json
import sys
import tempfile
from pathlib import Path

import peft
import torch
import transformers

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "cli"))

from hf_files import (  # noqa: E402
    ADAPTERS,
    CONFIGS,
    LEARNING_RATE,
    config_of,
    probed,
    sample_ids,
    write_adapter,
    write_model,
)


def load(folder):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    assert not any(report.values()), report
    return model


def results(model):
    ids = torch.tensor(sample_ids())

    def logits():
        return [round(x, 5) for x in probed(model(ids).logits.detach().numpy()).tolist()]

    before, losses = logits(), []
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 5))
    return {"logits": before, "losses": losses, "trained logits": logits()}


def main():
    found = {}
    with tempfile.TemporaryDirectory() as scratch:
        for variant in CONFIGS:
            found[variant] = results(load(write_model(Path(scratch, variant), variant)))
        for name, (variant, targets, keys) in ADAPTERS.items():
            folder = write_adapter(Path(scratch, name), config_of(variant), targets, **keys)
            base = load(Path(scratch, variant))
            found[name] = results(peft.PeftModel.from_pretrained(base, folder, is_trainable=True))
    found["versions"] = {m.__name__: m.__version__ for m in (torch, transformers, peft)}
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in found.items())
    (HERE / "references.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
