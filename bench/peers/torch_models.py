"""The models of ../scull_models.c, as a competent PyTorch user writes them."""

import torch
import torch.nn.functional as F
from torch import nn


def conv_and_norm(cin, cout, size, stride=1, groups=1):
    conv = nn.Conv2d(cin, cout, size, stride, size // 2, groups=groups, bias=False)
    return conv, nn.BatchNorm2d(cout)


class InvertedResidual(nn.Module):
    def __init__(self, cin, cout):
        super().__init__()
        wide, self.adds = 4 * cin, cin == cout
        self.body = nn.Sequential(
            *conv_and_norm(cin, wide, 1),
            nn.ReLU(inplace=True),
            *conv_and_norm(wide, wide, 3, 1 if self.adds else 2, wide),
            nn.ReLU(inplace=True),
            *conv_and_norm(wide, cout, 1),
        )

    def forward(self, x):
        return x + self.body(x) if self.adds else self.body(x)


def mobilenet(classes):
    widths = [16, 24, 24, 40, 40, 80, 80]
    return nn.Sequential(
        *conv_and_norm(3, 16, 3, 2),
        nn.ReLU(inplace=True),
        *map(InvertedResidual, widths, widths[1:]),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(80, classes),
    )


def vgg(classes):
    layers = []
    for cin, cout in (3, 32), (32, 64), (64, 128):
        layers += nn.Conv2d(cin, cout, 3, padding=1), nn.ReLU(inplace=True)
        layers += nn.Conv2d(cout, cout, 3, padding=1), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    top = nn.Linear(128 * 4 * 4, 256), nn.ReLU(inplace=True), nn.Linear(256, classes)
    return nn.Sequential(*layers, nn.Flatten(), *top)


class LlamaBlock(nn.Module):
    def __init__(self, width, head=48, key_heads=2, hidden=768, context=256):
        super().__init__()
        self.head = head
        self.norm1, self.norm2 = nn.RMSNorm(width, 1e-5), nn.RMSNorm(width, 1e-5)
        self.q, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(width, key_heads * head, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)
        angles = torch.arange(context)[:, None] * 1e4 ** -(torch.arange(0, head, 2) / head)
        self.cos, self.sin = angles.cos(), angles.sin()

    def turn(self, x):
        a, b = x.chunk(2, -1)
        return torch.cat([a * self.cos - b * self.sin, b * self.cos + a * self.sin], -1)

    def forward(self, x):
        y = self.norm1(x)
        q, k, v = (
            f(y).unflatten(2, (-1, self.head)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        y = F.scaled_dot_product_attention(
            self.turn(q), self.turn(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(y.transpose(1, 2).flatten(2))
        y = self.norm2(x)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


def llama(classes, width=288):
    return nn.Sequential(
        nn.Embedding(classes, width),
        LlamaBlock(width),
        LlamaBlock(width),
        nn.RMSNorm(width, 1e-5),
        nn.Linear(width, classes, bias=False),
    )


def wide_mlp(classes):
    layers = []
    for width in 600, 1000, 1000:
        layers += nn.Linear(width, 1000), nn.LayerNorm(1000), nn.GELU()
    return nn.Sequential(*layers, nn.Linear(1000, classes))


MODELS = {  # the builder, the input's type and shape, the classes, the optimizer
    "mobilenet": (mobilenet, torch.float32, (32, 3, 64, 64), 100, "sgd"),
    "vgg": (vgg, torch.float32, (32, 3, 32, 32), 10, "sgd"),
    "llama": (llama, torch.int64, (3, 256), 2000, "adamw"),
    "wide-mlp": (wide_mlp, torch.float32, (203, 600), 37, "adamw"),
}
