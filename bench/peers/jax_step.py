"""Times one jitted JAX training step of the dense CPU workloads. Usage: jax_step.py WORKLOAD..."""

import json
import sys

import timing
import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(rng.normal(0, 0.02, shape), jnp.float32)


def dense(i, o):
    return normal(i, o), jnp.zeros(o)


def norm(width):
    return jnp.ones(width), jnp.zeros(width)


def linear(p, x):
    return x @ p[0] + p[1]


def normalize(p, x, axes):
    return (x - x.mean(axes, keepdims=True)) * jax.lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * p[
        0
    ] + p[1]


def dropout(key, site, x, rate):
    return jnp.where(
        jax.random.bernoulli(jax.random.fold_in(key, site), 1 - rate, x.shape), x / (1 - rate), 0
    )


def mlp():
    def forward(p, x, key):
        for site in range(2):
            x = dropout(key, site, jax.nn.relu(linear(p[site], x)), 0.2)
        return linear(p[2], x)

    params = [dense(784, 512), dense(512, 256), dense(256, 10)]
    return params, forward, normal(128, 784), rng.integers(10, size=128), optax.sgd(0.01, 0.9)


def resnet8():
    def unit(size, cin, cout):
        return normal(size, size, cin, cout), norm(cout)

    def conv(p, x, stride):
        pad = [(len(p[0]) // 2,) * 2] * 2
        y = jax.lax.conv_general_dilated(
            x, p[0], (stride, stride), pad, dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        return normalize(p[1], y, (0, 1, 2))

    def forward(p, x, key):
        x = jax.nn.relu(conv(p["stem"], x, 1))
        for a, b, *skip in p["blocks"]:
            y = conv(b, jax.nn.relu(conv(a, x, 2 if skip else 1)), 1)
            x = jax.nn.relu(y + (conv(skip[0], x, 2) if skip else x))
        return linear(p["head"], x.mean((1, 2)))

    blocks = [
        [unit(3, i, o), unit(3, o, o)] + [unit(1, i, o)] * (i != o)
        for i, o in [(16, 16), (16, 32), (32, 64)]
    ]
    params = dict(stem=unit(3, 1, 16), blocks=blocks, head=dense(64, 10))
    return params, forward, normal(128, 28, 28, 1), rng.integers(10, size=128), optax.sgd(0.01, 0.9)


def gpt_mini():
    def forward(p, ids, key):
        x = p["tok"][ids] + p["pos"]
        for i, (ln1, qkv, out, ln2, up, down) in enumerate(p["blocks"]):
            q, k, v = (
                z.reshape(8, 128, 4, 64)
                for z in jnp.split(linear(qkv, normalize(ln1, x, -1)), 3, -1)
            )
            y = jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
            x += dropout(key, 2 * i, linear(out, y), 0.1)
            x += dropout(
                key, 2 * i + 1, linear(down, jax.nn.gelu(linear(up, normalize(ln2, x, -1)))), 0.1
            )
        return normalize(p["ln"], x, -1) @ p["tok"].T

    blocks = [
        (norm(256), dense(256, 768), dense(256, 256), norm(256), dense(256, 1024), dense(1024, 256))
        for _ in range(4)
    ]
    params = dict(tok=normal(256, 256), pos=normal(128, 256), blocks=blocks, ln=norm(256))
    return (
        params,
        forward,
        rng.integers(256, size=(8, 128)),
        rng.integers(256, size=(8, 128)),
        optax.adamw(3e-4),
    )


for name in sys.argv[1:]:
    params, forward, x, target, optimizer = {"mlp": mlp, "resnet8": resnet8, "gpt-mini": gpt_mini}[
        name
    ]()
    x, target = jnp.asarray(x), jnp.asarray(target)

    def update(params, state, key, x, target):
        key, sub = jax.random.split(key)
        loss = lambda p: optax.softmax_cross_entropy_with_integer_labels(
            forward(p, x, sub), target
        ).mean()
        change, state = optimizer.update(jax.grad(loss)(params), state, params)
        return optax.apply_updates(params, change), state, key

    step = jax.jit(update, donate_argnums=(0, 1))
    carried = jax.block_until_ready(
        step(params, optimizer.init(params), jax.random.key(0), x, target)
    )
    first = timing.since_start()

    def advance(i):
        global carried
        carried = step(*carried, x, target)

    ms = timing.median_ms(advance, lambda: jax.block_until_ready(carried))
    results = dict(ms=ms, first_step_s=first, peak_mib=timing.peak_mib())
    print(json.dumps(dict(workload=name, version=jax.__version__, **results)), flush=True)
