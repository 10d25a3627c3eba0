"""The benchmark workloads as a competent PyTorch user writes them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn


def mlp():
    return nn.Sequential(
        nn.Linear(784, 512),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(512, 256),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(256, 10),
    )


class Residual(nn.Module):
    def __init__(self, cin, cout, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(cin, cout, 3, stride, 1, bias=False),
            nn.BatchNorm2d(cout),
            nn.ReLU(),
            nn.Conv2d(cout, cout, 3, 1, 1, bias=False),
            nn.BatchNorm2d(cout),
        )
        self.skip = (
            nn.Identity()
            if stride == 1 and cin == cout
            else nn.Sequential(nn.Conv2d(cin, cout, 1, stride, bias=False), nn.BatchNorm2d(cout))
        )

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def resnet(stem, width, stages, classes):
    layers = list(stem)
    for cout, stride in stages:
        layers.append(Residual(width, cout, stride))
        width = cout
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def resnet8():
    stem = [nn.Conv2d(1, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    return resnet(stem, 16, [(16, 1), (32, 2), (64, 2)], 10)


def resnet18():
    stem = [
        nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        nn.BatchNorm2d(64),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
    ]
    return resnet(
        stem,
        64,
        [(64, 1), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), (512, 1)],
        1000,
    )


class Block(nn.Module):
    def __init__(self, width, heads, drop):
        super().__init__()
        self.heads, self.drop = heads, drop
        self.ln1, self.ln2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        b, t, c = x.shape
        q, k, v = (
            z.view(b, t, self.heads, -1).transpose(1, 2) for z in self.qkv(self.ln1(x)).split(c, 2)
        )
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(b, t, c)
        x = x + F.dropout(self.out(y), self.drop, self.training)
        y = self.down(F.gelu(self.up(self.ln2(x)), approximate="tanh"))
        return x + F.dropout(y, self.drop, self.training)


class Gpt(nn.Module):
    def __init__(self, vocab, context, layers, width, heads, drop):
        super().__init__()
        self.tok, self.pos = nn.Embedding(vocab, width), nn.Embedding(context, width)
        nn.init.normal_(self.tok.weight, std=0.02)
        nn.init.normal_(self.pos.weight, std=0.02)
        self.blocks = nn.Sequential(*(Block(width, heads, drop) for _ in range(layers)))
        self.ln = nn.LayerNorm(width)

    def forward(self, ids):
        x = self.tok(ids) + self.pos.weight[: ids.shape[1]]
        return F.linear(self.ln(self.blocks(x)), self.tok.weight)


class Ctr(nn.Module):
    """26 categorical fields in one table, 13 dense features, an MLP on top."""

    def __init__(self, rows, dim):
        super().__init__()
        self.table = nn.Embedding(26 * rows, dim, sparse=True)
        nn.init.normal_(self.table.weight, std=0.01)
        self.top = nn.Sequential(
            nn.Linear(26 * dim + 13, 256),
            nn.ReLU(),
            nn.Linear(256, 128),
            nn.ReLU(),
            nn.Linear(128, 1),
        )

    def forward(self, ids, dense):
        return self.top(torch.cat([self.table(ids).flatten(1), dense], 1)).squeeze(1)


def cross_entropy(logits, target):
    return F.cross_entropy(logits.flatten(0, -2), target.flatten())


def make(name, device):
    """Returns the model, its loss, a batch maker and its optimizer's name."""

    def images(shape, classes):
        def batch():
            x = torch.randn(shape, device=device)
            x = x.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else x
            return (x,), torch.randint(classes, shape[:1], device=device)

        return batch

    def tokens(b, t, vocab):
        return lambda: (
            (torch.randint(vocab, (b, t), device=device),),
            torch.randint(vocab, (b, t), device=device),
        )

    def clicks(b, rows):
        def batch():
            ids = (rows ** np.random.rand(b, 26)).astype(np.int64) - 1 + np.arange(26) * rows
            return (
                (torch.from_numpy(ids).to(device), torch.randn(b, 13, device=device)),
                torch.randint(2, (b,), device=device).float(),
            )

        return batch

    bce = F.binary_cross_entropy_with_logits
    build, loss, batch, optimizer = {
        "mlp": (mlp, cross_entropy, images((128, 784), 10), "momentum"),
        "resnet8": (resnet8, cross_entropy, images((128, 1, 28, 28), 10), "momentum"),
        "gpt-mini": (
            lambda: Gpt(256, 128, 4, 256, 4, 0.1),
            cross_entropy,
            tokens(8, 128, 256),
            "adamw",
        ),
        "ctr": (lambda: Ctr(100_000, 16), bce, clicks(1024, 100_000), "sgd"),
        "resnet18": (resnet18, cross_entropy, images((256, 3, 224, 224), 1000), "momentum"),
        "gpt2": (
            lambda: Gpt(50304, 1024, 12, 768, 12, 0.0),
            cross_entropy,
            tokens(16, 1024, 50257),
            "adamw",
        ),
        "ctr-large": (lambda: Ctr(1_000_000, 64), bce, clicks(16384, 1_000_000), "sgd"),
    }[name]
    with torch.device(device):
        model = build()
    if name.startswith("resnet"):
        model = model.to(memory_format=torch.channels_last)
    return model, loss, batch, optimizer
