"""Times one PaddlePaddle training step of the CPU workloads. Usage: paddle_step.py WORKLOAD

It runs eagerly: to_static, a static program and FLAGS_use_onednn were each slower, or failed.
"""

import json
import os
import sys
from pathlib import Path

import timing

# Paddle's MKL takes its SSE2 path on AMD's processors, at half the speed, unless told this.
if {"AuthenticAMD", "avx2"} <= set(Path("/proc/cpuinfo").read_text().split()):
    os.environ["MKL_DEBUG_CPU_TYPE"] = "5"
import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

paddle.base.core.set_num_threads(len(os.sched_getaffinity(0)))  # else it takes one


def mlp():
    layers = []
    for inputs, outputs in (784, 512), (512, 256):
        layers += nn.Linear(inputs, outputs), nn.ReLU(), nn.Dropout(0.2)
    model = nn.Sequential(*layers, nn.Linear(256, 10))
    batch = lambda: (paddle.randn([128, 784]), paddle.randint(10, shape=[128]))
    return model, F.cross_entropy, batch, momentum


def conv_and_norm(cin, cout, size, stride=1):
    return nn.Conv2D(cin, cout, size, stride, size // 2, bias_attr=False), nn.BatchNorm2D(cout)


class Residual(nn.Layer):
    def __init__(self, cin, cout, stride):
        super().__init__()
        self.body = nn.Sequential(
            *conv_and_norm(cin, cout, 3, stride), nn.ReLU(), *conv_and_norm(cout, cout, 3)
        )
        self.skip = (
            nn.Identity() if cin == cout else nn.Sequential(*conv_and_norm(cin, cout, 1, stride))
        )

    def forward(self, x):
        return F.relu(self.body(x) + self.skip(x))


def resnet8():
    model = nn.Sequential(
        *conv_and_norm(1, 16, 3),
        nn.ReLU(),
        *(Residual(*sizes) for sizes in [(16, 16, 1), (16, 32, 2), (32, 64, 2)]),
        nn.AdaptiveAvgPool2D(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    batch = lambda: (paddle.randn([128, 1, 28, 28]), paddle.randint(10, shape=[128]))
    return model, F.cross_entropy, batch, momentum


def table(rows, width, deviation, sparse=False):
    return nn.Embedding(rows, width, sparse=sparse, weight_attr=nn.initializer.Normal(0, deviation))


class Block(nn.Layer):
    def __init__(self):
        super().__init__()
        self.ln1, self.ln2, self.drop = nn.LayerNorm(256), nn.LayerNorm(256), nn.Dropout(0.1)
        self.qkv, self.out = nn.Linear(256, 768), nn.Linear(256, 256)
        self.up, self.down = nn.Linear(256, 1024), nn.Linear(1024, 256)
        self.mask = paddle.triu(paddle.full([128, 128], -1e9), 1)

    def forward(self, x):  # Paddle has no fused attention on a CPU
        qkv = self.qkv(self.ln1(x)).reshape([8, 128, 3, 4, 64])
        q, k, v = qkv.transpose([2, 0, 3, 1, 4]).unbind()
        weights = F.softmax(paddle.matmul(q * 0.125, k, transpose_y=True) + self.mask)
        y = paddle.matmul(weights, v).transpose([0, 2, 1, 3]).flatten(2)
        x = x + self.drop(self.out(y))
        return x + self.drop(self.down(F.gelu(self.up(self.ln2(x)), approximate=True)))


class Gpt(nn.Layer):
    def __init__(self):
        super().__init__()
        self.tok, self.pos = table(256, 256, 0.02), table(128, 256, 0.02)
        self.blocks = nn.Sequential(*(Block() for _ in range(4)), nn.LayerNorm(256))

    def forward(self, ids):
        x = self.blocks(self.tok(ids) + self.pos.weight)
        return paddle.matmul(x, self.tok.weight, transpose_y=True)


def gpt_mini():
    batch = lambda: [paddle.randint(256, shape=[8, 128]) for _ in range(2)]
    return Gpt(), F.cross_entropy, batch, lambda p: paddle.optimizer.AdamW(3e-4, parameters=p)


class Ctr(nn.Layer):
    def __init__(self, rows):
        super().__init__()
        self.table = table(26 * rows, 16, 0.01, sparse=True)
        self.top = nn.Sequential(
            nn.Linear(26 * 16 + 13, 256),
            nn.ReLU(),
            nn.Linear(256, 128),
            nn.ReLU(),
            nn.Linear(128, 1),
        )

    def forward(self, ids, dense):
        return self.top(paddle.concat([self.table(ids).flatten(1), dense], 1))


def ctr(rows=100_000):
    def batch():
        ids = (rows ** np.random.rand(1024, 26)).astype(np.int64) - 1 + np.arange(26) * rows
        clicks = paddle.randint(2, shape=[1024, 1]).astype("float32")
        return paddle.to_tensor(ids), paddle.randn([1024, 13]), clicks

    sgd = lambda p: paddle.optimizer.SGD(0.01, p)
    return Ctr(rows), F.binary_cross_entropy_with_logits, batch, sgd


def momentum(parameters):
    return paddle.optimizer.Momentum(0.01, 0.9, parameters, use_multi_tensor=True)


name = sys.argv[1]
model, loss_of, batch, optimizer_of = {
    "mlp": mlp,
    "resnet8": resnet8,
    "ctr": ctr,
    "gpt-mini": gpt_mini,
}[name]()
optimizer, batches = optimizer_of(model.parameters()), [batch() for _ in range(4)]


def step(i):
    *inputs, target = batches[i % 4]
    loss_of(model(*inputs), target).backward()
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)


step(0)
first = timing.since_start()
results = dict(ms=timing.median_ms(step), first_step_s=first, peak_mib=timing.peak_mib())
print(json.dumps(dict(workload=name, version=paddle.__version__, **results)))
