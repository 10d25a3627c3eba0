"""Times a LoRA step on a card with Transformers and PEFT, and prints one JSON line.

Usage: torch_lora.py FOLDER. The model has the shape of Llama 3.2 1B, and random weights. It is left
in FOLDER with a batch of made-up texts, so that Scull can take the same step.
"""

import json
import random
import string
import sys
from pathlib import Path

import timing
import torch
from peft import LoraConfig, get_peft_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

BATCH, LENGTH, END = 8, 512, "<|end|>"
CONFIG = LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
    use_cache=False,
    bos_token_id=0,
    eos_token_id=0,
)


def save(base, folder):
    """Each letter is a token. No two texts start alike, since Scull would share that part."""
    base.save_pretrained(folder)
    tokens = [END, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(tokens)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END).save_pretrained(folder)
    letters, draw = string.ascii_letters, random.Random(0)
    texts = (first + "".join(draw.choices(letters, k=LENGTH - 1)) for first in letters[:BATCH])
    Path(folder, "texts.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))


def main(folder):
    with torch.device("cuda"):
        base = AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16)
    save(base, folder)
    # Adapters in bf16 are PEFT's fastest setting. By default it has them in f32, as Scull does.
    adapters = LoraConfig(r=8, target_modules="all-linear")
    model = get_peft_model(base, adapters, autocast_adapter_dtype=False).train()
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(trained, 2e-4, fused=True)
    ids = torch.randint(CONFIG.vocab_size, (BATCH, LENGTH), device="cuda")

    def step(_):
        optimizer.zero_grad()
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()

    ms = timing.median_ms(step, torch.cuda.synchronize)
    peak_mib = torch.cuda.max_memory_allocated() >> 20
    print(json.dumps({"workload": "lora-1b", "ms": ms, "peak_mib": peak_mib}))


if __name__ == "__main__":
    main(sys.argv[1])
