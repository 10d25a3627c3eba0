"""Runs on Hugging Face folders and on names from the Hub: what they store, and what they export."""

import json
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from hf_files import config_of, weights_of, write_adapter, write_json, write_model
from hub_server import REPO, Hub
from language_files import CHAT_TEMPLATE, END, IM_END, SPECIALS, VOCABULARY, write_tokenizer
from onnx_files import model, node, tensor, value
from run_files import contents, load_safetensors, metrics, save_safetensors, weights

DATA = "--data chats.jsonl"
REST = f"{DATA} --lr 0.02 --batch 4 --steps 4"
TRAIN = f"train --model base --lora 2 {REST}"
BY_NAME = f"train --model {REPO} --lora 2 {REST}"


@pytest.fixture(autouse=True)
def base(scull):
    pairs = [{"prompt": f"Say {word}", "completion": word} for word in ("a", "bb", "ccc", "dd")]
    Path("chats.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    return write_model("base", dtype="BF16")


def files_in(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def hub(base, monkeypatch):
    hub = Hub()
    hub.publish(files_in(base))
    for name, text in hub.variables(Path("home").resolve()).items():
        if text:
            monkeypatch.setenv(name, str(text))
        else:
            monkeypatch.delenv(name, raising=False)
    yield hub
    hub.close()


def read_json(path):
    return json.loads(Path(path).read_text())


def loss(scull, words):
    return scull.json(f"eval {words} {DATA}")["test_loss"]


def write_other_weights(folder):
    return write_model(folder, weights=weights_of(config_of("llama"), seed=1))


# ---- What MODEL means ----


def test_a_built_in_name_wins_then_a_path(scull, hub):
    shutil.copytree("base", "mlp")
    scull("train --model mlp --data data.npz --steps 1 --out run")
    shutil.copytree("base", REPO)
    assert loss(scull, "./mlp") == loss(scull, REPO)
    assert hub.requests == []


def test_what_is_no_model_is_named(scull):
    Path("empty").mkdir()
    write_model("encoder", model_type="electra")
    write_adapter("adapter", config_of("llama"), ["q_proj"])
    for name, part, status in [
        ("empty", "no config.json", 1),
        ("encoder", "Scull reads only the folders of", 1),
        ("adapter", "--init", 2),
        ("base/model.safetensors", "give its folder", 2),
        ("./gone", "no such file or folder", 1),
    ]:
        scull.refuses(f"train --model {name} {REST} --out run", part, status=status)
    scull.refuses(f"eval empty {DATA}", "run.json", "config.json")
    write_model("sharded", shards=2)
    scull.refuses(f"train --model sharded {REST} --out sharded", "the model's folder", status=2)
    scull.refuses(f"train --init base {REST} --out run", "--model", status=2)
    scull.refuses("generate adapter", "scull train --init", status=2)
    scull.refuses(f"train --model distilgpt2 {REST} --out run", "ORG/NAME", status=2)
    scull.refuses("generate distilgpt2", "ORG/NAME")
    for name in "https://huggingface.co/org/name/tree/main", "org/name/":
        scull.refuses(f"train --model {name} {REST} --out run", "such as org/name")


def test_a_second_file_is_not_passed_over_in_silence(scull):
    done = scull(f"preview base --data more.jsonl {DATA}")
    assert "twice, so this is not used: more.jsonl" in done.stderr
    scull.refuses(f"eval run --model base {DATA}", "second model", status=2)


def test_adapters_need_trained_weights(scull):
    train = f"train --model gpt2 --lora 2 {REST} --out run"
    scull.refuses(train, "random", "openai-community/gpt2", status=2)


# ---- From the Hub ----


def test_a_run_keeps_to_its_commit(scull, hub, monkeypatch):
    commit = hub.refs["main"]
    scull(f"{TRAIN} --out unbroken")
    scull(f"{BY_NAME} --out run --stop-after 2")
    stored = read_json("run/run.json")
    assert (stored["settings"]["model"], stored["base_commit"]) == (REPO, commit)

    hub.publish(files_in(write_other_weights("newer")))
    hub.requests.clear()
    scull(f"{BY_NAME} --out run --resume --stop-after 3")
    assert hub.requests == []
    scull.refuses(f"train --model {REPO}@main --out run --resume", "has changed")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    scull(f"{BY_NAME} --out run --resume")
    assert contents("run") == contents("unbroken")

    shutil.rmtree("home")
    scull.refuses(f"eval run {DATA}", "base model is missing", commit, "HF_HUB_OFFLINE")
    monkeypatch.delenv("HF_HUB_OFFLINE")
    scull("export run --adapter peft")
    config = read_json("peft/adapter_config.json")
    assert (config["base_model_name_or_path"], config["revision"]) == (REPO, commit)
    scull(f"train --init peft {REST} --out next")
    assert read_json("next/run.json")["base_commit"] == commit


def test_an_unsupported_model_is_refused_before_its_weights(scull, hub):
    hub.publish(files_in(write_model("encoder", model_type="electra")))
    scull.refuses(f"{BY_NAME} --out run", "Scull reads only the folders of")
    assert {request.file for request in hub.requests} == {"config.json"}
    scull.refuses(f"eval org/tyni {DATA}", "no such file or folder", "no such model")


def test_a_damaged_file_in_the_cache_is_named(scull, hub):
    wanted = loss(scull, REPO)
    (path,) = Path("home").rglob("model.safetensors")
    blob = path.resolve()
    blob.write_bytes(blob.read_bytes()[:-9])
    scull.refuses(f"eval {REPO} {DATA}", "model.safetensors", f"delete {blob.parents[1]}")
    shutil.rmtree(blob.parents[1])
    assert loss(scull, REPO) == wanted


def test_replicas_share_one_download(scull, hub):
    scull(f"{BY_NAME} --device cpu,cpu --out run")
    assert sum(r.server is hub.store for r in hub.asked("GET", "model.safetensors")) == 1


def test_a_download_can_be_cancelled(scull, hub):
    hub.spoil("GET", "model.safetensors", 1, on="/blobs", cut_at=1000, hold=hub.release)
    with scull.start(f"{BY_NAME} --out run") as process:
        while not any(r.server is hub.store for r in hub.requests):
            assert process.poll() is None
            hub.release.wait(0.01)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert process.returncode != 0 and not Path("run").exists()
    scull(f"export {REPO} --hf whole")
    assert loss(scull, "whole") == pytest.approx(loss(scull, "base"), rel=1e-5)


# ---- What a run stores ----


def test_a_run_stores_only_what_it_trained(scull):
    train = f"{TRAIN} --test chats.jsonl --keep-best"
    done = scull.json(f"{train} --out unbroken")
    scull(f"{train} --out run --stop-after 2")
    scull("train --resume --out run")
    assert contents("run") == contents("unbroken")
    assert all("lora" in name for name in weights("run"))
    assert not Path("run/frozen.safetensors").exists()
    assert loss(scull, "run") == pytest.approx(done["test_loss"], rel=1e-6)

    save_safetensors("run/model.safetensors", {name: 0 * x for name, x in weights("run").items()})
    assert loss(scull, "run") == pytest.approx(loss(scull, "base"), rel=1e-5)
    assert "model.changed.1" in scull("train --resume --out run").stderr
    assert contents("run") == contents("unbroken")


def test_a_run_from_a_run_stores_only_what_both_trained(scull):
    scull(f"train --model base --train model.norm.* {REST} --out first")
    train = f"train --init first --lora 2 {REST}"
    scull(f"{train} --out unbroken")
    scull(f"{train} --out run --stop-after 2")
    assert metrics("run")[0]["loss"] == pytest.approx(loss(scull, "first"), rel=1e-5)
    assert list(load_safetensors("run/frozen.safetensors")) == ["model.norm.weight"]

    write_other_weights("other")
    for init in "first", "first/model.safetensors":
        scull.refuses(f"train --init {init} --model other {REST} --out no", "not this one")
    shutil.rmtree("first")
    scull("train --resume --out run")
    assert contents("run") == contents("unbroken")
    assert [name for name in weights("run") if "lora" not in name] == ["model.norm.weight"]
    assert "fit the frozen weights of" in scull("export run --adapter peft").stderr
    assert "base_model_name_or_path" not in read_json("peft/adapter_config.json")


def test_a_base_that_has_moved_or_changed(scull):
    scull(f"{TRAIN} --out run")
    wanted = loss(scull, "run")
    Path("base").rename("moved")
    for words in f"eval run {DATA}", f"train --init run {REST} --out next":
        scull.refuses(words, "base model", "is missing", "--model")
    scull("train --resume --out run --model moved")
    assert loss(scull, "run") == wanted
    write_other_weights("moved")
    scull.refuses(f"eval run {DATA}", "has changed", "model.safetensors")


def test_an_inherited_context_is_explained(scull):
    scull(f"{TRAIN} --lora-target all-linear --context 27 --out run")
    assert len(weights("run")) == 2 * 7 * config_of("llama")["num_hidden_layers"]
    assert "--context 27 comes from run" in scull(f"train --init run {REST} --out next").stderr


# ---- In and out ----


def test_init_follows_an_adapter(scull):
    name = str(Path("base").resolve())
    write_adapter("peft", config_of("llama"), ["q_proj"], base_model_name_or_path=name)
    train = f"train --init peft {DATA} --lr 0 --steps 1 --out"
    for option in "--lora 2", "--lora-alpha 4", "--lora-target v_proj":
        scull.refuses(f"{train} run {option}", option.split()[0], "leave", status=2)
    scull(f"{train} run --lora 4")
    scull("export run --adapter again")
    given, found = (load_safetensors(f"{f}/adapter_model.safetensors") for f in ("peft", "again"))
    assert given.keys() == found.keys()
    assert all(np.array_equal(x, found[key]) for key, x in given.items())
    config = read_json("again/adapter_config.json")
    assert (config["r"], config["lora_alpha"], config["base_model_name_or_path"]) == (4, 6, name)

    write_adapter("peft", config_of("llama"), ["q_proj"], base_model_name_or_path="gpt2")
    scull.refuses(f"{train} next", "gpt2", "give --model", status=2)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_merged_model_scores_as_the_run(scull, family):
    write_model("base", family, "BF16")
    scull(f"{TRAIN} --out run")
    scull("export run --hf tuned")
    wanted = pytest.approx(loss(scull, "run"), rel=1e-4)
    assert loss(scull, "base") != wanted
    assert loss(scull, "tuned") == wanted
    assert files_in("tuned").keys() == files_in("base").keys()
    for name in "tokenizer_config.json", "generation_config.json":
        assert files_in("tuned")[name] == files_in("base")[name]
    scull("export run --out tuned.onnx")
    assert loss(scull, "tuned.onnx --tokenizer base/tokenizer.json") == wanted


def test_the_merged_model_has_the_runs_tokenizer_and_template(scull):
    Path("own").mkdir()
    write_tokenizer("own", ["<|other|>", *SPECIALS[1:]])
    Path("own/tokenizer_config.json").write_text('{"eos_token": "<|other|>", "chat_template": "x"}')
    template = "--template Q:{prompt}A:{completion} --end-token !"
    scull(f"{TRAIN} --tokenizer own/tokenizer.json {template} --out run")
    scull("export run --hf tuned")
    assert files_in("tuned")["tokenizer.json"] == files_in("own")["tokenizer.json"]
    assert read_json("tuned/tokenizer_config.json") == {"eos_token": "<|other|>"}
    assert read_json("tuned/generation_config.json")["eos_token_id"] == [IM_END, END, ord("!")]


def test_the_merged_model_replaces_no_input(scull):
    scull(f"{TRAIN} --out run")
    before = files_in("base"), files_in("run")
    scull.refuses("export run --hf base", "--hf would replace", status=2)
    scull.refuses("export run --hf run", "a run's own", status=2)
    scull.refuses("export run --hf both --adapter both", "cannot share", status=2)
    assert before == (files_in("base"), files_in("run"))
    scull("train --model mlp --data data.npz --steps 1 --out plain")
    scull.refuses("export plain --hf tuned", "--hf applies only")
    assert not Path("tuned").exists()
    scull.refuses("export run", "--out", "--hf", "--adapter", status=2)


def test_an_export_replaces_only_its_own_runs(scull):
    scull(f"{TRAIN} --out run --stop-after 2")
    scull(f"{TRAIN} --seed 5 --out second")
    scull("export run --hf tuned --adapter ours")
    write_model("sharded", shards=2)
    write_adapter("theirs", config_of("llama"), ["q_proj"])
    folders = ["base", "sharded", "theirs", "tuned", "ours"]
    before = [files_in(folder) for folder in folders]
    for folder in folders:
        scull(f"export second --hf {folder} --adapter new", status=2)
        scull(f"export second --adapter {folder}", status=2)
    assert before == [files_in(folder) for folder in folders] and not Path("new").exists()

    scull("train --resume --out run --steps 5")
    scull("export run --hf tuned --adapter ours")
    assert loss(scull, "tuned") == pytest.approx(loss(scull, "run"), rel=1e-4)
    # As the first release wrote it, and with a file of the user's.
    path = "ours/adapter_model.safetensors"
    save_safetensors(path, load_safetensors(path))
    Path("ours/tokenizer.json").write_text("mine")
    assert "does not get the run's" in scull("export run --adapter ours").stderr
    assert Path("ours/tokenizer.json").read_text() == "mine"


def fed(scull, words):
    return scull(f"preview {words} {DATA} --json").stdout


@pytest.mark.parametrize("template", ["", "--template none", "--template own.jinja"])
def test_exports_keep_the_template_and_the_system_message(scull, template):
    Path("own.jinja").write_text("\n  {% if 1 %}Own{% endif %}" + CHAT_TEMPLATE)
    own = [{"role": role, "content": "Hm"} for role in ("system", "user", "assistant")]
    with Path("chats.jsonl").open("a") as file:
        file.write(json.dumps({"messages": own}))
    scull(f"{TRAIN} {template} --out run --system", "It's {{ 1 }} %} \\n é\n")
    Path("own.jinja").unlink()
    scull("export run --hf tuned --adapter peft")
    scull(f"train --init peft {REST} --out next")
    scull(f"train --init peft --tokenizer base/tokenizer.json {REST} --out other")
    assert fed(scull, "base") != fed(scull, "run")
    assert len({fed(scull, name) for name in ("run", "tuned", "next", "other")}) == 1


@pytest.mark.parametrize("change", ["edited", "damaged", "gone"])
def test_the_merged_model_is_the_runs_whatever_the_base_is_now(scull, change):
    generation = {"eos_token_id": [IM_END, END], "max_new_tokens": 3}
    write_json("base", "generation_config.json", generation)
    scull(f"{TRAIN} --out run")
    edited = {"eos_token": "<|endoftext|>", "unk_token": "!", "chat_template": "x"}
    for name, keys in ("tokenizer_config.json", edited), ("generation_config.json", {"top_k": 1}):
        Path("base", name).write_text(json.dumps(keys) if change == "edited" else "{")
        if change == "gone":
            Path("base", name).unlink()
    Path("base/chat_template.jinja").write_text("y")
    scull("export run --hf tuned")
    assert read_json("tuned/generation_config.json") == generation
    scull(f"train --model tuned --lora 2 {REST} --out next")
    assert read_json("next/run.json")["schema"] == read_json("run/run.json")["schema"]


# ---- Published models as ONNX files ----


def write_onnx(path, lines, shapes, given):
    rng = np.random.default_rng(0)
    tensors = [tensor(name, rng.normal(size=shape).astype("f4")) for name, shape in shapes.items()]
    nodes = [node(line) if isinstance(line, str) else line for line in lines]
    Path(path).write_bytes(model(nodes, [given], tensors, opset=13))


def test_a_masked_encoder_is_no_causal_model(scull):
    lines = ["x = Gather table input_ids", node("m = ReduceMean x", axes=[1]), "h = Add x m"]
    shapes = {"table": (VOCABULARY, 8), "head": (8, VOCABULARY)}
    ids = value("input_ids", ["n", "length"], "int64")
    write_onnx("masked.onnx", [*lines, "y = MatMul h head"], shapes, ids)
    words = f"masked.onnx --tokenizer base/tokenizer.json {DATA}"
    for command in f"train --out run --model {words}", f"eval {words}":
        scull.refuses(command, "no causal language model", "later tokens")


def test_a_classifiers_head_is_trained_and_saved_with_its_adapters(scull):
    lines = ["f = Flatten x", "a = MatMul f encoder.dense.weight"]
    lines += [node("b = Gemm a pre_classifier.weight", transB=1)]
    lines += ["c = MatMul b classifier.weight", "y = Add c classifier.bias"]
    head = {"pre_classifier.weight": (5, 4), "classifier.weight": (5, 3), "classifier.bias": (3,)}
    shapes = {"encoder.dense.weight": (6, 4)} | head
    write_onnx("net.onnx", lines, shapes, value("x", ["n", 2, 3]))
    Path("config.json").write_text('{"_name_or_path": "org/encoder"}')
    scull("train --model net.onnx --data data.npz --lora 2 --steps 2 --out run")
    scull("export run --adapter peft")
    config, trained = read_json("peft/adapter_config.json"), weights("run")
    assert config["base_model_name_or_path"] == "org/encoder"
    assert config["target_modules"] == ["encoder.dense"]
    assert config["modules_to_save"] == ["pre_classifier", "classifier"]
    saved = load_safetensors("peft/adapter_model.safetensors")
    assert len(saved) == len(trained) == 2 + len(head)
    for name, x in trained.items():
        wanted = x.T if name == "classifier.weight" else x
        assert np.array_equal(saved[f"base_model.model.{name}"], wanted)
    words = "train --model net.onnx --data data.npz --steps 1"
    scull(f"{words} --lora 2 --new-head --out new")
    scull("export new --adapter new-peft")
    for run, adapter in ("run", "peft"), ("new", "new-peft"):
        scull(f"{words} --init {adapter} --lr 0 --seed 5 --out {run}-again")
        again = weights(f"{run}-again")
        assert again.keys() == weights(run).keys()
        assert all(np.array_equal(again[name], x) for name, x in weights(run).items())


# ---- The machine's memory ----


def within(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_RSS, (size, size))}


def test_a_step_is_fitted_to_the_machine(scull):
    plan = scull.json(f"inspect base --lora 2 {DATA} --batch 4")
    small = within(plan["tensor_bytes"] + plan["arena_bytes"] // 3)
    assert "taken as --memory" not in scull(f"{TRAIN} --out free").stderr
    assert "taken as --memory" in scull(f"{TRAIN} --out unbroken", **small).stderr
    assert read_json("unbroken/run.json")["items_at_a_time"] < 4
    for name, x in weights("free").items():
        np.testing.assert_allclose(weights("unbroken")[name], x, atol=1e-3)
    scull(f"{TRAIN} --out run --stop-after 2", **small)
    scull("train --resume --out run")
    assert contents("run") == contents("unbroken")
    scull.refuses(f"{TRAIN} --out no", "this process has", "needs", "--context", **within(10_000))


@pytest.mark.parametrize("published", ["BF16", "F16"])
def test_weights_in_16_bits_serve_any_precision(scull, published):
    write_model("base", dtype=published)
    wanted = loss(scull, "base")
    for precision, error in ("f64", 1e-6), ("f16", 1e-3), ("bf16", 1e-2):
        assert loss(scull, f"base --precision {precision}") == pytest.approx(wanted, rel=error)
