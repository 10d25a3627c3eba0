"""A folder with the shape of Llama 3.2 1B, to plan with. Its weights are a hole in their file."""

import json
import math
import os

from hf_files import config_of, llama_shapes, write_model
from run_files import safetensors_bytes

SIZES = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192}
SIZES |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}


def llama_1b(folder, layers):
    """Gives the arguments that name it, and eight chats of up to 512 tokens."""
    sizes = SIZES | {"num_hidden_layers": layers}
    model, header, end = write_model(folder / "llama", weights={}, **sizes), {}, 0
    for name, shape in llama_shapes(config_of("llama", **sizes)):
        start, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, end]}
    weights = model / "model.safetensors"
    os.truncate(weights, weights.write_bytes(safetensors_bytes(header, b"")) + end)
    chats = ({"prompt": f"{i} " * 30, "completion": "a" * (400 - 20 * i)} for i in range(8))
    (folder / "chats.jsonl").write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    return f"{model} --data {folder / 'chats.jsonl'} --batch 8"
