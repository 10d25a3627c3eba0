"""Fine-tunes an encoder in Transformers or sentence-transformers on the CPU, and prints the seconds.

Usage: text_finetune.py TASK MODEL DATA.jsonl OUT [fast f32|bf16]

By default it follows each library's usual recipe: Trainer's defaults for classes and tags, and for
the others the learning rate, batch and warm-up of sentence-transformers' examples. With `fast` it
makes one epoch in batches of 16 that are grouped by length, with the fused optimizer.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import transformers
from datasets import Dataset

task, name, path, out, *speed = sys.argv[1:]
records = [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]
options: dict[str, Any] = {"use_cpu": True, "save_strategy": "no", "report_to": []}
options |= {"disable_tqdm": True, "optim": "adamw_torch_fused"}
ONE_EPOCH = {"per_device_train_batch_size": 16, "num_train_epochs": 1}
if speed:
    options |= ONE_EPOCH | {"bf16": speed[1] == "bf16"}


def classifier() -> Any:
    tokenizer, is_tagged = transformers.AutoTokenizer.from_pretrained(name), "tokens" in records[0]
    labels = sorted({x for r in records for x in (r["ner_tags"] if is_tagged else [r["label"]])})
    samples = []
    for record in records:
        sample = tokenizer(record["tokens" if is_tagged else "text"], is_split_into_words=is_tagged)
        if is_tagged:
            words = sample.word_ids()
            sample["labels"] = [
                -100 if word in (None, before) else labels.index(record["ner_tags"][word])
                for before, word in zip([None, *words], words, strict=False)
            ]
        samples.append({"labels": is_tagged or labels.index(record["label"])} | dict(sample))
    kind = "Token" if is_tagged else "Sequence"
    transformers.set_seed(0)
    model = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(
        name, id2label=dict(enumerate(labels))
    )
    if speed:
        options["train_sampling_strategy"] = "group_by_length"
    return transformers.Trainer(
        model,
        transformers.TrainingArguments(out, **options),
        transformers.DataCollatorForTokenClassification(tokenizer) if is_tagged else None,
        Dataset.from_list(samples),
        processing_class=tokenizer,
    )


def sentence_trainer() -> Any:
    import sentence_transformers as st  # here, so that the others do not hold it in memory
    from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
    from sentence_transformers.sentence_transformer import losses

    recipe = options | ONE_EPOCH | {"learning_rate": 2e-5, "warmup_steps": 0.1}
    transformers.set_seed(0)
    if task == "reranking":
        scorer = st.CrossEncoder(name, num_labels=1)
        arguments = st.CrossEncoderTrainingArguments(out, **recipe)
        loss = BinaryCrossEntropyLoss(scorer)
        return st.CrossEncoderTrainer(scorer, arguments, Dataset.from_list(records), loss=loss)
    model = st.SentenceTransformer(name)
    if speed:  # it has no sampler that goes by length, so the batches are made beforehand
        records.sort(key=lambda record: len(record["positive"]))
        recipe["batch_sampler"] = lambda data, batch_size, **_: [
            list(range(len(data))[i : i + batch_size]) for i in range(0, len(data), batch_size)
        ]
    return st.SentenceTransformerTrainer(
        model,
        st.SentenceTransformerTrainingArguments(out, **recipe),
        Dataset.from_list(records),
        loss=losses.MultipleNegativesRankingLoss(model),
    )


trainer = classifier() if task.endswith("classification") else sentence_trainer()
started = time.perf_counter()
trainer.train()
seconds = time.perf_counter() - started
if not speed:
    trainer.save_model(out)
print(json.dumps({"seconds": seconds}))
