"""Tiny Hugging Face folders of each family, with weights from a seed, and a way to run them."""

import json
import os
import subprocess
import zlib
from pathlib import Path

import numpy as np
from language_files import CHAT_TEMPLATE, END, IM_END, VOCABULARY, write_tokenizer
from run_files import safetensors_bytes

DRIVER = Path(os.environ.get("SCULL", "")).resolve().parent / "tests" / "hf_driver"
PAD = 7
LLAMA = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": END,
    "eos_token_id": IM_END,
    "pad_token_id": PAD,
}
GEMMA = LLAMA | {"head_dim": 12, "query_pre_attn_scalar": 5, "sliding_window": 4}
GPT2 = {"vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 512}
GPT2 |= {"bos_token_id": END, "eos_token_id": IM_END}
GPT2 |= dict.fromkeys(["attn_pdrop", "embd_pdrop", "resid_pdrop"], 0.0)
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"short_factor": [1.0, 1.5, 2.0], "long_factor": [2.0, 5.0, 9.0]}

# Each family, with its defaults where it can, and then variants with the family's name first.
CONFIGS: dict[str, dict] = {
    "llama": LLAMA
    | {"rope_theta": 500.0, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 64}},
    "mistral": LLAMA | {"sliding_window": 5, "head_dim": 6},
    "qwen2": LLAMA | {"sliding_window": 3, "tie_word_embeddings": True},
    "qwen3": LLAMA | {"head_dim": 16},
    "smollm3": LLAMA | {"num_hidden_layers": 4},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA
    | {"num_hidden_layers": 3, "sliding_window_pattern": 3, "rope_local_base_freq": 50.0}
    | {"rope_theta": 300.0, "rope_scaling": {"rope_type": "linear", "factor": 4.0}},
    "phi3": LLAMA | {"sliding_window": 6},
    "gpt2": GPT2,
    "llama biases": LLAMA
    | {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "num_key_value_heads": None}
    | {"rope_parameters": {"rope_type": "default", "rope_theta": 77.0}},
    "qwen2 yarn": LLAMA
    | {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1}
    | {"rope_scaling": {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}},
    "smollm3 window": LLAMA
    | {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 4},
    "gemma3_text types": GEMMA
    | {"layer_types": ["full_attention", "sliding_attention"]}
    | {
        "rope_parameters": {
            "full_attention": {"rope_type": "linear", "factor": 2.0, "rope_theta": 900.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        }
    },
    "phi3 short": LLAMA
    | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 256}
    | {"rope_scaling": LONGROPE | {"type": "longrope"}},
    "phi3 long": LLAMA
    | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 8}
    | {"rope_scaling": LONGROPE | {"type": "yarn"}},
    "gpt2 scaled": GPT2
    | {"n_inner": 24, "scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"},
}
FAMILIES = [variant for variant in CONFIGS if " " not in variant]
# A variant, the endings of the modules that have adapters, and keys of the adapter's config.
ADAPTERS: dict[str, tuple[str, list[str], dict]] = {
    "llama adapter": ("llama", ["q_proj", "down_proj", "not_there"], {}),
    "gpt2 adapter": ("gpt2", ["c_attn", "mlp.c_proj"], {"use_rslora": True}),
    "phi3 adapter": ("phi3", ["1.self_attn.qkv_proj"], {"target_modules": r".*\.1\..*qkv_proj"}),
}
LEARNING_RATE = 0.1
CLASSES = {"smollm3": "SmolLM3ForCausalLM", "gemma3_text": "Gemma3ForCausalLM"}
CLASSES |= {"gpt2": "GPT2LMHeadModel"}


def config_of(variant, **changes):
    family = variant.split()[0]
    name = CLASSES.get(family, f"{family.capitalize()}ForCausalLM")
    return {"model_type": family, "architectures": [name], **CONFIGS[variant], **changes}


def gpt2_shapes(config):
    width, inner = config["n_embd"], config.get("n_inner") or 4 * config["n_embd"]
    yield "transformer.wte.weight", (config["vocab_size"], width)
    yield "transformer.wpe.weight", (config["n_positions"], width)
    layer = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    layer |= {"ln_2": (width,), "mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
    modules = {f"h.{i}.{m}": shape for i in range(config["n_layer"]) for m, shape in layer.items()}
    for module, shape in (modules | {"ln_f": (width,)}).items():
        yield f"transformer.{module}.weight", shape
        yield f"transformer.{module}.bias", shape[-1:]


def llama_shapes(config):
    family, width, inner = config["model_type"], config["hidden_size"], config["intermediate_size"]
    heads = config["num_attention_heads"]
    head = config.get("head_dim") or width // heads
    queries, keys = heads * head, (config["num_key_value_heads"] or heads) * head
    attention = {"q": queries, "k": keys, "v": keys}
    mlp = {"gate": inner, "up": inner}
    if family == "phi3":
        attention, mlp = {"qkv": queries + 2 * keys}, {"gate_up": 2 * inner}
    layer: dict[str, tuple] = {f"self_attn.{m}_proj": (n, width) for m, n in attention.items()}
    biased = list(layer) if family == "qwen2" else []
    layer |= {f"mlp.{m}_proj": (n, width) for m, n in mlp.items()}
    layer |= {"self_attn.o_proj": (width, queries), "mlp.down_proj": (width, inner)}
    for key, start in ("attention_bias", "self_attn"), ("mlp_bias", "mlp"):
        biased += [m for m in layer if config.get(key) and m.startswith(start)]
    norms = ["input", "post_attention"]
    norms += ["pre_feedforward", "post_feedforward"] if family.startswith("gemma") else []
    layer |= {f"{m}_layernorm": (width,) for m in norms}
    if family in ("qwen3", "gemma3_text"):
        layer |= {"self_attn.q_norm": (head,), "self_attn.k_norm": (head,)}
    yield "model.embed_tokens.weight", (config["vocab_size"], width)
    for i in range(config["num_hidden_layers"]):
        yield from ((f"model.layers.{i}.{m}.weight", shape) for m, shape in layer.items())
        yield from ((f"model.layers.{i}.{m}.bias", layer[m][:1]) for m in biased)
    yield "model.norm.weight", (width,)
    if not config.get("tie_word_embeddings", family in ("smollm3", "gemma2", "gemma3_text")):
        yield "lm_head.weight", (config["vocab_size"], width)


def drawn(name, shape, seed=0):
    """Multiples of 1/256 from -1/4 to 1/4, which f16 and bf16 hold exactly."""
    generator = np.random.RandomState(zlib.crc32(name.encode()) ^ seed)
    return (generator.randint(-64, 65, shape) / 256).astype(np.float32)


def weights_of(config, seed=0):
    family = config["model_type"]
    weights = {}
    for name, shape in (gpt2_shapes if family == "gpt2" else llama_shapes)(config):
        weights[name] = drawn(name, shape, seed)
        if len(shape) == 1 and name.endswith("weight") and not family.startswith("gemma"):
            weights[name] = 1 + np.round(weights[name] * 64) / 64
    return weights


def tensors_bytes(tensors, dtype):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in tensors.items():
        if dtype == "BF16":
            raw = (array.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        else:
            raw = array.astype({"F16": "<f2", "F32": "<f4", "F64": "<f8"}[dtype]).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += raw
    return safetensors_bytes(header, data)


def save_tensors(path, tensors, dtype="F32"):
    Path(path).write_bytes(tensors_bytes(tensors, dtype))


def write_json(folder, name, value):
    Path(folder, name).write_text(json.dumps(value))


def write_model(folder, variant="llama", dtype="F32", shards=1, weights=None, **changes):
    """A folder with a tokenizer of bytes and a ChatML template. `changes` are config keys."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config = config_of(variant, **changes)
    weights = weights_of(config) if weights is None else weights
    write_json(folder, "config.json", config)
    write_json(folder, "generation_config.json", {"eos_token_id": [IM_END, END]})
    write_tokenizer(folder)
    tokens = {"bos_token": "<|endoftext|>", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    write_json(folder, "tokenizer_config.json", tokens | {"chat_template": CHAT_TEMPLATE})
    if shards == 1:
        save_tensors(folder / "model.safetensors", weights, dtype)
        return folder
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    places = {name: files[i % shards] for i, name in enumerate(weights)}
    for file in files:
        save_tensors(folder / file, {n: w for n, w in weights.items() if places[n] == file}, dtype)
    write_json(folder, "model.safetensors.index.json", {"metadata": {}, "weight_map": places})
    return folder


def write_adapter(folder, config, targets, rank=4, **changes):
    """PEFT's folder for that model, with random factors for the modules with those endings."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    factors = {}
    is_in_out = config["model_type"] == "gpt2"
    for name, weight in weights_of(config).items():
        module = name.removesuffix(".weight")
        if module != name and module.endswith(tuple(targets)):
            rows, columns = weight.T.shape if is_in_out else weight.shape
            for factor, shape in ("A", (rank, columns)), ("B", (rows, rank)):
                key = f"base_model.model.{module}.lora_{factor}.weight"
                factors[key] = drawn(key, shape)
    save_tensors(folder / "adapter_model.safetensors", factors)
    keys = {"peft_type": "LORA", "r": rank, "lora_alpha": 6, "target_modules": list(targets)}
    write_json(folder, "adapter_config.json", keys | {"fan_in_fan_out": is_in_out} | changes)
    return folder


def sample_ids(batch=2, length=12):
    """The pad token is among them, since its row of the embedding must not be trained."""
    ids = np.random.RandomState(1).randint(0, VOCABULARY, (batch, length))
    ids[:, 1:9:3] = PAD
    return ids.tolist()


def probed(logits):
    """For each position, one weighted sum of all its logits in all samples: few values to store."""
    logits = logits.reshape(*np.shape(sample_ids()), VOCABULARY)
    return (logits * drawn("probe", logits.shape)).sum((0, 2), dtype=np.float64)


class Driven:
    """A run of tests/hf/driver.c. A round is a list of samples: ids, or (position, ids)."""

    def __init__(self, folder, *rounds, status=0, **options):

        words = []
        for samples in rounds:
            words.append(len(samples))
            for sample in samples:
                position, ids = sample if isinstance(sample, tuple) else (0, sample)
                words += [position, len(ids), *ids]
        self.logits_file = Path(options.setdefault("logits", "logits.f32"))
        self.logits_file.write_bytes(b"")
        done = subprocess.run(
            [DRIVER, folder, *(f"{name}={value}" for name, value in options.items())],
            input=" ".join(map(str, words)),
            capture_output=True,
            encoding="utf-8",
            timeout=600,
            check=False,
        )
        assert done.returncode == status and "Sanitizer" not in done.stderr, done.stderr
        self.error = done.stderr
        self.lines = [json.loads(line) for line in done.stdout.splitlines()]
        self.logits = np.fromfile(self.logits_file, np.float32)

    def all(self, key):
        return [line[key] for line in self.lines if key in line]
