"""Writes a Llama of a published shape with random blocks, as llama-quantize would mix them.

Usage: random_gguf.py 1B|8B Q8_0|Q4_K_M TOKENIZER.gguf OUT.gguf
"""

import sys

import gguf
import numpy as np

VOCABULARY, HEADS, KV_HEADS = 128256, 32, 8
SHAPES = {"1B": (16, 2048, 8192), "8B": (32, 4096, 14336)}  # layers, width, the MLP's width
# Where a block's f16 scales are, and what keeps its values near 0.02.
SCALES = {"Q8_0": {0: 2.7e-4}, "Q4_K": {0: 1e-4, 2: 7.5e-4}, "Q6_K": {208: 1.5e-5}}


def matrices(size: str, mix: str) -> dict[str, tuple[int, int, str]]:
    layers, width, inner = SHAPES[size]
    usual, fine = ("Q4_K", "Q6_K") if mix == "Q4_K_M" else (mix, mix)
    found = {"token_embd": (VOCABULARY, width, fine)}
    if size == "8B":
        found = {"token_embd": (VOCABULARY, width, usual), "output": (VOCABULARY, width, fine)}
    keys, edge = width // HEADS * KV_HEADS, layers // 8
    for i in range(layers):
        delicate = fine if i < edge or i >= 7 * edge or (i - edge) % 3 == 2 else usual
        layer = {"attn_q": (width, width, usual), "attn_k": (keys, width, usual)}
        layer |= {"attn_v": (keys, width, delicate), "attn_output": (width, width, usual)}
        layer |= {"ffn_gate": (inner, width, usual), "ffn_up": (inner, width, usual)}
        layer |= {"ffn_down": (width, inner, delicate)}
        found |= {f"blk.{i}.{name}": matrix for name, matrix in layer.items()}
    return found


def add_keys(writer: gguf.GGUFWriter, size: str, tokenizer: str) -> None:
    layers, width, inner = SHAPES[size]
    writer.add_block_count(layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    for key, field in gguf.GGUFReader(tokenizer).fields.items():
        if not key.startswith("tokenizer."):
            continue
        value = field.contents()
        if key.endswith(".tokens"):
            value += [f"[PAD{i}]" for i in range(len(value), VOCABULARY)]
        if key.endswith(".token_type"):
            value += [int(gguf.TokenType.NORMAL)] * (VOCABULARY - len(value))
        writer.add_key_value(key, value, *field.types)


def main(size: str, mix: str, tokenizer: str, path: str) -> None:
    layers, width, _ = SHAPES[size]
    writer, draw = gguf.GGUFWriter(path, "llama", use_temp_file=True), np.random.default_rng(0)
    add_keys(writer, size, tokenizer)
    for name in ["output", *(f"blk.{i}.{n}" for i in range(layers) for n in ("attn", "ffn"))]:
        writer.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    for name, (rows, columns, kind) in matrices(size, mix).items():
        values, length = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]]
        blocks = draw.integers(0, 256, (rows * columns // values, length), np.uint8)
        for at, scale in SCALES[kind].items():
            blocks[:, at : at + 2] = np.array([scale], "<f2").view(np.uint8)
        writer.add_tensor(
            f"{name}.weight", blocks.reshape(rows, -1), raw_dtype=gguf.GGMLQuantizationType[kind]
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
