"""Layers against PyTorch's: their parameters, outputs, gradients and ten steps, in f64."""

import numpy as np
import pytest
import scull

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def array(x):
    return np.from_dlpack(x)


def compare(ours, module, theirs, *inputs):
    """An input that is a tuple stands for random values of that shape, of unknown samples."""
    torch.manual_seed(0)
    module = nn.ModuleDict({"layer": module}).double()
    given = [torch.randn(x, dtype=torch.float64) if type(x) is tuple else x for x in inputs]
    for x in given:
        x.requires_grad_(x.is_floating_point())
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.1 * torch.randn_like(weight)
    wanted = theirs(module.layer, *given)
    target = torch.randn_like(wanted)
    arrays = {f"x{i}": x.detach().numpy() for i, x in enumerate(given)}

    g = scull.Graph()
    types = {torch.float64: "f64", torch.int64: "i64", torch.bool: "bool"}
    values = [
        g.input(name, types[x.dtype], [f"{name} samples", *x.shape[1:]])
        for name, x in zip(arrays, given, strict=True)
    ]
    for value, x in zip(values, given, strict=True):
        if x.requires_grad:
            g.want_gradient(value)
    y = ours(g, *values)
    g.output("y", y)
    g.minimize(g.squared_error(y, g.constant(target.numpy())))
    model = scull.Model(g, "sgd", 0.1)
    weights = dict(module.named_parameters())
    assert sorted(model.weights) == sorted(weights)
    for name, weight in weights.items():
        model.weights[name] = weight.detach().numpy()

    def close(got, due):
        np.testing.assert_allclose(array(got), due.detach().numpy(), rtol=1e-9, atol=1e-11)

    model.backward(arrays)
    F.mse_loss(wanted, target).backward()
    close(model.outputs["y"], wanted)
    for name, x in [*weights.items(), *zip(arrays, given, strict=True)]:
        if x.requires_grad:
            close(model.gradients[name], x.grad)
    if not weights:
        return
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for _ in range(10):
        optimizer.zero_grad()
        loss = F.mse_loss(theirs(module.layer, *given), target)
        loss.backward()
        optimizer.step()
        assert model.step(arrays).loss == pytest.approx(loss.item(), rel=1e-9)
    for name, weight in weights.items():
        close(model.weights[name], weight)


def joined(y, states, flatten, concat):
    return concat([flatten(y), *(flatten(state.transpose(0, 1)) for state in states)])


@pytest.mark.parametrize("kind", ["lstm", "gru"])
@pytest.mark.parametrize(("layers", "bidirectional"), [(1, False), (2, True)])
@pytest.mark.parametrize("lengths", [[5, 5, 5], [2, 5, 1]])
def test_torch_recurrent(kind, layers, bidirectional, lengths):
    is_lstm, is_ragged = kind == "lstm", min(lengths) < 5

    def ours(g, x, own_lengths, *first):
        first = [state.transpose(0, 1) for state in first]
        y, last = getattr(g, kind)(
            "layer",
            x,
            4,
            tuple(first) if is_lstm else first[0],
            layers=layers,
            bidirectional=bidirectional,
            lengths=own_lengths if is_ragged else None,
        )
        last = last if is_lstm else [last]
        return joined(y, last, lambda x: x.flatten(1), lambda parts: g.concat(parts, 1))

    def theirs(layer, x, own_lengths, *first):
        first = [state.transpose(0, 1).contiguous() for state in first]
        x = nn.utils.rnn.pack_padded_sequence(x, own_lengths, True, False)
        y, last = layer(x, tuple(first) if is_lstm else first[0])
        y, last = nn.utils.rnn.pad_packed_sequence(y, True)[0], last if is_lstm else [last]
        return joined(y, last, lambda x: x.flatten(1), lambda parts: torch.cat(parts, 1))

    module = getattr(nn, kind.upper())(6, 4, layers, batch_first=True, bidirectional=bidirectional)
    states = [(3, layers * (1 + bidirectional), 4)] * (1 + is_lstm)
    compare(ours, module, theirs, (3, 5, 6), torch.tensor(lengths), *states)


def call(layer, *inputs):
    return layer(*inputs)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2},
        {"stride": (2, 3), "padding": (1, 0), "output_padding": (1, 2), "groups": 2},
        {"dilation": 2, "padding": 2, "bias": False},
    ],
)
def test_torch_conv_transpose(options):
    compare(
        lambda g, x: g.conv_transpose("layer", x, 6, (3, 2), **options),
        nn.ConvTranspose2d(4, 6, (3, 2), **options),
        call,
        (2, 4, 5, 7),
    )


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic", "bilinear!", "bicubic!"])
@pytest.mark.parametrize("to", [2, 1.7, 0.5, (9, 4), (1, 7)])
def test_torch_resize(mode, to):
    mode, corners = mode.strip("!"), mode.endswith("!")
    size, scale = (to, None) if type(to) is tuple else (None, to)
    compare(
        lambda g, x: x.resize(size, scale=scale or 0, mode=mode, align_corners=corners),
        nn.Upsample(size, scale, mode, corners or None),
        call,
        (2, 3, 5, 7),
    )


@pytest.mark.parametrize("shape", [(3, 6, 4, 5), (3, 6, 7), (3, 6)])
def test_torch_group_norm(shape):
    compare(lambda g, x: g.group_norm("layer", x, 2), nn.GroupNorm(2, 6), call, shape)


def test_torch_take_along_axis():
    compare(
        lambda g, x, ids: x.take_along_axis(ids, 1),
        nn.Identity(),
        lambda _, x, ids: x.gather(1, ids),
        (3, 4, 5),
        torch.randint(4, (3, 9, 5)),
    )


def test_torch_ignored_label():
    compare(
        lambda g, x, labels: g.cross_entropy(x, labels.ignore_label(255)).sum(0, keep=True),
        nn.CrossEntropyLoss(ignore_index=255, reduction="none"),
        lambda layer, x, labels: layer(x, labels).sum(0, keepdim=True),
        (4, 3),
        torch.tensor([2, 255, 0, 255]),
    )


SEEN = torch.arange(5) < torch.tensor([[5], [2], [4]])
LATER = torch.ones(5, 5, dtype=torch.bool).triu(1)
NEARLY_NONE = 1e-15  # it drops nothing, but takes the way of a dropout


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("has_memory", [False, True])
@pytest.mark.parametrize("dropout", [0, NEARLY_NONE])
def test_torch_multi_head_attention(causal, has_memory, dropout):
    def ours(g, x, seen, memory=None):
        return g.multi_head_attention(
            "layer", x, 2, memory=memory, mask=seen[:, None, None], causal=causal, dropout=dropout
        )

    def theirs(layer, x, seen, memory=None):
        memory = x if memory is None else memory
        return layer(x, memory, memory, ~seen, attn_mask=LATER if causal else None)[0]

    module = nn.MultiheadAttention(6, 2, batch_first=True)
    compare(ours, module, theirs, (3, 5, 6), SEEN, *[(3, 5, 6)] * has_memory)


@pytest.mark.parametrize("like_gpt", [False, True])
def test_torch_transformer_block(like_gpt):
    def ours(g, x, seen):
        return g.transformer_block(
            "layer",
            x,
            2,
            mask=seen[:, None, None],
            causal=like_gpt,
            gelu=like_gpt,
            norm_first=like_gpt,
        )

    def theirs(layer, x, seen):
        return layer(x, LATER if like_gpt else None, ~seen)

    activation = "gelu" if like_gpt else "relu"
    module = nn.TransformerEncoderLayer(
        6, 2, 24, 0, activation, batch_first=True, norm_first=like_gpt
    )
    compare(ours, module, theirs, (3, 5, 6), SEEN)


def test_torch_first_values():
    g = scull.Graph()
    x, image = g.input("x", "f32", [1, 2, 96]), g.input("image", "f32", [1, 24, 2, 2])
    g.lstm("a", x, 400), g.gru("b", x, 400), g.transformer_block("c", x, 2)
    g.conv_transpose("d", image, 600, 3, groups=2), g.group_norm("e", image, 2)
    modules = {
        "a": nn.LSTM(96, 400),
        "b": nn.GRU(96, 400),
        "c": nn.TransformerEncoderLayer(96, 2, 384),
        "d": nn.ConvTranspose2d(24, 600, 3, groups=2),
        "e": nn.GroupNorm(2, 24),
    }
    weights = scull.Model(g).weights
    for name, due in nn.ModuleDict(modules).state_dict().items():
        got = array(weights[name])
        assert got.shape == due.shape
        assert np.abs(got).max() == pytest.approx(due.abs().max().item(), rel=0.1), name
        assert got.std() == pytest.approx(due.std(correction=0).item(), rel=0.2), name
