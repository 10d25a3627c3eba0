"""Times bench/lora_step.c's job on a card, with Transformers and PEFT. Prints one JSON line."""

import json

import timing
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
    use_cache=False,
)
with torch.device("cuda"):
    base = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
# Adapters in bf16 are PEFT's fastest setting. By default it has them in f32, as Scull does.
adapters = LoraConfig(r=8, target_modules="all-linear")
model = get_peft_model(base, adapters, autocast_adapter_dtype=False).train()
optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 2e-4, fused=True)
ids = torch.randint(config.vocab_size, (8, 512), device="cuda")


def step(_):
    optimizer.zero_grad()
    model(input_ids=ids, labels=ids).loss.backward()
    optimizer.step()


ms = timing.median_ms(step, torch.cuda.synchronize)
peak_mib = torch.cuda.max_memory_allocated() >> 20
print(json.dumps({"workload": "lora-1b", "ms": ms, "peak_mib": peak_mib}))
