"""Published image models by folder and by name: tiny ones, with made-up weights.

tests/finetune/test_vision.py checks the stored outputs, and all else that needs the peers.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hub_server import REPO, Hub
from run_files import load_safetensors, metrics, model_bytes, read_csv, softmax, weights
from vision_files import CONFIGS, LABELS, weights_of, write_model, write_pictures

REFERENCES = json.loads((Path(__file__).parents[1] / "hf/vision_references.json").read_text())
SHADES = {"dark": (20, 20, 20), "pale": (230, 230, 210)}
TRAIN = "train --model base --batch 4 --steps 3"


@pytest.fixture(autouse=True)
def pictures(scull):
    write_pictures("colours")
    write_pictures("shades", 3, SHADES)


def predicted(scull, model, key="output"):
    scull(f"predict {model} --data colours --out p.npz")
    return np.load("p.npz")[key]


def config_in(folder):
    return json.loads(Path(folder, "config.json").read_text())


@pytest.mark.parametrize("variant", CONFIGS)
def test_a_model_gives_its_librarys_outputs(scull, variant):
    write_model("base", variant, "BF16" if "-" in variant else "F32")
    ours = predicted(scull, "base", "embedding" if "headless" in variant else "output")
    assert np.allclose(ours[::2, :3], REFERENCES[variant], rtol=0, atol=1e-4)
    assert np.load("p.npz")["file"][2] == "green/00.png"


def test_embeddings_in_a_csv_file(scull):
    write_model("base", "dinov2-headless")
    scull("predict base --data colours --out p.csv")
    rows = read_csv("p.csv")
    assert list(rows[0]) == ["file", *(f"embedding_{i}" for i in range(16))]
    numbers = np.float32([list(row.values())[1:] for row in rows])
    assert np.array_equal(numbers, predicted(scull, "base", "embedding"))
    scull.refuses("eval base --data colours", "has no head", status=2)


@pytest.mark.parametrize("variant", ["vit", "timm"])
def test_a_model_keeps_its_head_for_its_own_classes_in_its_own_order(scull, variant):
    write_model("base", variant)
    logits = predicted(scull, "base")
    expected = -np.log(softmax(logits)[range(6), [1, 1, 2, 2, 0, 0]]).mean()
    assert scull.json("eval base --data colours")["test_loss"] == pytest.approx(expected, abs=1e-5)
    done = scull(f"{TRAIN} --data colours --lora 2 --lr 0 --task image-classification --out run")
    assert "head     new" not in done.stderr
    assert np.allclose(predicted(scull, "run"), logits, rtol=0, atol=1e-5)
    assert list(np.load("p.npz")["classes"]) == LABELS
    scull.refuses("eval base --data shades", "'dark' is none of the model's classes")


def test_numbered_folders_are_outputs_in_eval_but_new_classes_in_training(scull):
    write_model("base")
    loss = scull.json("eval base --data colours")["test_loss"]
    for number, name in enumerate(LABELS):
        Path("colours", name).rename(f"colours/{number}")
    assert scull.json("eval base --data colours")["test_loss"] == pytest.approx(loss)
    assert "head     new" in scull(f"{TRAIN} --data colours --out run").stderr


@pytest.mark.parametrize("keys", [{"label_names": dict(enumerate(LABELS))}, {"labels": LABELS}])
def test_timms_other_ways_to_name_classes(scull, keys):
    write_model("base", "timm", **{"label_names": None} | keys)
    assert list(predicted(scull, "base", "classes")) == LABELS


def test_a_head_with_no_names_takes_as_many_folders(scull):
    write_model("base", "timm", label_names=None)
    assert "head     new" not in scull(f"{TRAIN} --data colours --out run").stderr
    scull("export run --hf tuned")
    assert config_in("tuned")["label_names"] == sorted(LABELS)
    scull.refuses("eval base --data shades", "2 classes, but", "has 3")


def test_a_head_for_several_labels_gives_each_its_own_probability(scull):
    write_model("base", problem_type="multi_label_classification")
    probabilities = predicted(scull, "base", "probabilities")
    assert np.allclose(probabilities, 1 / (1 + np.exp(-np.load("p.npz")["output"])), atol=1e-6)
    scull(f"{TRAIN} --data colours --out run")
    scull("export run --hf tuned")
    assert "problem_type" not in config_in("tuned")


@pytest.mark.parametrize(
    ("variant", "reason", "head", "adapted"),
    [
        ("vit", "those are not the model's 3", "classifier", "vit.layers.1.attention.q_proj"),
        ("dinov2-headless", "the model has none", "classifier", "dinov2.encoder.layer.0.mlp.fc1"),
        ("resnet", "those are not", "classifier.1", "resnet.embedder.embedder.convolution"),
        ("timm-d", "those are not", "fc", "layer2.0.downsample.1"),
    ],
)
def test_a_new_head_is_trained_and_exported_under_lora(scull, variant, reason, head, adapted):
    write_model("base", variant)
    done = scull(f"{TRAIN} --data shades --lora 2 --lr 0.02 --out run")
    assert f"head     new, for the data's 2 classes, since {reason}" in done.stderr
    ours = predicted(scull, "run")
    scull("export run --hf tuned --adapter adapter --out tuned.onnx")
    for export in "tuned", "tuned.onnx":
        assert np.allclose(predicted(scull, export), ours, rtol=0, atol=1e-4)
        assert list(np.load("p.npz")["classes"]) == list(SHADES)
    assert json.loads(Path("adapter/adapter_config.json").read_text())["modules_to_save"] == [head]
    saved = load_safetensors("adapter/adapter_model.safetensors")
    assert saved[f"base_model.model.{adapted}.lora_B.weight"].any()
    name = f"{head}.weight"
    assert np.array_equal(saved[f"base_model.model.{name}"], weights("run")[name])
    scull("train --init adapter --data shades --steps 1 --lr 0 --seed 5 --out again")
    assert np.array_equal(predicted(scull, "again"), ours)


@pytest.mark.parametrize("variant", ["dinov2", "timm"])
def test_it_learns_with_no_options_and_resumes_to_the_same_bits(scull, variant):
    write_model("base", variant)
    train = "train --model base --data shades --steps 12"
    scull(f"{train} --threads 1 --out whole")
    losses = [line["loss"] for line in metrics("whole")]
    assert losses[-1] < losses[0]
    scull(f"{train} --threads 3 --stop-after 5 --out parts")
    scull("train --resume --out parts")
    assert model_bytes("parts") == model_bytes("whole")


def test_a_resnets_learning_rate_follows_the_size_of_its_kernels(scull):
    for size, rate in (0.15, 0.003), (0.025, 0.0005):
        stored = weights_of(CONFIGS["timm"]).items()
        write_model(
            "base", "timm", weights={n: w * 0 + size if w.ndim == 4 else w for n, w in stored}
        )
        assert float(scull.json("inspect base --data shades")["settings"]["lr"]) == rate


def test_a_run_starts_from_another_with_its_head_or_a_new_one(scull):
    write_model("base", "resnet")
    scull(f"{TRAIN} --data shades --out first")
    scull("train --init first --data shades --steps 1 --lr 0 --train classifier.* --out same")
    assert np.array_equal(predicted(scull, "same"), predicted(scull, "first"))
    scull.refuses("train --init first --data colours --out other", "--new-head")
    scull("train --init first --data colours --steps 1 --new-head --out other")
    assert predicted(scull, "other").shape == (6, 3)


@pytest.mark.parametrize(
    ("variant", "changes"),
    [
        ("vit", {"hidden_dropout_prob": 0.3}),
        ("vit", {"attention_probs_dropout_prob": 0.3}),
        ("dinov2", {"drop_path_rate": 0.5}),
        ("timm", {"model_args": CONFIGS["timm"]["model_args"] | {"drop_rate": 0.3}}),
        ("timm", {"model_args": CONFIGS["timm"]["model_args"] | {"drop_path_rate": 0.5}}),
    ],
)
def test_dropout_comes_from_the_config_and_only_in_training(scull, variant, changes):
    write_model("plain", variant)
    write_model("base", variant, **changes)
    assert np.allclose(predicted(scull, "base")[::2], REFERENCES[variant], rtol=0, atol=1e-4)
    for model in "plain", "base":
        scull(f"train --model {model} --data colours --steps 1 --out {model}-run")
    assert abs(metrics("plain-run")[0]["loss"] - metrics("base-run")[0]["loss"]) > 1e-4


@pytest.mark.parametrize("variant", ["vit", "timm"])
def test_an_export_has_the_runs_size_and_levels(scull, variant):
    write_model("base", variant)
    scull(f"{TRAIN} --data shades --image-size 24 --mean 0.3 --out run")
    assert "warning" not in scull("export run --hf tuned").stderr
    assert np.allclose(predicted(scull, "tuned"), predicted(scull, "run"), rtol=0, atol=1e-5)
    assert variant == "timm" or config_in("tuned")["image_size"] == 24


def test_an_export_says_where_its_files_cannot_hold_the_rules(scull):
    write_model("base")
    scull(f"{TRAIN} --data shades --center-crop 0.8 --out run")
    assert "can only come close" in scull("export run --hf tuned").stderr
    Path("other").mkdir()
    Path("other/preprocessor_config.json").write_text("{}")
    scull.refuses("export run --hf other", "preprocessor_config.json that is not", status=2)


def test_a_model_by_name(scull, tmp_path):
    hub, folder = Hub(), write_model("base", "resnet")
    try:
        hub.publish({path.name: path.read_bytes() for path in folder.iterdir()})
        env = {k: str(v) for k, v in (os.environ | hub.variables(tmp_path / "home")).items() if v}
        scull(f"predict {REPO} --data colours --out p.npz", env=env)
    finally:
        hub.close()
    assert np.allclose(np.load("p.npz")["output"][::2], REFERENCES["resnet"], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("variant", "changes", "message"),
    [
        ("vit", {"hidden_act": "quick_gelu"}, "'hidden_act' is 'quick_gelu'"),
        ("vit", {"num_channels": 4}, "'num_channels' is 4"),
        ("vit", {"patch_size": 64}, "'patch_size' is larger"),
        ("vit", {"image_size": [32]}, "'image_size' must be a list of 2"),
        ("vit", {"architectures": ["ViTForMaskedImageModeling"]}, "'architectures' has ViTForM"),
        ("vit", {"id2label": ["a", "b"]}, "'id2label' must"),
        ("vit", {"id2label": {0: "a", 1: "b"}}, "'classifier.weight' is [3,16], but"),
        ("vit", {"num_hidden_layers": 3}, "lack 'vit.encoder.layer.2."),
        ("vit", {"num_hidden_layers": 1}, "have 'vit.encoder.layer.1."),
        ("dinov2", {"num_register_tokens": 4}, "does not follow 'num_register_tokens'"),
        ("dinov2", {"drop_path_rate": 2}, "'drop_path_rate' must be a number from 0 to 1"),
        ("resnet", {"depths": [2]}, "'depths' must have one value for each"),
        ("resnet", {"hidden_act": "silu"}, "'hidden_act' is 'silu'"),
        ("timm", {"architecture": "convnext_tiny"}, "'architecture' is 'convnext_tiny'"),
        ("timm", {"global_pool": "max"}, "'global_pool' is 'max'"),
        ("timm", {"model_args": {"output_stride": 8}}, "does not follow 'output_stride'"),
        ("timm", {"pretrained_cfg": {"crop_mode": "rrc"}}, "'crop_mode' cannot be followed"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(scull, variant, changes, message):
    write_model("base", variant, **changes)
    scull.refuses("predict base --data colours --out p.npz", message)


def test_other_refusals(scull):
    write_model("base")
    scull.refuses(f"{TRAIN} --data data.npz --out run", "data.npz: it holds no images")
    for options, message in {
        "--image-size 4": "smaller than the model's patches, 8x8",
        "--loss mse": "--loss is mse",
        "--quantize q8_0": "--quantize applies only",
        "--tokenizer base/config.json": "--tokenizer applies only",
        "--task causal-lm": "are for image-classification",
    }.items():
        scull.refuses(f"{TRAIN} --data shades {options} --out run", message, status=2)
    stored = weights_of(CONFIGS["vit"])
    del stored["classifier.bias"]
    write_model("base", weights=stored)
    scull.refuses(f"{TRAIN} --data shades --out run", "lack 'classifier.bias'")
