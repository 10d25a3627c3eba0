"""The jobs of compare_builds.py. Each writes its inputs, and returns its commands."""

import json
from functools import partial
from pathlib import Path

import numpy as np
from image_files import network, photos
from kinds_of_run import KINDS, write_net
from language_files import write_decoder, write_tokenizer
from onnx_files import model, node, tensor, value
from run_files import blobs, save_idx

JOBS = {}
MLP = "mlp:hidden=8"
GPT = "gpt-mini:layers=1,width=16,heads=2"
LM = "lm.onnx --tokenizer tokenizer.json"


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def write_onnx(path, nodes, inputs, **arrays):
    tensors = [tensor(name, x) for name, x in arrays.items()]
    Path(path).write_bytes(model(nodes, inputs, tensors))


def write_lines(path, records):
    Path(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def arrays():
    np.savez("data.npz", **blobs(40))
    np.savez("test.npz", **blobs(13, seed=1))
    x, labels = blobs(40).values()
    for name, target in {
        "real": normal(40) * 5 + 3,
        "reals": normal(40, 2),
        "binary": labels == 1,
        "tags": np.eye(3, dtype=int)[labels],
        "words": np.array(["red", "green", "blue"])[labels],
        "uneven": np.minimum(np.arange(40) % 7, 2) * 10,
        "several": np.stack([labels, np.where(labels, labels[::-1], -100)], 1),
    }.items():
        np.savez(f"{name}.npz", input=x, target=target)
    np.savez(
        "ids.npz", input=normal(40, 2), ids=np.stack([labels, labels + 3], 1), target=labels > 0
    )
    tokens = np.random.default_rng(0).integers(30, size=(12, 9))
    np.savez("tokens.npz", input=tokens[:, :-1], target=tokens[:, 1:])
    pixels = np.random.default_rng(0).integers(256, size=(20, 8, 8))
    save_idx("idx", "train", {"input": pixels[:14], "target": labels[:14]})
    save_idx("idx", "t10k", {"input": pixels[14:], "target": labels[14:20]})


def tables():
    rows = ["Id,day,size,shade,late,price,kind"]
    for i in range(40):
        size = "" if i == 7 else f"{i * 7 % 11}.5"
        shade, kind = ["red", "blue", "", f"rare{i}"][i % 4], "abc"[i * i % 5 % 3]
        rows.append(f"{i},2024-03-{i % 19 + 10},{size},{shade},{i % 3 == 0},{i * i % 37}.25,{kind}")
    Path("table.csv").write_text("\n".join(rows))
    rows = [f"{a:.3f},{b:.3f},{c:.3f},{'xyz'[i % 3]}" for i, (a, b, c) in enumerate(normal(20, 3))]
    Path("numbers.csv").write_text("\n".join(["c,a,b,label", *rows]))
    write_onnx("net.onnx", [node("y = MatMul x w")], [value("x", ["n", 3])], w=normal(3, 3))


def named_labels():
    tables()
    Path("config.json").write_text(json.dumps({"id2label": dict(enumerate("zxy"))}))
    np.savez("words.npz", x=normal(9, 3), target=[*"xyz"] * 3)


def images(head="Gemm", ending=None, config=None):
    photos("photos", each=3)
    photos("held", each=1, seed=1)
    Path("net.onnx").write_bytes(network(head, ending))
    if config:
        Path("config.json").write_text(json.dumps({"id2label": dict(enumerate(config))}))
        rules = {"size": {"shortest_edge": 10}, "crop_size": 8, "do_center_crop": True}
        rules |= {"image_processor_type": "CLIPImageProcessor", "resample": 3}
        rules |= {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}
        Path("preprocessor_config.json").write_text(json.dumps(rules))


def language(form="cached", config=None):
    write_decoder(form=form)
    write_tokenizer()
    Path("book.txt").write_text("It is a tale, told by an idiot. Say yes. " * 8)
    pairs = [("Is it? " * (i * i % 3), "yes" if i % 2 else "né") for i in range(10)]
    write_lines("chats.jsonl", [{"prompt": p, "completion": c} for p, c in pairs])
    write_lines("texts.jsonl", [{"text": p + c} for p, c in pairs])
    turns = [
        [{"role": "user", "content": p}, {"role": "assistant", "content": c}] for p, c in pairs
    ]
    write_lines(
        "turns.jsonl", [{"messages": a + b} for a, b in zip(turns, turns[::-1], strict=True)]
    )
    if config:
        Path("tokenizer_config.json").write_text(json.dumps(config))


def imported():
    arrays()
    write_net()
    np.savez("x.npz", x=normal(5, 2, 3))
    flat, x = node("f = Flatten x"), [value("x", ["n", 2, 3])]
    product = [flat, node("h = MatMul f w")]
    write_onnx("softmax.onnx", [*product, node("y = Softmax h")], x, w=normal(6, 3))
    write_onnx("sigmoid.onnx", [*product, node("y = Sigmoid h")], x, w=normal(6, 1))
    write_onnx("linear.onnx", [flat, node("y = MatMul f w")], x, w=normal(6, 2))
    own_loss = [*product, node("s = Mul h h"), node("y = ReduceMean s", axes=[1])]
    write_onnx("loss.onnx", own_loss, x, w=normal(6, 2))
    write_onnx(
        "axis.onnx",
        [node("t = MatMul x w"), node("y = Transpose t", perm=[0, 2, 1])],
        x,
        w=normal(3, 3),
    )
    pair = [value("x", [2, 2, 3])]
    write_onnx("freed.onnx", [flat, node("y = MatMul f w")], pair, w=normal(6, 3))
    mixing = [*product, node("m = ReduceMean h", axes=[0]), node("y = Sub h m")]
    write_onnx("fixed.onnx", mixing, pair, w=normal(6, 3))
    nodes = [node("e = Gather table ids"), node("f = Flatten e"), node("y = Gemm f w input")]
    inputs = [value("input", ["n", 2]), value("ids", ["n", 2], "int64")]
    write_onnx("two.onnx", nodes, inputs, table=normal(6, 4), w=normal(8, 2))


def uses(data, source="run", table=True):
    commands = [f"eval {source} --data {data}", f"predict {source} --data {data} --out y.npz"]
    return commands + [f"predict {source} --data {data} --out y.csv"] * table


def generation(source="run"):
    start = f"generate {source} --tokens 6 --prompt"
    return [f"{start} 'Is it' --temperature 0", f"{start} It --temperature 0.8 --top-k 20 --seed 3"]


def job(name, write, model, data, options="", then=None, resumes=True):
    """Trains six steps with a stop after two; then inspects, exports and uses the run."""
    if "--steps" not in options and "--epochs" not in options:
        options += " --steps 6"
    if "--batch" not in options:
        options += " --batch 4"
    train = f"train --model {model} --data {data} {options.strip()} --out run"
    commands = [f"{train} --stop-after 2", "train --out run --resume"] if resumes else [train]
    commands += ["inspect run" + f" --data {data}" * ("balanced" in options)]
    commands += ["export run --out run.onnx"]
    commands += uses(data.split()[0]) if then is None else then

    def start():
        write()
        return commands

    JOBS[name] = start


def kind_of_run(make):
    arrays()
    kind = make()
    return [f"{kind.train} --steps 5 --save-every 2 --out run", *kind.uses]


JOBS |= {f"kind-{name}": partial(kind_of_run, make) for name, make in KINDS.items()}

# Losses and targets.
for name in "data", "real", "reals", "binary", "tags", "words":
    job(f"target-{name}", arrays, MLP, f"{name}.npz", "--holdout 0.2")
job("target-several", arrays, MLP, "several.npz", then=uses("several.npz", table=False))
job("loss-mse", arrays, MLP, "data.npz", "--loss mse")
job("loss-cross-entropy", arrays, MLP, "binary.npz", "--loss cross-entropy")
job("weights-balanced", arrays, MLP, "uneven.npz", "--class-weights balanced --holdout 0.3")
job("weights-named", arrays, MLP, "words.npz", "--class-weights red=2,blue=0.5 --micro-batch 3")
job("weights-bce", arrays, MLP, "binary.npz", "--class-weights 1,3 --label-smoothing 0.2")
job("smoothing", arrays, f"{MLP},classes=5", "data.npz", "--label-smoothing 0.1 --test test.npz")

# The training loop.
for name, options in {
    "epochs": "--epochs 2 --batch 16 --test test.npz --no-shuffle --seed 5",
    "keep-best": "--test test.npz --eval-every 1 --keep-best --best-by accuracy --lr 0.5",
    "patience": "--holdout 0.2 --eval-every 2 --patience 2 --steps 60 --lr 3",
    "micro-batch": "--batch 16 --micro-batch 5",
    "bf16": "--precision bf16",
    "f16": "--precision f16 --loss-scale 1e9 --loss-scale-every 2 --steps 24",
    "f64": "--precision f64",
    "sgd": "--optimizer sgd --momentum 0.8 --nesterov --weight-decay 0.1 --no-decay *.bias",
    "adamw": "--optimizer adamw --betas 0.8,0.9 --clip 0.1 --schedule linear --warmup 2",
    "adagrad": "--optimizer adagrad --schedule constant",
    "frozen": "--freeze fc1.* --save-every 1",
    "lora": "--lora 2 --lora-alpha 4 --train fc2.bias",
    "replicas": "--device cpu,cpu --batch 7 --test test.npz --keep-best",
    "replicas-sum": "--device cpu,cpu --reduce sum --micro-batch 1",
}.items():
    job(f"loop-{name}", arrays, MLP, "data.npz", options)
job("loop-auc", arrays, MLP, "binary.npz", "--holdout 0.3 --eval-every 2 --keep-best --best-by auc")
job("memory-recomputed", arrays, "resnet8", "idx", "--batch 14 --memory 1300K --steps 3")
job("memory-micro-batch", arrays, GPT, "tokens.npz", "--batch 12 --memory 120K", [])
job(
    "init",
    arrays,
    MLP,
    "data.npz",
    then=[
        "train --init run --data test.npz --steps 3 --out next",
        "train --init run --data binary.npz --new-head --steps 3 --out head",
        f"train --model {MLP} --init run/model.safetensors --data data.npz --train fc2.* --out b",
        "eval run --data test.npz --batch 5 --precision bf16 --device cpu,cpu",
        "predict run --data test.npz --out y.npz --device cpu,cpu",
        "train --out run --resume",
        f"train --model {MLP} --data data.npz --out defaults",
        f"train --model {MLP} --data real.npz --out mse-defaults",
        *[f"inspect {name}" for name in ("mlp", "resnet8", "ctr", "gpt-mini")],
    ],
)

# Built-in models on each kind of data.
job("mlp-idx", arrays, MLP, "idx", then=[*uses("idx"), "eval run.onnx --data idx"])
job("mlp-images", images, MLP, "photos", "--image-size 6x5 --interpolation box --test held")
job("resnet8-idx", arrays, "resnet8", "idx")
job(
    "resnet8-images",
    images,
    "resnet8",
    "photos",
    "--image-size 8 --augment crop,flip --center-crop 0.9 --mean 0.5,0.4,0.3 --std 0.2,0.3,0.4",
    then=[*uses("held"), "eval run.onnx --data held"],
)
job("ctr-arrays", arrays, "ctr:hidden=4,width=2", "ids.npz")
for name, model_name, options in [
    ("ctr-binary", "ctr:hidden=4,width=2", "--target late --holdout 0.2"),
    ("ctr-real", "ctr:hidden=4,width=2", "--target price --test table.csv --drop day"),
    ("ctr-classes", "ctr:hidden=4", "--target kind --categorical size --class-weights balanced"),
    ("mlp-table", MLP, "--target late --drop day,shade,kind --numeric Id"),
]:
    job(name, tables, model_name, "table.csv", options)
job("gpt-arrays", arrays, GPT, "tokens.npz", then=uses("tokens.npz", table=False))
job(
    "gpt-bytes",
    language,
    GPT,
    "book.txt",
    "--context 8 --holdout 0.2",
    ["eval run --data book.txt", *generation()],
)
job(
    "gpt2-bytes",
    language,
    "gpt2:layers=1,width=16,heads=2,context=12,vocab=300",
    "book.txt",
    "--context 8 --lora 2 --train tok.weight",
    generation(),
)

# ONNX models.
job(
    "onnx-plain",
    imported,
    "net.onnx",
    "data.npz",
    "--test test.npz --keep-best",
    [
        *uses("test.npz"),
        "eval net.onnx --data test.npz",
        "predict net.onnx --data x.npz --out y.csv",
        "inspect net.onnx",
        "train --model net.onnx --data data.npz --out defaults",
        "train --init run --data test.npz --steps 2 --out next",
    ],
)
job("onnx-softmax", imported, "softmax.onnx", "words.npz", "--precision bf16")
job("onnx-sigmoid", imported, "sigmoid.onnx", "binary.npz", "--holdout 0.3")
job("onnx-mse", imported, "linear.onnx", "reals.npz", "--device cpu,cpu")
job(
    "onnx-own-loss",
    imported,
    "loss.onnx",
    "data.npz",
    "--loss output",
    ["eval run --data test.npz"],
)
job(
    "onnx-class-axis",
    imported,
    "axis.onnx",
    "several.npz",
    "--class-axis 1",
    uses("several.npz", table=False),
)
job("onnx-two-inputs", imported, "two.onnx", "ids.npz", "--lazy table")
job("onnx-freed-batch", imported, "freed.onnx", "data.npz", "--batch 5")
job("onnx-fixed-batch", imported, "fixed.onnx", "data.npz", resumes=False)
job("onnx-kept-batch", imported, "freed.onnx", "data.npz", "--keep batch", resumes=False)
job(
    "onnx-lora",
    imported,
    "net.onnx",
    "data.npz",
    "--lora 2",
    [*uses("test.npz"), "export run --adapter peft"],
)
job("onnx-new-head", imported, "net.onnx", "binary.npz", "--new-head")
for name, write in ("table", tables), ("label-names", named_labels):
    job(
        f"onnx-{name}",
        write,
        "net.onnx",
        "numbers.csv --target label",
        then=[*uses("numbers.csv"), "eval net.onnx --data numbers.csv --target label"],
    )
job("onnx-named-words", named_labels, "net.onnx", "words.npz")
for head, ending in ("Gemm", None), ("MatMul", "Softmax"), ("Conv", None):
    job(
        f"onnx-images-{head}",
        partial(images, head, ending),
        "net.onnx",
        "photos",
        "--new-head --test held",
        [*uses("held"), *uses("held", "run.onnx")],
    )
job(
    "onnx-images-named",
    partial(images, config=["red", "cat", "blue", "dog", "green"]),
    "net.onnx",
    "photos",
    "--augment flip",
    [*uses("held"), *uses("held", "net.onnx")],
)

# Language models with a tokenizer. The forms "plain" and "fixed" have no KV cache.
for form in "cached", "branched", "grouped", "plain", "fixed":
    job(
        f"lm-{form}",
        partial(language, form),
        LM,
        "chats.jsonl",
        "--lora 2 --lr 0.03 --holdout 0.2",
        [
            "eval run --data chats.jsonl",
            f"eval {LM} --data chats.jsonl",
            *generation(),
            *generation(LM),
            "export run --adapter peft",
        ],
        resumes=form != "fixed",
    )
for name, data, options in [
    ("text", "book.txt", "--context 12 --holdout 0.2"),
    ("texts", "texts.jsonl", "--context 6 --end-token <|endoftext|>"),
    ("turns", "turns.jsonl", "--system Hi --label-smoothing 0.1 --micro-batch 3"),
    ("format", "turns.jsonl", r"--template 'Q: {prompt}\nA: {completion}' --end-token !"),
    ("truncated", "chats.jsonl", "--template none --context 9 --precision bf16 --lora 2"),
    ("replicas", "chats.jsonl", "--device cpu,cpu --test turns.jsonl --keep-best --epochs 2"),
]:
    job(
        f"lm-{name}",
        language,
        LM,
        data,
        options,
        [
            f"eval run --data {data}",
            *generation(),
            *generation("run.onnx --tokenizer tokenizer.json"),
        ],
    )
job(
    "lm-config",
    partial(
        language,
        config={
            "chat_template": "{{'<|im_start|>system\nKind<|im_end|>'}}{% for m in messages %}"
            "<|im_start|>{{m.role}} {{m.content}}<|im_end|>{% endfor %}"
            "{% if add_generation_prompt %}<|im_start|>assistant {% endif %}",
            "eos_token": "<|im_end|>",
        },
    ),
    LM,
    "chats.jsonl",
    "--lora 2",
    [
        *generation(),
        "train --init run --data turns.jsonl --steps 2 --out next",
        f"train --model {LM} --data chats.jsonl --lora 2 --out defaults",
        f"inspect {LM} --data chats.jsonl --lora 2",
    ],
)
