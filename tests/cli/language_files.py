"""A tiny decoder in each form that exports have, its tokenizer, and the same model in NumPy."""

import json
from pathlib import Path

import numpy as np
from onnx_files import attribute, field, tensor, value

SPECIALS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END, START, IM_END, SPACE_Y = 256, 257, 258, 259
VOCABULARY, WIDTH, HEADS, POSITIONS = 260, 16, 2, 300
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LINEAR = ["q_proj", "k_proj", "v_proj", "o_proj"]


def write_tokenizer(folder=".", specials=SPECIALS):
    """Each byte is its own token, and so are the specials. " y" is the one merge."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    letters = {byte: chr(byte) for byte in shown} | {b: chr(256 + i) for i, b in enumerate(hidden)}
    vocabulary = {letters[byte]: byte for byte in range(256)}
    vocabulary |= {name: END + i for i, name in enumerate(specials)} | {"Ġy": SPACE_Y}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    whole = {
        "added_tokens": [
            {"id": END + i, "content": name, "special": True, **flags}
            for i, name in enumerate(specials)
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": ["Ġ y"]},
    }
    Path(folder, "tokenizer.json").write_text(json.dumps(whole))
    Path(folder, "tokenizer_config.json").write_text(json.dumps({"chat_template": CHAT_TEMPLATE}))


def encode(text):
    for name, token in [*zip(SPECIALS, range(END, SPACE_Y), strict=True), (" y", SPACE_Y)]:
        if name in text:
            before, after = text.split(name, 1)
            return [*encode(before), token, *encode(after)]
    return list(text.encode())


def first_weights():
    """o_proj is [out, in], and the other layers are [in, out]. The head is the table."""
    rng = np.random.default_rng(0)
    shapes = {"embed": (VOCABULARY, WIDTH), "positions": (POSITIONS, WIDTH)}
    shapes |= {f"layer.{name}": (WIDTH, WIDTH) for name in LINEAR}
    return {f"{name}.weight": rng.normal(0, 0.4, s).astype("f4") for name, s in shapes.items()}


def step(text, domain="", **attributes):
    """Such as "y z = Split x", where "-" is an input that is left out."""
    outputs, _, rest = text.partition(" = ")
    op, *inputs = ["" if word == "-" else word for word in rest.split()]
    settings = [attribute(*pair) for pair in attributes.items()]
    head = field(1, inputs) + field(2, outputs.split()) + field(4, op)
    return head + field(5, settings) + field(7, domain)


def attention_of(form):
    heads = {"kv_num_heads": HEADS}
    cached = "a present.0.key present.0.value = "
    if form == "grouped":
        return [
            step("ones = ReduceSum attention_mask axis_1", keepdims=0),
            step("last = Sub ones one"),
            step("total = Shape attention_mask", start=1),
            step(
                cached + "GroupQueryAttention q k v past.0.key past.0.value last total",
                "com.microsoft",
                num_heads=HEADS,
                **heads,
            ),
        ]
    heads |= {"q_num_heads": HEADS, "is_causal": 1}
    if form not in ("cached", "branched"):
        return [step("a = Attention q k v", **heads)]
    return [
        step("is_seen = Cast attention_mask", to=9),
        step("mask = Unsqueeze is_seen axes_1_2"),
        step(cached + "Attention q k v mask past.0.key past.0.value", **heads),
    ]


def write_decoder(path="lm.onnx", form="cached"):
    """The forms are cached, branched and grouped, which take a past, and plain and fixed."""
    shape = [1, 48] if form == "fixed" else ["items", "length"]
    inputs = [value("input_ids", shape, "int64")]
    outputs = [value("logits", [*shape, VOCABULARY])]
    nodes = []
    if form in ("plain", "fixed"):
        nodes += [step("zeros = Mul input_ids zero"), step("ones = Add zeros one")]
        nodes += [step("position_ids = CumSum ones one", exclusive=1)]
    else:
        inputs += [value("attention_mask", ["items", "seen"], "int64")]
        inputs += [value("position_ids", shape, "int64")]
        width = "open" if form == "grouped" else WIDTH // HEADS
        for name in "key", "value":
            inputs += [value(f"past.0.{name}", ["items", HEADS, "past", width])]
            outputs += [value(f"present.0.{name}", ["items", HEADS, "seen", width])]
    if form == "branched":
        inputs += [value("use_cache_branch", [1], "bool")]
    nodes += [
        step("words = Gather embed.weight input_ids"),
        step("places = Gather positions.weight position_ids"),
        step("x = Add words places"),
        *[step(f"{name} = MatMul x layer.{name}_proj.weight") for name in "qkv"],
        *attention_of(form),
        step("flipped = Transpose layer.o_proj.weight"),
        step("o = MatMul a flipped"),
        step("h = Add x o"),
        step("head = Transpose embed.weight"),
        step("logits = MatMul h head"),
    ]
    numbers = {"zero": 0, "one": 1, "axis_1": [1], "axes_1_2": [1, 2]}
    arrays = first_weights() | {name: np.array(x, "i8") for name, x in numbers.items()}
    tensors = [tensor(name, x) for name, x in arrays.items()]
    body = field(1, nodes) + field(5, tensors) + field(11, inputs) + field(12, outputs)
    opsets = [field(2, 23), field(1, "com.microsoft") + field(2, 1)]
    Path(path).write_bytes(field(1, 10) + field(7, body) + field(8, opsets))


def merged(weights, scale=1):
    """With the frozen weights that a run leaves out, and with its adapters' sums in f64."""
    weights = first_weights() | weights
    whole = {name: x.astype("f8") for name, x in weights.items() if "lora" not in name}
    for name in LINEAR:
        if f"layer.{name}.lora_A.weight" in weights:
            a, b = (weights[f"layer.{name}.lora_{side}.weight"].astype("f8") for side in "AB")
            whole[f"layer.{name}.weight"] += scale * (b @ a if name == "o_proj" else (b @ a).T)
    return whole


def logits_of(w, ids):
    x = w["embed.weight"][ids] + w["positions.weight"][: len(ids)]
    q, k, v = (
        (x @ w[f"layer.{name}.weight"]).reshape(len(ids), HEADS, -1).swapaxes(0, 1)
        for name in LINEAR[:3]
    )
    powers = np.tril(np.exp(q @ k.swapaxes(1, 2) / np.sqrt(WIDTH // HEADS)))
    a = (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(0, 1).reshape(len(ids), -1)
    return (x + a @ w["layer.o_proj.weight"].T) @ w["embed.weight"].T


def scores_of(w, items):
    """The mean loss and the accuracy. An item is texts, of which every second one is counted."""
    losses, hits = [], []
    for texts in items:
        parts = [encode(text) for text in texts]
        ids = [token for part in parts for token in part]
        is_counted = [i % 2 == 1 for i, part in enumerate(parts) for _ in part]
        for place, row in enumerate(logits_of(w, ids[:-1]), 1):
            if is_counted[place]:
                losses.append(np.log(np.exp(row).sum()) - row[ids[place]])
                hits.append(row.argmax() == ids[place])
    return np.mean(losses), np.mean(hits)


def greedy(w, text, count, end, sight=POSITIONS):
    ids, drawn = encode(text), []
    while len(drawn) < count and end not in drawn:
        drawn.append(int(logits_of(w, (ids + drawn)[-sight:])[-1].argmax()))
    return drawn
