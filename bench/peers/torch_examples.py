"""Times a step of an example's model in PyTorch, and prints one JSON line.

Usage: torch_examples.py unet|lstm|gan|personalise eager|compile. The batch is in memory already.
"""

import copy
import itertools
import json
import sys

import timing
import torch
import torch.nn.functional as F
from torch import nn

maybe_compiled = torch.compile if sys.argv[2] == "compile" else lambda function: function


def stepper(optimizer, loss, clip=None):
    loss, weights = maybe_compiled(loss), optimizer.param_groups[0]["params"]

    def step(_=None):
        optimizer.zero_grad()
        loss().backward(inputs=weights)
        if clip:
            nn.utils.clip_grad_norm_(weights, clip, foreach=True)
        optimizer.step()

    return step


def mlp(*sizes):
    pairs = itertools.pairwise(sizes)
    return nn.Sequential(*[x for pair in pairs for x in (nn.Linear(*pair), nn.ReLU(True))][:-1])


def two_convs(channels, width):
    convs = [nn.Conv2d(n, width, 3, padding=1, bias=False) for n in (channels, width)]
    return nn.Sequential(*[x for c in convs for x in (c, nn.GroupNorm(4, width), nn.ReLU(True))])


class UNet(nn.Module):
    def __init__(self, channels, width, levels):
        super().__init__()
        self.down, self.inner = two_convs(channels, width), None
        if levels:
            self.inner, self.up = UNet(width, 2 * width, levels - 1), two_convs(2 * width, width)
            self.grow = nn.ConvTranspose2d(2 * width, width, 2, 2)

    def forward(self, x):
        x = self.down(x)
        if self.inner is None:
            return x
        return self.up(torch.cat([x, self.grow(self.inner(F.max_pool2d(x, 2)))], 1))


def unet():
    net = nn.Sequential(UNet(1, 16, 2), nn.Conv2d(16, 2, 1)).to(memory_format=torch.channels_last)
    x, y = torch.randn(8, 1, 32, 32), torch.randint(2, (8, 32, 32))
    adam = torch.optim.Adam(net.parameters(), 0.003, fused=True)
    return stepper(adam, lambda: F.cross_entropy(net(x), y, ignore_index=255))


def lstm():
    net = nn.ModuleList([nn.LSTM(1, 64, batch_first=True), nn.Linear(64, 4)])
    x, y = torch.randn(32, 32, 1), torch.randn(32, 4)
    adam = torch.optim.Adam(net.parameters(), 0.01, fused=True)
    return stepper(adam, lambda: F.mse_loss(net[1](net[0](x)[1][0][0]), y), clip=1)


def gan():
    generator, discriminator, real = mlp(8, 64, 64, 2), mlp(2, 64, 64, 1), torch.randn(256, 2)
    average, labels = copy.deepcopy(generator), torch.arange(512)[:, None].div(256).floor()

    def judged():
        with torch.no_grad():
            fake = generator(torch.randn(256, 8))
        return 2 * F.binary_cross_entropy_with_logits(
            discriminator(torch.cat([fake, real])), labels
        )

    def passed():
        logits = discriminator(generator(torch.randn(256, 8)))
        return F.binary_cross_entropy_with_logits(logits, labels[256:])

    steps = [
        stepper(torch.optim.Adam(net.parameters(), betas=(0.5, 0.999), fused=True), loss)
        for net, loss in [(discriminator, judged), (generator, passed)]
    ]
    weights = [[x.data for x in net.parameters()] for net in (average, generator)]
    return lambda _: (steps[0](), steps[1](), torch._foreach_lerp_(*weights, 0.005))


def personalise():
    net, x, y = mlp(96, 128, 128, 4), torch.randn(32, 96), torch.randint(4, (32,))
    adamw = torch.optim.AdamW(net.parameters(), weight_decay=0, fused=True)
    return stepper(adamw, lambda: F.cross_entropy(net(x), y))


step = {"unet": unet, "lstm": lstm, "gan": gan, "personalise": personalise}[sys.argv[1]]()
step(0)
print(json.dumps({"ms": timing.median_ms(step)}))
