"""The decoder, its KV cache and the reader of Hugging Face folders, below the job layer."""

import json
from pathlib import Path

import numpy as np
import pytest
from hf_files import (
    ADAPTERS,
    CONFIGS,
    DRIVER,
    LEARNING_RATE,
    VOCABULARY,
    Driven,
    config_of,
    probed,
    sample_ids,
    save_tensors,
    weights_of,
    write_adapter,
    write_json,
    write_model,
)
from run_files import load_safetensors

REFERENCES = json.loads((Path(__file__).parent.parent / "hf" / "references.json").read_text())
IDS = sample_ids()
NO_OPTIMIZATION, PRIMITIVES_ONLY = 1, 2
LAZY = DRIVER.with_name("scull-device-lazy.so")  # it has its own memory, streams and recordings


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_near(got, wanted, tolerance=1e-4):
    np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)


def assert_as_stored(name, folder, **options):
    wanted = REFERENCES[name]
    assert_near(probed(Driven(folder, IDS, **options).logits), wanted["logits"])
    trained = Driven(folder, IDS, steps=3, lr=LEARNING_RATE, **options)
    assert_near(trained.all("loss"), wanted["losses"], 2e-5)
    assert_near(probed(trained.logits), wanted["trained logits"], 3e-4)


@pytest.mark.parametrize("variant", CONFIGS)
def test_logits_and_steps_are_those_of_transformers(variant):
    assert_as_stored(variant, write_model("m", variant))


@pytest.mark.parametrize("name", ADAPTERS)
def test_an_adapter_gives_what_it_does_in_peft(name):
    variant, targets, keys = ADAPTERS[name]
    adapter = write_adapter("a", config_of(variant), targets, **keys)
    assert_as_stored(name, write_model("m", variant, "BF16"), adapter=adapter)


def test_the_reference_device_agrees():
    assert_as_stored("gemma2", write_model("m", "gemma2", "BF16", shards=3), device="ref")


@pytest.mark.parametrize(
    "variant, key",
    [("llama", "attention_dropout"), ("gemma2", "attention_dropout"), ("phi3", "resid_pdrop")]
    + [("gpt2", f"{place}_pdrop") for place in ("attn", "embd", "resid")],
)
def test_dropout_is_for_training_alone(variant, key):
    def first_step(p):
        return Driven(write_model("m", variant, **{key: p}), IDS, steps=1, lr=1e-30)

    wanted, dropped = REFERENCES[variant], first_step(0.5)
    assert abs(dropped.all("loss")[0] - wanted["losses"][0]) > 1e-3
    assert_near(probed(dropped.logits), wanted["logits"])
    assert_near(first_step(1e-9).all("loss"), wanted["losses"][:1], 2e-5)


# ---- Weights in 16 bits ----


@pytest.mark.parametrize(
    "variant, dtype, options",
    [
        ("gemma3_text", "BF16", {"lora": 4, "steps": 2}),
        ("gpt2", "F16", {"lora": 4, "steps": 2}),
        ("llama", "BF16", {"lora": 4, "steps": 1, "device": "ref"}),
        ("phi3", "BF16", {"lora": 4, "steps": 1, "device": LAZY}),
        ("qwen2", "BF16", {"lora": 4, "steps": 1, "precision": "bf16"}),
        ("mistral", "BF16", {"frozen": 1, "generate": 3}),
        ("mistral", "F16", {"frozen": 1, "generate": 3}),
        ("gpt2 scaled", "BF16", {"frozen": 1, "generate": 3}),
    ],
)
def test_frozen_weights_stay_narrow_and_give_the_same_bits(variant, dtype, options):
    ids = IDS[:1] if "generate" in options else IDS
    wide, narrow = (Driven(write_model(t, variant, t), ids, **options) for t in ("F32", dtype))
    assert narrow.logits.size and narrow.logits.tobytes() == wide.logits.tobytes()
    saved = wide.all("tensor_bytes")[0] - narrow.all("tensor_bytes")[0]
    assert saved == 2 * wide.all("parameters")[0]
    if not options.keys() & {"device", "precision"}:  # no matrix has a widened copy
        vectors = sum(w.nbytes for w in weights_of(config_of(variant)).values() if w.ndim == 1)
        assert narrow.all("arena_bytes")[0] <= wide.all("arena_bytes")[0] + vectors + 1024


def test_trained_weights_are_f32():
    wide, narrow = (Driven(write_model(t, "qwen3", t), IDS, steps=2) for t in ("F32", "BF16"))
    assert narrow.logits.tobytes() == wide.logits.tobytes()


# ---- The KV cache ----


def assert_cached_as_uncached(folder, rounds, **options):
    """A round gives each sample a position, and a count of new tokens."""
    generator = np.random.RandomState(2)
    texts: list[list[int]] = [[] for _ in rounds[0]]
    given, wanted_of = [], []
    for samples in rounds:
        given.append([(at, generator.randint(0, VOCABULARY, n).tolist()) for at, n in samples])
        for text, (position, ids) in zip(texts, given[-1], strict=False):
            text[position:] = ids
            wanted_of.append(list(text) if ids else None)
    cached = Driven(folder, *given, cache=1, frozen=1, **options)
    live = [text for text in wanted_of if text]
    whole = Driven(folder, live).logits.reshape(len(live), -1, VOCABULARY)
    got = cached.logits.reshape(-1, VOCABULARY)[[bool(text) for text in wanted_of]]
    assert_near(got, [whole[i, len(text) - 1] for i, text in enumerate(live)], 2e-5)
    return cached


# Prompts of two lengths, a token each, one that waits, a step back, a new start, a smaller batch.
ROUNDS = [
    [(0, 9), (0, 3)],
    [(9, 1), (3, 1)],
    [(10, 0), (4, 1)],
    [(6, 2), (0, 5)],
    [(0, 4)],
    [(4, 1)],
]


@pytest.mark.parametrize("variant", [v for v in CONFIGS if " " not in v] + ["phi3 short"])
def test_cached_decoding_equals_uncached(variant):
    assert_cached_as_uncached(write_model("m", variant), ROUNDS)


@pytest.mark.parametrize(
    "options",
    [{"device": "ref"}, {"device": LAZY}, {"flags": NO_OPTIMIZATION}, {"flags": PRIMITIVES_ONLY}],
)
def test_the_cache_works_in_every_way_of_running(options):
    assert_cached_as_uncached(write_model("m", "mistral", "BF16"), ROUNDS, **options)


def test_the_cache_grows_with_the_length_and_is_written_in_place():
    rounds = [[(0, 127)], [(127, 1)], [(128, 1)], [(129, 1)], [(20, 1)]]
    run = assert_cached_as_uncached(write_model("m"), rounds)
    _, short, longer, same, back = run.all("tensor_bytes")
    row_bytes = 2 * 8 * 4  # of one layer's keys
    assert longer - short == 128 * 4 * row_bytes and same == longer and back == short
    assert run.all("arena_bytes")[2] < 256 * row_bytes
    assert set(run.all("state")) == set(Driven("m", IDS, frozen=1).all("state"))


def test_a_position_past_the_table_is_an_error():
    run = Driven(write_model("m", "gpt2", n_positions=8), [(7, [1, 2])], cache=1, status=1)
    assert "'transformer.wpe.weight'" in run.error


# ---- Folders ----


def test_names_as_old_files_have_them():
    weights = {n.removeprefix("transformer."): w for n, w in weights_of(config_of("gpt2")).items()}
    weights["h.0.attn.bias"] = np.ones((1, 1, 4, 4))
    weights["lm_head.weight"] = weights.pop("wte.weight")
    assert_as_stored("gpt2", write_model("m", "gpt2", weights=weights))


def test_a_stored_head_is_tied_only_if_it_is_equal():
    assert_as_stored(
        "llama", write_model("m", weights=weights_of(config_of("llama")), tie_word_embeddings=True)
    )
    weights = weights_of(config_of("qwen2"))
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    assert_as_stored("qwen2", write_model("m", "qwen2", weights=weights))


def test_the_files_that_were_read_are_listed():
    folder = write_model("m", shards=2)
    wanted = {path.name for path in folder.glob("model*")} | {"config.json"}
    assert set(Driven(folder).lines[0]["files"]) == wanted


@pytest.mark.parametrize(
    "variant, options", [("gpt2", {"lora": 4}), ("phi3", {"lora": 4}), ("gemma2", {})]
)
def test_a_saved_model_gives_what_the_trained_one_did(variant, options):
    folder = write_model("m", variant, "BF16", shards=2, torch_dtype="bfloat16")
    trained = Driven(folder, IDS, steps=2, lr=0.5, save="out", **options)
    assert abs(probed(trained.logits) - REFERENCES[variant]["logits"]).max() > 0.01
    assert_near(Driven("out", IDS).logits, trained.logits, 2e-5)
    assert load_safetensors("out/model.safetensors").keys() == weights_of(config_of(variant)).keys()
    config = json.loads(Path("out/config.json").read_text())
    assert config["dtype"] == config["torch_dtype"] == "float32"
    for name in "tokenizer.json", "tokenizer_config.json", "generation_config.json":
        assert Path("out", name).read_bytes() == (folder / name).read_bytes()


def assert_refused(folder, *parts, **options):
    error = Driven(folder, status=1, **options).error
    assert all(part in error for part in parts), error


def test_saving_spares_other_models():
    assert_refused(write_model("m"), "holds a model", save="m/../m")
    Path("out").mkdir()
    Path("out/chat_template.jinja").write_text("old")
    assert_refused("m", "chat_template.jinja", "new folder", save="out")


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model_type": "electra"}, "'electra', but Scull reads only"),
        (
            {"model_type": "mixtral\x1b"},
            "'mixtral\\x1b', but Scull reads only the folders of llama,",
        ),
        ({"architectures": ["LlamaForQuestionAnswering"]}, "LlamaForQuestionAnswering"),
        ({"quantization_config": {"bits": 4}}, "'quantization_config' says"),
        ({"residual_multiplier": 0.2}, "'residual_multiplier', which may change"),
        ({"sliding_window": 4}, "'sliding_window', which may change"),
        ({"rope_interleaved": True}, "'rope_interleaved'"),
        ({"hidden_act": "mish"}, "'hidden_act' is 'mish'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "'type' is 'dynamic'"),
        ({"rope_scaling": {"type": "linear", "factor": 2, "shift": 1}}, "'shift'"),
        ({"rope_scaling": {"type": "linear"}}, "'factor' must be"),
        (
            {"rope_scaling": {"type": "su", "short_factor": [1]}},
            "'short_factor' must be a list of 4",
        ),
        ({"num_hidden_layers": 2**40}, "'num_hidden_layers' must be a whole number from 1 to 1024"),
        ({"vocab_size": "260"}, "'vocab_size' must be"),
        ({"num_key_value_heads": 3}, "must divide the 4"),
        ({"head_dim": 7}, "'head_dim' gives RoPE 7 dims"),
        ({"num_hidden_layers": 3}, "lack 'model.layers.2.input_layernorm.weight'"),
        ({"num_hidden_layers": 1}, "have 'model.layers.1.input_layernorm.weight'"),
        ({"vocab_size": 2**24}, "is [260,32], but config.json calls for [16777216,32]"),
    ],
    ids=str,
)
def test_a_config_is_refused_by_name(changes, message):
    assert_refused(write_model("m", weights=weights_of(config_of("llama")), **changes), message)


def test_files_are_refused_with_a_remedy():
    assert_refused(write_model("m", dtype="F64"), "not in f32, f16 or bf16")
    weights = Path("m/model.safetensors")
    weights.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    assert_refused("m", "model.safetensors", "git lfs pull")
    weights.rename("m/pytorch_model.bin")
    assert_refused("m", "pytorch_model.bin", "save_pretrained")
    Path("m/pytorch_model.bin").unlink()
    assert_refused("m", "neither model.safetensors")
    for shard, message in ("../a.safetensors", "same folder"), ("a.safetensors", "it is missing"):
        write_json("m", "model.safetensors.index.json", {"weight_map": {"x": shard}})
        assert_refused("m", message)
    Path("m/config.json").write_text("{")
    assert_refused("m", "config.json: it is not a JSON object")
    assert_refused(write_adapter("a", config_of("llama"), ["q_proj"]), "PEFT adapter", "--init")


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"peft_type": "IA3"}, "'peft_type' is 'IA3'"),
        ({"use_dora": True}, "'use_dora'"),
        ({"rank_pattern": {"q_proj": 2}}, "'rank_pattern'"),
        ({"modules_to_save": ["lm_head"]}, "'modules_to_save'"),
        ({"init_lora_weights": "pissa"}, "is 'pissa'"),
        ({"r": 2}, "is [4,32], but the model needs [2,32]"),
    ],
    ids=str,
)
def test_an_adapter_is_refused_by_name(changes, message):
    adapter = write_adapter("a", config_of("llama"), ["q_proj"], **changes)
    assert_refused(write_model("m"), message, adapter=adapter)


def test_an_adapter_must_fit_the_model():
    folder = write_model("m")
    for layers, message in (1, "is missing"), (3, "no place for 'model.layers.2"):
        adapter = write_adapter("a", config_of("llama", num_hidden_layers=layers), ["q_proj"])
        assert_refused(folder, message, adapter=adapter)
    save_tensors("a/adapter_model.safetensors", {"base_model.model.lm_head.weight": np.ones(2)})
    assert_refused(folder, "is no LoRA factor", adapter="a")
