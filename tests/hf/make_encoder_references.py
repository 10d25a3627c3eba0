"""Writes encoder_references.json: what Transformers gives for the tiny models of encoder_files.py.

Each family's classifier takes four steps of plain SGD on pairs of texts.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "cli"))

from encoder_files import CONFIGS, SEQUENCE, paired_reviews, write_encoder  # noqa: E402


def losses_of(family):
    with tempfile.TemporaryDirectory() as folder:
        write_encoder(folder, family, SEQUENCE, ["no", "yes"])
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    records, optimizer = paired_reviews(6), torch.optim.SGD(model.parameters(), 0.1)
    texts = [[record[key] for record in records] for key in ("text", "text_pair")]
    batch = tokenizer(
        *texts, padding=True, return_tensors="pt", return_token_type_ids=family == "bert"
    )
    for _ in range(4):
        loss = model(**batch, labels=torch.arange(6) % 2).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield round(loss.item(), 7)


references = {family: list(losses_of(family)) for family in CONFIGS}
(HERE / "encoder_references.json").write_text(json.dumps(references, indent=1) + "\n")
