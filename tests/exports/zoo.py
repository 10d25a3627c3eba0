"""Small models of ten kinds. Each function gives the model, its named inputs and its targets."""

import torch
import transformers
from torch import nn
from torch.nn import functional

ITEMS, TOKENS, VOCABULARY, CLASSES = 20, 12, 96, 7


def labels(*shape):
    return torch.randint(CLASSES, (ITEMS, *shape))


def tokens():
    return torch.randint(VOCABULARY, (ITEMS, TOKENS))


def images(side):
    return {"image": torch.randn(ITEMS, 3, side, side)}


def padding_mask():
    return (torch.arange(TOKENS) < torch.randint(6, TOKENS + 1, (ITEMS, 1))).long()


def conv_norm(inputs, outputs, kernel, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Sum(nn.Module):
    def __init__(self, body, skip):
        super().__init__()
        self.body, self.skip = body, skip

    def forward(self, x):
        return self.body(x) + self.skip(x)


class Excite(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down, self.up = nn.Conv2d(width, 8, 1), nn.Conv2d(8, width, 1)

    def forward(self, x):
        summary = functional.adaptive_avg_pool2d(x, 1)
        return x * functional.hardsigmoid(self.up(self.down(summary).relu()))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = self.block(3, 8), self.block(8, 8), self.block(8, 16)
        self.up = nn.ConvTranspose2d(16, 8, 2, 2)
        self.fourth, self.fifth = self.block(16, 8), self.block(16, 8)
        self.head = nn.Conv2d(8, CLASSES, 1)

    @staticmethod
    def block(inputs, outputs):
        conv = nn.Conv2d(inputs, outputs, 3, padding=1)
        return nn.Sequential(conv, nn.GroupNorm(2, outputs), nn.SiLU())

    def forward(self, image):
        large = self.first(image)
        middle = self.second(functional.max_pool2d(large, 2))
        small = self.third(functional.max_pool2d(middle, 2))
        x = self.fourth(torch.cat([middle, self.up(small)], 1))
        x = functional.interpolate(x, scale_factor=2.0, mode="bilinear")
        return self.head(self.fifth(torch.cat([large, x], 1)))


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(VOCABULARY, 10)
        self.lstm = nn.LSTM(10, 14, 2, batch_first=True)
        self.head = nn.Linear(14, CLASSES)

    def forward(self, ids):
        return self.head(self.lstm(self.table(ids))[0][:, -1])


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.wide = nn.Embedding(VOCABULARY, 6), nn.Embedding(VOCABULARY, 1)
        self.deep = nn.Sequential(nn.Linear(TOKENS * 6 + 5, 16), nn.PReLU(), nn.Linear(16, 1))

    def forward(self, ids, amounts):
        deep = self.deep(torch.cat([self.table(ids).flatten(1), amounts], 1))
        return torch.sigmoid(deep + 0.1 * self.wide(ids).sum(1))


class Logits(nn.Module):
    def __init__(self, net, names):
        super().__init__()
        self.net, self.names = net, names

    def forward(self, first, second=None):
        return self.net(**dict(zip(self.names, (first, second), strict=False))).logits


def published(net, inputs, targets):
    return Logits(net, list(inputs)), inputs, targets


def mlp():
    layers = [nn.Linear(9, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 16), nn.LayerNorm(16)]
    layers += [nn.ReLU(), nn.Linear(16, CLASSES), nn.Softmax(1)]
    return nn.Sequential(*layers), {"features": torch.randn(ITEMS, 9)}, labels()


def resnet18():
    layers, width = [conv_norm(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 8
    for wider in (8, 8, 12, 12, 16, 16, 24, 24):
        stride = 1 if wider == width else 2
        body = [conv_norm(width, wider, 3, stride), nn.ReLU(), conv_norm(wider, wider, 3)]
        skip = nn.Identity() if stride == 1 else conv_norm(width, wider, 1, stride)
        layers += [Sum(nn.Sequential(*body), skip), nn.ReLU()]
        width = wider
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)]
    return nn.Sequential(*layers), images(64), labels()


def mobilenet_v3():
    layers, width = [conv_norm(3, 8, 3, 2), nn.Hardswish()], 8
    for kernel, inner, wider, activation in (
        (3, 16, 8, nn.ReLU),
        (5, 24, 16, nn.Hardswish),
        (5, 32, 16, nn.Hardswish),
    ):
        stride = 1 if wider == width else 2
        body = [conv_norm(width, inner, 1), activation()]
        body += [conv_norm(inner, inner, kernel, stride, inner), activation(), Excite(inner)]
        body = nn.Sequential(*body, conv_norm(inner, wider, 1))
        layers.append(Sum(body, nn.Identity()) if stride == 1 else body)
        width = wider
    layers += [conv_norm(width, 32, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    layers += [nn.Linear(32, 20), nn.Hardswish(), nn.Linear(20, CLASSES)]
    return nn.Sequential(*layers), images(32), labels()


def unet():
    return UNet(), images(16), labels(16, 16)


SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
ENCODER = {"intermediate_size": 48, "num_labels": CLASSES, "initializer_range": 0.1}
ENCODER |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
DECODER = {"vocab_size": VOCABULARY, "use_cache": False, "initializer_range": 0.1}
DECODER |= {"bos_token_id": 1, "eos_token_id": 2}


def vit():
    config = transformers.ViTConfig(image_size=16, patch_size=4, **SIZES, **ENCODER)
    net = transformers.ViTForImageClassification(config)
    return published(net, {"pixel_values": images(16)["image"]}, labels())


def bert():
    config = transformers.BertConfig(
        vocab_size=VOCABULARY, max_position_embeddings=16, pad_token_id=None, **SIZES, **ENCODER
    )
    net = transformers.BertForSequenceClassification(config)
    return published(net, {"input_ids": tokens(), "attention_mask": padding_mask()}, labels())


def gpt2():
    no_dropout = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    config = transformers.GPT2Config(
        n_positions=16, attn_implementation="eager", **SIZES, **DECODER, **no_dropout
    )
    inputs = {"input_ids": tokens(), "attention_mask": padding_mask()}
    return published(transformers.GPT2LMHeadModel(config), inputs, tokens())


def llama():
    config = transformers.LlamaConfig(
        intermediate_size=48, num_key_value_heads=2, tie_word_embeddings=True, **SIZES, **DECODER
    )
    inputs = {"input_ids": tokens(), "attention_mask": padding_mask()}
    return published(transformers.LlamaForCausalLM(config), inputs, tokens())


def lstm():
    return Reader(), {"tokens": tokens()}, labels()


def embedding():
    inputs = {"fields": tokens(), "amounts": torch.randn(ITEMS, 5)}
    return Clicks(), inputs, torch.randint(2, (ITEMS, 1)).float()


MODELS = (mlp, resnet18, mobilenet_v3, unet, vit, bert, gpt2, llama, lstm, embedding)
