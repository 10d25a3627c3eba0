"""Tiny image models with made-up weights, in the folders that Transformers and timm save."""

from pathlib import Path

import numpy as np
from hf_files import drawn, save_tensors, write_json
from image_files import COLOURS, save, scene
from PIL import Image

LABELS = ["red", "blue", "green"]  # not in the order of their folders
NAMED = {"id2label": dict(enumerate(LABELS)), "label2id": {n: i for i, n in enumerate(LABELS)}}
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
VIT = {"model_type": "vit", "image_size": 32, "patch_size": 8, "intermediate_size": 24}
VIT |= TRANSFORMER
DINO = {"model_type": "dinov2", "image_size": 42, "patch_size": 7, "mlp_ratio": 2} | TRANSFORMER
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [16, 24], "depths": [2, 1]}
TIMM = {"num_classes": 3, "label_names": LABELS}
SMALL = {"channels": [8, 8, 16, 16], "layers": [1, 2, 1, 1]}
PRETRAINED = {"input_size": [3, 36, 36], "interpolation": "bicubic", "crop_pct": 0.9}
PRETRAINED |= {"mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.25], "classifier": "fc"}


def classifier(name):
    return {"architectures": [f"{name}ForImageClassification"]} | NAMED


def timms(architecture, **args):
    config = {"architecture": architecture, "model_args": SMALL | args}
    return TIMM | config | {"pretrained_cfg": PRETRAINED}


CONFIGS = {
    "vit": VIT | classifier("ViT"),
    "vit-plain": VIT | classifier("ViT") | {"qkv_bias": False, "hidden_act": "gelu_new"},
    "vit-headless": VIT | {"architectures": ["ViTModel"]},
    "dinov2": DINO | classifier("Dinov2"),
    "dinov2-swiglu": DINO | classifier("Dinov2") | {"use_swiglu_ffn": True},
    "dinov2-headless": DINO | {"architectures": ["Dinov2Model"]},
    "resnet": RESNET | classifier("ResNet"),
    "resnet-basic": RESNET | classifier("ResNet") | {"layer_type": "basic"},
    "resnet-early": RESNET
    | classifier("ResNet")
    | {"downsample_in_first_stage": True, "downsample_in_bottleneck": True},
    "resnet-headless": RESNET | {"architectures": ["ResNetModel"]},
    "timm": timms("resnet18"),
    "timm-d": timms("resnet26t", stem_width=8),
    "timm-resnext": timms("resnext50_32x4d", cardinality=2, base_width=32),
    "timm-headless": timms("resnet18") | {"num_classes": 0, "label_names": None},
}
PROCESSORS = {
    "vit": {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}},
    "dinov2": {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 32}}
    | {"crop_size": {"height": 28, "width": 28}},
    "resnet": {"image_processor_type": "ConvNextImageProcessor", "size": {"shortest_edge": 28}},
}


def linear(name, inputs, outputs, has_bias=True):
    yield f"{name}.weight", (outputs, inputs)
    if has_bias:
        yield f"{name}.bias", (outputs,)


def norm(name, size, members=("weight", "bias")):
    return [(f"{name}.{member}", (size,)) for member in members]


def conv_norm(conv, batch_norm, inputs, outputs, kernel):
    yield f"{conv}.weight", (outputs, inputs, kernel, kernel)
    yield from norm(batch_norm, outputs, ("weight", "bias", "running_mean", "running_var"))


def transformer_shapes(config):
    width, patch, is_vit = (
        config["hidden_size"],
        config["patch_size"],
        config["model_type"] == "vit",
    )
    yield "embeddings.cls_token", (1, 1, width)
    yield "embeddings.position_embeddings", (1, 1 + (config["image_size"] // patch) ** 2, width)
    yield "embeddings.patch_embeddings.projection.weight", (width, 3, patch, patch)
    yield "embeddings.patch_embeddings.projection.bias", (width,)
    yield from norm("layernorm", width)
    if not is_vit:
        yield "embeddings.mask_token", (1, width)
    if config.get("architectures") == ["ViTModel"]:
        yield from linear("pooler.dense", width, width)
    for layer in (f"encoder.layer.{i}." for i in range(config["num_hidden_layers"])):
        for part in "query", "key", "value":
            name = f"{layer}attention.attention.{part}"
            yield from linear(name, width, width, config.get("qkv_bias", True))
        yield from linear(layer + "attention.output.dense", width, width)
        for name in ("layernorm_before", "layernorm_after") if is_vit else ("norm1", "norm2"):
            yield from norm(layer + name, width)
        if is_vit:
            yield from linear(layer + "intermediate.dense", width, config["intermediate_size"])
            yield from linear(layer + "output.dense", config["intermediate_size"], width)
            continue
        yield from ((f"{layer}layer_scale{i}.lambda1", (width,)) for i in (1, 2))
        inner = width * config["mlp_ratio"]
        if config.get("use_swiglu_ffn"):
            inner = (inner * 2 // 3 + 7) // 8 * 8
            yield from linear(layer + "mlp.weights_in", width, 2 * inner)
            yield from linear(layer + "mlp.weights_out", inner, width)
        else:
            yield from linear(layer + "mlp.fc1", width, inner)
            yield from linear(layer + "mlp.fc2", inner, width)


def resnet_shapes(config):
    def layer(name, *sizes):
        yield from conv_norm(f"{name}.convolution", f"{name}.normalization", *sizes)
        yield f"{name}.normalization.num_batches_tracked", ()

    width = config["embedding_size"]
    yield from layer("embedder.embedder", 3, width, 7)
    for stage, (out, depth) in enumerate(
        zip(config["hidden_sizes"], config["depths"], strict=True)
    ):
        for block in (f"encoder.stages.{stage}.layers.{i}" for i in range(depth)):
            sizes = [(width, out // 4, 1), (out // 4, out // 4, 3), (out // 4, out, 1)]
            if config.get("layer_type") == "basic":
                sizes = [(width, out, 3), (out, out, 3)]
            for i, size in enumerate(sizes):
                yield from layer(f"{block}.layer.{i}", *size)
            if width != out:
                yield from layer(f"{block}.shortcut", width, out, 1)
            width = out


def timm_shapes(config):
    args, is_tiered, width = config["model_args"], config["architecture"].endswith("t"), 64
    if is_tiered:
        width = 16
        yield from conv_norm("conv1.0", "conv1.1", 3, 6, 3)
        yield from conv_norm("conv1.3", "conv1.4", 6, 8, 3)
    yield from conv_norm(*("conv1.6", "bn1", 8, 16, 3) if is_tiered else ("conv1", "bn1", 3, 64, 7))
    for stage, (inner, depth) in enumerate(zip(args["channels"], args["layers"], strict=True), 1):
        for block in (f"layer{stage}.{i}." for i in range(depth)):
            grouped = inner // args.get("cardinality", 1)
            sizes = [(width, inner, 1), (grouped, inner, 3), (inner, 4 * inner, 1)]
            if config["architecture"] == "resnet18":
                sizes = [(width, inner, 3), (inner, inner, 3)]
            for i, size in enumerate(sizes, 1):
                yield from conv_norm(f"{block}conv{i}", f"{block}bn{i}", *size)
            if block.endswith(".0."):
                names = (f"{block}downsample.{i + is_tiered}" for i in (0, 1))
                yield from conv_norm(*names, width, sizes[-1][1], 1)
            width = sizes[-1][1]
    if config["num_classes"]:
        yield from linear("fc", width, config["num_classes"])


def shapes_of(config):
    family = config.get("model_type")
    if not family:
        return dict(timm_shapes(config))
    shapes = dict((resnet_shapes if family == "resnet" else transformer_shapes)(config))
    if "id2label" not in config:
        return shapes
    head, width = "classifier", config.get("hidden_size", 0) * (1 + (family == "dinov2"))
    if family == "resnet":
        head, width = "classifier.1", config["hidden_sizes"][-1]
    shapes = {f"{family}.{name}": shape for name, shape in shapes.items()}
    return shapes | dict(linear(head, width, len(config["id2label"])))


def weights_of(config):
    weights = {
        name: drawn(name, shape or 1).reshape(shape) for name, shape in shapes_of(config).items()
    }
    for name, weight in weights.items():
        if weight.ndim == 1 and name.endswith(("weight", "running_var", "lambda1")):
            weights[name] = 1 + np.round(weight * 64) / 64
        elif weight.ndim == 4:  # by a power of two, so that a convolution keeps its input's scale
            weights[name] = weight * np.float32(2 ** round(np.log2(9 / weight[0].size ** 0.5)))
    return weights


def write_model(folder, variant="vit", dtype="F32", weights=None, **changes):
    """`changes` are keys of the config, and leave the weights as they are."""
    folder, config = Path(folder), CONFIGS[variant]
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder, "config.json", config | changes)
    if "model_type" in config:
        write_json(folder, "preprocessor_config.json", PROCESSORS[config["model_type"]])
    save_tensors(folder / "model.safetensors", weights or weights_of(config), dtype)
    return folder


def write_pictures(folder, each=2, colours=COLOURS):
    """A subfolder for each colour, of PNG files, which every version of Pillow decodes alike."""
    for number, (name, colour) in enumerate(colours.items()):
        for i in range(each):
            image = scene(44 + i % 5, 40, seed=(number, i))
            image = Image.blend(image, Image.new("RGB", image.size, colour), 0.4)
            save(image, f"{folder}/{name}/{i:02}.png")
    return Path(folder)
