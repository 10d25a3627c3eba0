"""Times one epoch of LoRA in TRL on the CPU, and prints one JSON line.

Usage: trl_finetune.py MODEL CHATS.jsonl|PAIRS.jsonl f32|bf16 [MICRO_BATCH]

Rank 8 on every linear layer, 4 chats an update. These are TRL's fastest settings, not its defaults:
nothing is recomputed, the optimizer is fused, and one chat at a time needs no padding. Preferences
go to DPO, whose reference is the model with its adapters off. For one epoch that is the same work
as to precompute it.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForCausalLM
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

name, path, precision, *rest = sys.argv[1:]
micro_batch = int(rest[0]) if rest else 1
dtype = torch.bfloat16 if precision == "bf16" else torch.float32
model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
data = Dataset.from_list([json.loads(line) for line in Path(path).read_text("utf-8").splitlines()])
lora = LoraConfig(r=8, lora_alpha=8, target_modules="all-linear")
Config, Trainer = (DPOConfig, DPOTrainer) if "chosen" in data[0] else (SFTConfig, SFTTrainer)
with tempfile.TemporaryDirectory() as folder:
    config = Config(
        folder,
        use_cpu=True,
        bf16=precision == "bf16",
        gradient_checkpointing=False,
        per_device_train_batch_size=micro_batch,
        gradient_accumulation_steps=4 // micro_batch,
        num_train_epochs=1,
        learning_rate=5e-4,
        optim="adamw_torch_fused",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(model, args=config, train_dataset=data, peft_config=lora)
    started = time.perf_counter()
    trainer.train()
    print(json.dumps({"seconds": time.perf_counter() - started}))
