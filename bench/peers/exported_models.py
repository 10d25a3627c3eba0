"""Models that reach Scull as ONNX files, at sizes where PyTorch's step takes 20 to 200 ms.

Each function gives the model, its named inputs and its target. None has dropout, which most exports
would lose.
"""

import torch
import transformers
from torch import nn
from torch.nn import functional

CLASSES, VOCABULARY = 10, 4000


def labels(*shape):
    return torch.randint(CLASSES, shape)


def tokens(*shape):
    return torch.randint(VOCABULARY, shape)


def on_images(net, items, side):
    return net, {"image": torch.randn(items, 3, side, side)}, labels(items)


class Logits(nn.Module):
    def __init__(self, net, names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, first, second=None):
        return self.net(**dict(zip(self.names, (first, second), strict=False))).logits


def on_pixels(config, items, side):
    config.num_labels = CLASSES
    net = transformers.AutoModelForImageClassification.from_config(config)
    return on_images(Logits(net, ["pixel_values"]), items, side)


def on_text(net, items, length, target):
    mask = torch.arange(length) < torch.randint(length // 2, length + 1, (items, 1))
    inputs = {"input_ids": tokens(items, length), "attention_mask": mask.long()}
    return Logits(net, list(inputs)), inputs, target


def mlp():
    layers = [nn.Linear(300, 768), nn.LayerNorm(768), nn.GELU()]
    layers += [nn.Linear(768, 768), nn.LayerNorm(768), nn.GELU(), nn.Linear(768, 384), nn.ReLU()]
    net = nn.Sequential(*layers, nn.Linear(384, CLASSES))
    return net, {"features": torch.randn(512, 300)}, labels(512)


def resnet18():
    sizes = {"hidden_sizes": [64, 128, 256, 512], "depths": [2, 2, 2, 2]}
    return on_pixels(transformers.ResNetConfig(layer_type="basic", **sizes), 8, 64)


class Joined(nn.Module):
    def __init__(self, join, *layers):
        super().__init__()
        self.join, self.body = join, nn.Sequential(*layers)

    def forward(self, x):
        return self.join(x, self.body(x))


def conv_norm(inputs, outputs, kernel, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(outputs)


def pooled():
    return nn.AdaptiveAvgPool2d(1), nn.Flatten()


def mobilenet_v3():
    """The small one."""
    layers, width = [*conv_norm(3, 16, 3, 2), nn.Hardswish()], 16
    blocks = [(3, 16, 16, 2), (3, 72, 24, 2), (3, 88, 24, 1), (5, 96, 40, 2), (5, 240, 40, 1)]
    blocks += [(5, 240, 40, 1), (5, 120, 48, 1), (5, 144, 48, 1), (5, 288, 96, 2)]
    for i, (kernel, inner, wider, stride) in enumerate([*blocks, *[(5, 576, 96, 1)] * 2]):
        activation, few = nn.ReLU if i < 3 else nn.Hardswish, (inner + 31) // 32 * 8
        body = [*conv_norm(width, inner, 1), activation()] if i else []
        body += [*conv_norm(inner, inner, kernel, stride, inner), activation()]
        if i not in (1, 2):
            gate = nn.Conv2d(inner, few, 1), nn.ReLU(), nn.Conv2d(few, inner, 1), nn.Hardsigmoid()
            body.append(Joined(torch.mul, nn.AdaptiveAvgPool2d(1), *gate))
        body += conv_norm(inner, wider, 1)
        layers += [Joined(torch.add, *body)] if (stride, wider) == (1, width) else body
        width = wider
    layers += [*conv_norm(width, 576, 1), nn.Hardswish(), *pooled()]
    layers += [nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, CLASSES)]
    return on_images(nn.Sequential(*layers), 16, 96)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = self.block(3, 16), self.block(16, 32)
        self.third, self.up = self.block(32, 64), nn.ConvTranspose2d(64, 32, 2, 2)
        self.fourth, self.fifth = self.block(64, 32), self.block(48, 16)
        self.head = nn.Conv2d(16, CLASSES, 1)

    @staticmethod
    def block(inputs, outputs):
        layers = []
        for width in inputs, outputs:
            layers += [nn.Conv2d(width, outputs, 3, padding=1), nn.GroupNorm(4, outputs), nn.SiLU()]
        return nn.Sequential(*layers)

    def forward(self, image):
        large = self.first(image)
        middle = self.second(functional.max_pool2d(large, 2))
        small = self.third(functional.max_pool2d(middle, 2))
        x = self.fourth(torch.cat([middle, self.up(small)], 1))
        x = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        return self.head(self.fifth(torch.cat([large, x], 1)))


def unet():
    return UNet(), {"image": torch.randn(8, 3, 64, 64)}, labels(8, 64, 64)


SIZES = {"hidden_size": 192, "num_hidden_layers": 3, "num_attention_heads": 3}
ENCODER = {"intermediate_size": 768, "num_labels": CLASSES}
ENCODER |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
DECODER = {"vocab_size": VOCABULARY, "use_cache": False, "bos_token_id": 1, "eos_token_id": 2}


def vit():
    return on_pixels(
        transformers.ViTConfig(image_size=64, patch_size=8, **SIZES, **ENCODER), 16, 64
    )


def bert():
    config = transformers.BertConfig(vocab_size=VOCABULARY, pad_token_id=None, **SIZES, **ENCODER)
    return on_text(transformers.BertForSequenceClassification(config), 8, 128, labels(8))


def gpt2():
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(n_positions=128, **SIZES, **DECODER, **no_dropout)
    return on_text(transformers.GPT2LMHeadModel(config), 6, 128, tokens(6, 128))


def llama():
    config = transformers.LlamaConfig(
        intermediate_size=512, num_key_value_heads=1, **SIZES, **DECODER
    )
    return on_text(transformers.LlamaForCausalLM(config), 6, 128, tokens(6, 128))


class Reader(nn.Module):
    def __init__(self, recurrent):
        super().__init__()
        self.table, self.recurrent = nn.Embedding(VOCABULARY, recurrent.input_size), recurrent
        self.head = nn.Linear(recurrent.hidden_size * (1 + recurrent.bidirectional), CLASSES)

    def forward(self, ids):
        return self.head(self.recurrent(self.table(ids))[0][:, -1])


def lstm():
    return Reader(nn.LSTM(128, 256, 2, batch_first=True)), {"ids": tokens(32, 40)}, labels(32)


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.wide = nn.Embedding(100_000, 16), nn.Embedding(100_000, 1)
        layers = [nn.Linear(20 * 16 + 8, 256), nn.PReLU(), nn.Linear(256, 128), nn.ReLU()]
        self.deep = nn.Sequential(*layers, nn.Linear(128, 2))

    def forward(self, ids, amounts):
        deep = self.deep(torch.cat([self.table(ids).flatten(1), amounts], 1))
        return deep + 0.1 * self.wide(ids).sum(1)


def embedding():
    inputs = {"ids": torch.randint(100_000, (4096, 20)), "amounts": torch.randn(4096, 8)}
    return Clicks(), inputs, torch.randint(2, (4096,))


def convnext():
    sizes = {"hidden_sizes": [40, 80, 160, 320], "depths": [2, 2, 4, 2]}
    return on_pixels(transformers.ConvNextConfig(**sizes), 16, 64)


def regnet():
    sizes = {"hidden_sizes": [24, 56, 152, 368], "depths": [1, 1, 3, 3]}
    return on_pixels(transformers.RegNetConfig(groups_width=8, **sizes), 16, 64)


def densenet():
    layers, width = [*conv_norm(3, 32, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 32
    for count in 3, 4, 4:
        for _ in range(count):
            body = nn.BatchNorm2d(width), nn.ReLU(), *conv_norm(width, 64, 1), nn.ReLU()
            last = nn.Conv2d(64, 16, 3, padding=1, bias=False)
            layers.append(Joined(lambda x, y: torch.cat([x, y], 1), *body, last))
            width += 16
        layers += [nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, width // 2, 1)]
        layers.append(nn.AvgPool2d(2))
        width //= 2
    return on_images(nn.Sequential(*layers, *pooled(), nn.Linear(width, CLASSES)), 16, 96)


def gru():
    recurrent = nn.GRU(96, 128, batch_first=True, bidirectional=True)
    return Reader(recurrent), {"ids": tokens(64, 50)}, labels(64)


def audio():
    layers, width = [], 1
    for wider, kernel, stride in (32, 16, 4), (64, 5, 1), (96, 3, 1), (128, 3, 1):
        layers += [nn.Conv1d(width, wider, kernel, stride), nn.BatchNorm1d(wider)]
        layers += [nn.LeakyReLU(), nn.MaxPool1d(2) if width == 1 else nn.AvgPool1d(2)]
        width = wider
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, CLASSES))
    return net, {"wave": torch.randn(32, 1, 4000)}, labels(32)
