"""An ONNX language model with a tokenizer: its data, its adapters, generation and export."""

import gzip
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from hf_files import write_model
from language_files import (
    CHAT_TEMPLATE,
    END,
    IM_END,
    LINEAR,
    POSITIONS,
    VOCABULARY,
    encode,
    first_weights,
    greedy,
    logits_of,
    merged,
    scores_of,
    write_decoder,
    write_tokenizer,
)
from onnx_files import model, node, tensor, value
from run_files import TINY, contents, load_safetensors, metrics, weights

FILE = "lm.onnx --tokenizer tokenizer.json"
TRAIN = f"train --model {FILE} --data chats.jsonl --lora 2 --lr 0.03"
PAIRS = [("Is it? " * (1 + i * i % 7), "yes" if i % 2 else "né") for i in range(14)]
BASE = merged(first_weights())
EOT = "<|endoftext|>"


def turn(role, content):
    return f"<|im_start|>{role}\n{content}<|im_end|>\n"


def asked(prompt):
    return turn("user", prompt) + "<|im_start|>assistant\n"


CHATML = [(asked(prompt), f"{completion}<|im_end|>") for prompt, completion in PAIRS]


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def message(role, content):
    return {"role": role, "content": content}


RECORDS = [{"prompt": prompt, "completion": completion} for prompt, completion in PAIRS]


@pytest.fixture(autouse=True)
def files(scull):
    write_decoder()
    write_tokenizer()
    Path("chats.jsonl").write_text(lines(RECORDS))


def assert_scores(results, w, items):
    found = results["test_loss"], results["test_accuracy"]
    assert found == pytest.approx(scores_of(w, items), rel=1e-5)


DIALOGUE = [message("user", "Hi"), message("assistant", "yo"), message("user", "So?")]
DIALOGUE += [message("assistant", "No"), message("user", "unanswered")]
LAYOUTS = {
    "chatml": (RECORDS, [], CHATML),
    "none": (
        [{"prompt": "Say", "completion": " yes"}, {"prompt": "", "completion": 42}],
        ["--template", "none"],
        [("Say", f" yes{EOT}"), (EOT, f"42{EOT}")],
    ),
    "format": (
        [{"messages": [message("system", "Be brief"), *DIALOGUE]}],
        ["--template", r"Q: {prompt}\nA: {completion}", "--end-token", "!"],
        [("Be brief\n\nQ: Hi\nA:", " yo!", "Q: So?\nA:", " No!")],
    ),
    "system": (
        [
            {"messages": DIALOGUE},
            {"prompt": [message("System", "Own"), DIALOGUE[0]], "completion": [DIALOGUE[1]]},
        ],
        ["--system", "Usual"],
        [
            (
                turn("system", "Usual") + asked("Hi"),
                "yo<|im_end|>",
                "\n" + asked("So?"),
                "No<|im_end|>",
            ),
            (turn("system", "Own") + asked("Hi"), "yo<|im_end|>"),
        ],
    ),
    "texts": (
        [{"text": "abcdefg"}, {"text": "hi"}],
        ["--context", "4", "--end-token", EOT],
        [("a", "bcde"), ("e", f"fg{EOT}"), ("h", f"i{EOT}")],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_loss_is_on_the_completions(scull, layout):
    records, options, items = LAYOUTS[layout]
    Path("data").write_text(lines(records))
    assert_scores(scull.json(f"eval {FILE} --data data --batch 4", *options), BASE, items)


def test_plain_text_is_cut_into_windows(scull):
    Path("book.txt").write_bytes("\ufeff{one\r\ntwo".encode())
    done = scull(f"train --model {FILE} --data book.txt --context 5 --steps 1 --out run")
    assert "plain text" in done.stderr
    wanted = scores_of(BASE, [("{", "one\nt"), ("t", f"wo{EOT}")])[0]
    assert metrics("run")[0]["loss"] == pytest.approx(wanted, rel=1e-5)
    found = scull.json("generate run --prompt one --tokens 7 --temperature 0")
    assert found["tokens"] == greedy(merged(weights("run")), "one", 7, END)
    assert found["text"].startswith("one")


def test_files_as_people_save_them(scull):
    text = lines(RECORDS)
    loud = text.replace('"prompt"', '"Prompt "').replace('"completion"', '"COMPLETION"')
    odd = {"a": [float("nan"), -float("inf")], 'NaN\\"': float("inf"), "id": -(2**70), "b": 0.1}
    parts = [
        {
            "messages": [
                {"role": role, "content": [{"type": "text", "text": record[key]}]}
                for role, key in (("user", "prompt"), ("assistant", "completion"))
            ]
        }
        for record in RECORDS
    ]
    forms = {
        "--data python": lines([odd | r | {"system": float("nan")} for r in RECORDS]).encode(),
        "--data joined": "".join("\ufeff" + lines([record]) for record in RECORDS).encode(),
        "--data parts": lines(parts).encode(),
        "--data bom": ("\ufeff\n" + loud.replace("\n", "\r\n \r\n").rstrip()).encode(),
        "--data mac": text.replace("\n", "\r").encode(),
        "--data list": json.dumps(RECORDS, indent=2).encode(),
        "--data zipped": gzip.compress(text.encode()),
        "--data wide --encoding utf-16": text.encode("utf-16"),
        "--data old --encoding windows-1252": text.encode("cp1252"),
    }
    for options, raw in forms.items():
        Path(options.split()[1]).write_bytes(raw)
        assert_scores(scull.json(f"eval {FILE} {options}"), BASE, CHATML)
    scull.refuses(f"eval {FILE} --data old", "line 1", "--encoding")
    Path("wide").write_bytes(text.encode("utf-16-le"))
    scull.refuses(f"eval {FILE} --data wide", "--encoding")


def test_a_bad_record_is_named(scull):
    for record, part in {
        '{"prompt": "a", "completion": "b"': "not JSON",
        '{"prompt": "a", "completion": NaN}': '"completion" is missing',
        '{"prompt": "a", "b": NaN, "completion": "c': "not JSON",
        '{"prompt": "a"}': '"completion" is missing',
        '{"prompt": {}, "completion": "b"}': '"prompt" is of another kind',
        '{"question": "a"}': "'question'",
        '{"messages": [{"role": "bard", "content": "a"}]}': "'bard'",
        '{"messages": [{"role": "user", "content": "a"}]}': "no message of the assistant's",
    }.items():
        Path("bad").write_text(f"{lines(RECORDS[:1])}\n{record}\n")
        scull.refuses(f"eval {FILE} --data bad", "bad: line 3", part)
    Path("bad").write_text("")
    scull.refuses(f"eval {FILE} --data bad", "no text")


def test_long_items_are_cut_and_counted(scull):
    options = f"eval {FILE} --data chats.jsonl --template none --context"
    found = scull.json(options, 14)
    whole = [(p[:-1], f" {c}{EOT}") for p, c in PAIRS if len(p) == 7]
    cut = [(p[:-1], " ye" if c == "yes" else " n") for p, c in PAIRS if len(p) == 14]
    assert (found["items"], found["truncated"], found["dropped"]) == (6, 4, 8)
    assert_scores(found, BASE, whole + cut)
    scull.refuses(f"{options} 3", "every prompt is longer", "--context")


def test_published_files_give_the_system_message_and_the_end(scull):
    jinja = "{% if messages[0].role != 'system' %}" + turn("system", "Kind") + "{% endif %}"
    jinja += CHAT_TEMPLATE
    config = {"chat_template": jinja, "eos_token": {"content": "<|im_start|>"}}
    Path("tokenizer_config.json").write_text(json.dumps(config))
    done = scull(f"{TRAIN} --steps 1 --out run")
    shown = turn("system", "Kind") + asked("{prompt}") + "{completion}<|im_end|>"
    assert "template " + shown.replace("\n", r"\n") in done.stderr.splitlines()
    found = scull.json(f"eval {FILE} --data chats.jsonl --template none")
    assert_scores(found, BASE, [(p[:-1], f" {c}<|im_start|>") for p, c in PAIRS])
    Path("tokenizer_config.json").unlink()
    items = [(turn("system", "Kind") + prompt, answer) for prompt, answer in CHATML]
    assert_scores(scull.json("eval run --data chats.jsonl"), merged(weights("run")), items)


def test_an_epoch_takes_each_item_once_in_buckets(scull):
    done = scull(f"{TRAIN} --lr 0 --batch 1 --epochs 2 --out run")
    assert re.search(r"padded to \d+, \d+, \d+ tokens", done.stderr)
    losses = [line["loss"] for line in metrics("run")]
    wanted = sorted(scores_of(BASE, [item])[0] for item in CHATML)
    assert sorted(losses[:14]) == pytest.approx(wanted, rel=1e-5) == sorted(losses[14:])
    assert losses[:14] != losses[14:]


def test_a_batch_takes_items_of_like_length(scull):
    prompts = ["Is it? " * (1 + i % 2 * 9) + str(i) for i in range(8)]
    Path("chats.jsonl").write_text(lines({"prompt": p, "completion": p[-1]} for p in prompts))
    items = [(asked(p), f"{p[-1]}<|im_end|>") for p in prompts]
    for run, batches in {"a": (items[::2], items[1::2]), "b": (items[:4], items[4:])}.items():
        scull(f"{TRAIN} --lr 0 --batch 4 --epochs 1 --out {run}", *["--no-shuffle"] * (run == "b"))
        wanted = sorted(scores_of(BASE, batch)[0] for batch in batches)
        assert sorted(line["loss"] for line in metrics(run)) == pytest.approx(wanted, rel=1e-5)


def test_a_resume_has_the_same_bits(scull):
    train = f"{TRAIN} --batch 3 --steps 12 --holdout 0.2"
    scull(f"{train} --out unbroken")
    scull(f"{train} --out run --stop-after 5 --threads 3")
    scull(f"{train} --out shared --device cpu,cpu")
    Path("lm.onnx").unlink()
    Path("tokenizer.json").unlink()
    scull("train --resume --out run")
    assert contents("run") == contents("unbroken")
    saved = load_safetensors("run/checkpoint.safetensors")
    assert all("lora" in name for name in saved if name.endswith("weight"))
    for name, x in weights("shared").items():
        np.testing.assert_allclose(x, weights("run")[name], atol=1e-4)


def test_adapters_learn_and_leave_the_weights(scull):
    done = scull.json(f"{TRAIN} --lora-alpha 6 --steps 30 --batch 14 --test chats.jsonl --out run")
    tuned = weights("run")
    assert len(tuned) == 2 * len(LINEAR) and all("lora" in name for name in tuned)
    assert_scores(done, merged(tuned, 3), CHATML)
    assert done["test_loss"] < scores_of(BASE, CHATML)[0] / 2

    scull("train --init run --data chats.jsonl --steps 1 --batch 14 --out next")
    assert metrics("next")[0]["loss"] == pytest.approx(done["test_loss"], rel=1e-5)
    scull.refuses("train --init run --data chats.jsonl --lora 3 --out other", "--lora", status=2)

    found = scull.json("generate run --temperature 0 --tokens 6 --prompt", PAIRS[1][0])
    assert found["tokens"] == greedy(merged(tuned, 3), CHATML[1][0], 6, IM_END)

    found = scull.json("generate run --temperature 0 --tokens 6")
    assert found["tokens"] == greedy(merged(tuned, 3), asked(""), 6, IM_END)

    scull("export run --out tuned.onnx --adapter peft")
    options = "--tokenizer tokenizer.json --data chats.jsonl"
    assert_scores(scull.json(f"eval tuned.onnx {options}"), merged(tuned, 3), CHATML)
    assert b"scull.chat" in Path("tuned.onnx").read_bytes()
    config = json.loads(Path("peft/adapter_config.json").read_text())
    assert config["target_modules"] == [f"layer.{name}" for name in LINEAR]
    assert (config["r"], config["lora_alpha"], config["task_type"]) == (2, 6, "CAUSAL_LM")
    adapter = load_safetensors("peft/adapter_model.safetensors")
    assert len(adapter) == 2 * len(LINEAR)
    for name, x in adapter.items():
        assert np.array_equal(x, tuned[name.removeprefix("base_model.model.")])


def test_an_exported_file_is_asked_as_it_was_taught(scull):
    def loss(words):
        return scull.json(f"eval {words} --data chats.jsonl")["test_loss"]

    exported = "tuned.onnx --tokenizer tokenizer.json"
    scull(f"{TRAIN} --template Q:{{prompt}}A:{{completion}} --system Hi --end-token ! --out run")
    scull("export run --out tuned.onnx")
    assert loss(exported) == pytest.approx(loss("run"), rel=1e-4)
    assert loss("run --template Q:{prompt}A:{completion}") == loss("run")

    wanted = pytest.approx(scores_of(merged(weights("run")), CHATML)[0], rel=1e-4)
    assert loss(f"{exported} --template chatml") == wanted == loss("run --template chatml")
    scull(f"train --model {exported} --data chats.jsonl --template chatml --lr 0 --steps 1 --out b")
    scull("export b --out again.onnx")
    assert loss("again.onnx --tokenizer tokenizer.json") == wanted


def test_a_file_of_weights_does_not_lose_its_adapters(scull):
    done = scull.json(f"{TRAIN} --steps 2 --test chats.jsonl --out run")
    train = f"train --model {FILE} --data chats.jsonl --steps 1 --batch 14 --out next --init"
    for words in (
        "run/model.safetensors",
        "run/checkpoint.safetensors --lora 2 --lora-target q_proj",
    ):
        scull.refuses(f"{train} {words}", "_proj.lora_A.weight", "would be lost")
    scull(f"{train} run/model.safetensors --lora 2")
    assert metrics("next")[0]["loss"] == pytest.approx(done["test_loss"], rel=1e-5)


@pytest.mark.parametrize("key", ["n_positions", "max_position_embeddings"])
def test_the_context_fits_the_models_positions(scull, key):
    Path("book.txt").write_text("word " * 120)
    Path("config.json").write_text(json.dumps({key: POSITIONS}))
    assert scull.json(f"eval {FILE} --data book.txt")["items"] == 600 / POSITIONS
    failed = scull(f"eval {FILE} --data book.txt --context 400", status=1)
    assert f"give --context {POSITIONS}" in failed.stderr


def test_label_smoothing_leaves_the_test_loss_plain(scull):
    train = f"{TRAIN} --lr 0 --batch 14 --steps 1 --test chats.jsonl --out run"
    assert_scores(scull.json(f"{train} --label-smoothing 0.5"), BASE, CHATML)
    rows = [logits_of(BASE, encode(p + c)[:-1])[len(encode(p)) - 1 :] for p, c in CHATML]
    even = np.mean([np.log(np.exp(row).sum()) - row.mean() for row in np.concatenate(rows)])
    wanted = (scores_of(BASE, CHATML)[0] + even) / 2
    assert metrics("run")[0]["loss"] == pytest.approx(wanted, rel=1e-5)


def test_targets_are_chosen_by_name(scull):
    found = scull.json(f"inspect {FILE} --data chats.jsonl --lora 2 --lora-target q_proj,*.o_*")
    trained = [weight["name"] for weight in found["weights"] if weight["trained"]]
    assert trained == [f"layer.{n}_proj.lora_{side}.weight" for n in "qo" for side in "AB"]
    scull.refuses(f"{TRAIN} --lora-target embed --out run", "'embed'", "layer.q_proj", status=2)
    scull(f"{TRAIN} --train positions.* --steps 1 --out run")
    scull.refuses("export run --adapter peft", "positions.weight", "--out")
    assert not Path("peft").exists()


def test_adapters_of_a_built_export_have_the_first_names(scull):
    names = ["layers.0.attn.q_proj.MatMul.weight", "layers.0.mlp.up_proj.MatMul.weight"]
    nodes = [node(f"h = MatMul x {names[0]}"), node(f"y = MatMul h {names[1]}")]
    tensors = [tensor(name, np.eye(4, dtype="f4")) for name in names]
    Path("built.onnx").write_bytes(model(nodes, tensors=tensors))
    found = [weight["name"] for weight in scull.json("inspect built.onnx --lora 1")["weights"]]
    assert found[2::2] == [
        f"layers.0.{m}.lora_A.weight" for m in ("self_attn.q_proj", "mlp.up_proj")
    ]


def test_adapters_of_a_merged_export_have_the_first_names(scull):
    name = "h.0.c_fc.weight_merged_0"
    tensors = [tensor(name, np.ones((6, 3), "f4"))]
    nodes = [node("f = Flatten x"), node(f"y = MatMul f {name}")]
    Path("m.onnx").write_bytes(model(nodes, [value("x", ["n", 2, 3])], tensors))
    scull("train --model m.onnx --data data.npz --lora 1 --lora-target c_fc --steps 1 --out run")
    scull("export run --adapter peft")
    config = json.loads(Path("peft/adapter_config.json").read_text())
    assert config["target_modules"] == ["h.0.c_fc"] and config["fan_in_fan_out"]


@pytest.mark.parametrize("form", ["cached", "grouped", "branched", "plain", "fixed"])
def test_each_form_of_export_trains_and_generates(scull, form):
    write_decoder(form=form)
    has_cache = form not in ("plain", "fixed")
    scull(f"{TRAIN} --template none --batch 14 --steps 2 --out run")
    wanted = scores_of(BASE, [(p[:-1], f" {c}{EOT}") for p, c in PAIRS])[0]
    assert metrics("run")[0]["loss"] == pytest.approx(wanted, rel=1e-5)
    found = scull.json("generate run --prompt Hello --tokens 60 --temperature 0")
    sight = 48 if form == "fixed" else POSITIONS
    assert found["tokens"] == greedy(merged(weights("run")), "Hello", 60, END, sight)
    assert found["cache"] == has_cache and len(set(found["tokens"])) > 3


def test_generation_outgrows_its_cache_and_stops_at_the_last_position(scull):
    options = f"generate {FILE} --template none --end-token <|im_start|> --temperature 0 --json"
    done = scull(options, "--prompt", "Hello", "--tokens", 1000)
    ids = [*b"Hello", *json.loads(done.stdout)["tokens"]]
    assert len(ids) == POSITIONS + 1 and list(logits_of(BASE, ids[:-1]).argmax(1)[4:]) == ids[5:]
    assert f"cannot take {POSITIONS + 1} tokens" in done.stderr


def test_other_precisions_and_a_memory_limit(scull):
    wanted = scores_of(BASE, CHATML)[0]
    for options, error in {"--precision f64": 1e-12, "--precision bf16": 0.02}.items():
        run = options.split()[1]
        scull(f"{TRAIN} {options} --batch 14 --steps 1 --out {run}")
        assert metrics(run)[0]["loss"] == pytest.approx(wanted, rel=error)
        assert scull.json(f"generate {run} --prompt Hi --tokens 3")["cache"]
    assert scull.json(f"{TRAIN} --batch 14 --steps 1 --memory 600K --out run")["micro_batch"] < 14
    assert metrics("run")[0]["loss"] == pytest.approx(wanted, rel=1e-5)


def test_a_built_in_model_takes_adapters_on_a_run(scull):
    first = scull.json(f"{TINY} --data data.npz --test test.npz --steps 3 --out first")
    options = "--data data.npz --test test.npz --init first --lora 2 --lr 0.1 --steps 20"
    tuned = scull.json(f"train {options} --out run")
    assert all(np.array_equal(weights("run")[name], x) for name, x in weights("first").items())
    assert tuned["test_loss"] < first["test_loss"]
    scull("export run --out tuned.onnx")
    found = scull.json("eval tuned.onnx --data test.npz")
    assert found["test_loss"] == pytest.approx(tuned["test_loss"], rel=1e-4)


def test_a_built_in_model_takes_a_tokenizer(scull):
    small = "--model gpt-mini:layers=1,width=16,heads=2,dropout=0 --data chats.jsonl --context 56"
    assert "--tokenizer reads its records" in scull(f"train {small} --steps 1 --out bytes").stderr
    scull.refuses("eval bytes --data chats.jsonl --tokenizer tokenizer.json", "began", status=2)
    table = scull.json("inspect gpt-mini:layers=1 --tokenizer tokenizer.json")["weights"][0]
    assert table["shape"] == [VOCABULARY, 256]
    Path("chats.jsonl").write_text(lines({"prompt": c, "completion": c * 2} for c in "abc"))
    train = f"train {small} --tokenizer tokenizer.json --template none --test chats.jsonl"
    done = scull.json(f"{train} --lr 0.02 --steps 80 --out run")
    assert done["test_accuracy"] == 1 and len(weights("run")["tok.weight"]) == VOCABULARY
    scull("export run --out tuned.onnx")
    for name in "run", "tuned.onnx --tokenizer tokenizer.json":
        assert scull(f"generate {name} --prompt b --temperature 0").stdout == "bbb\n"
        found = scull.json(f"eval {name} --data chats.jsonl")
        assert found["test_loss"] == pytest.approx(done["test_loss"], rel=1e-3)
    shorter = scull.json("eval run --data chats.jsonl --context 8")
    assert shorter["test_loss"] == pytest.approx(done["test_loss"], rel=1e-3)
    assert scull("generate run --prompt b --temperature 0 --context 8").stdout == "bbb\n"
    scull.refuses("eval run --data chats.jsonl --context 57", "has 56 positions", status=2)
    for size, status, part in (100, 1, "leave vocab out"), (2000, 0, "may be another model's"):
        words = f"{train} --model gpt-mini:layers=1,width=4,vocab={size} --steps 1 --out {size}"
        assert part in scull(words, status=status).stderr


def test_wrong_usage(scull):
    for words, part in {
        f"{TRAIN} --template Q:{{prompt}}": "{completion}",
        f"{TRAIN} --end-token <eos>": "--end-token",
        f"{TRAIN} --loss mse": "--loss",
        f"{TRAIN} --class-weights balanced": "--class-weights",
        f"{TRAIN} --target x": "--target",
        f"{TRAIN} --model mlp": "--tokenizer",
        "train --model lm.onnx --data chats.jsonl --lora 2": "needs --tokenizer",
        "train --model mlp --data data.npz --system Hi": "--tokenizer",
        "train --model mlp --data data.npz --lora-alpha 2": "--lora",
    }.items():
        scull.refuses(f"{words} --out run", part, status=2)
    scull.refuses("generate lm.onnx --prompt Hi", "--tokenizer", status=2)
    scull.refuses(f"train --model {FILE} --data data.npz --out run", "no text file")
    write_tokenizer(specials=[EOT, "a1", "b2", "c3", "d4"])
    scull.refuses(f"{TRAIN} --out run", "logits", "its own tokenizer")


def test_the_guide(scull):
    """Its commands of Scull's, with tiny models in the place of the published ones."""
    guide = (Path(__file__).parents[2] / "docs/reference/language-models.md").read_text()
    write_model("HuggingFaceTB/SmolLM2-135M-Instruct")  # a folder wins over a name on the Hub
    Path("message").write_text("Hello\n")
    Path("prefs.jsonl").write_text(re.findall(r"```json\n(.*?)```", guide, re.DOTALL)[1] * 10)
    Path("smollm2").mkdir()
    shutil.move("lm.onnx", "smollm2/model.onnx")
    shutil.move("tokenizer.json", "smollm2")
    commands = re.findall(r"^scull (.*)", guide.replace("\\\n", ""), re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        words = shlex.split(command, comments=True)
        words += ["--steps", "2"] if words[0] == "train" else []
        with Path("message").open() as message:
            assert scull("", *words, stdin=message).stdout


def test_the_rate_is_constant_by_default_as_for_any_onnx_file(scull):
    scull(f"{TRAIN} --steps 3 --out run")
    assert [line["lr"] for line in metrics("run")] == [0.03] * 3
