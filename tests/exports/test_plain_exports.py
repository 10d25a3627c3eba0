"""What torch.onnx.export's own files hold is enough to train these as PyTorch does, or else the
command stops and says what is missing."""

import copy

import awkward
import numpy as np
import pytest
import torch
from beside_torch import command, save_data, succeeds, train_in_scull, train_in_torch
from cases import TORCH_EXPORTS
from from_torch import export
from torch import nn
from torch.nn import functional
from torch.nn.utils import prune
from zoo import CLASSES, ITEMS, labels

NEWER, OLDER = ("dynamo", "dynamo-whole"), ("legacy", "legacy-whole")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)


class Net(nn.Module):
    """`body` takes the module and the input. Its result is averaged to [batch, width]."""

    def __init__(self, body, width, **parts):
        super().__init__()
        self.body, self.head = body, nn.Linear(width, CLASSES)
        for name, part in parts.items():
            is_buffer = torch.is_tensor(part) and not isinstance(part, nn.Parameter)
            (self.register_buffer if is_buffer else self.__setattr__)(name, part)

    def forward(self, x):
        h = self.body(self, x)
        return self.head(h.mean(1) if h.dim() == 3 else h)


def case(body, shape, **parts):
    return Net(body, shape[-1], **parts), {"x": torch.randn(ITEMS, *shape)}, labels()


def called_thrice(width=40, bias=True):
    layer = nn.Linear(width, width, bias)
    return case(lambda m, x: m.a(m.a(m.a(x).tanh()).tanh()), (3, width), a=layer)


def small_and_called_thrice():
    return called_thrice(6, bias=False)


def in_turn(m, x):
    return m.b(m.a(x).tanh())


def one_weight_in_two_layers(width=40, bias=True):
    a, b = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
    b.weight = a.weight
    return case(in_turn, (3, width), a=a, b=b)


def one_small_weight_in_two_layers():
    return one_weight_in_two_layers(6)


def one_weight_and_no_bias():
    return one_weight_in_two_layers(bias=False)


def one_weight_on_two_ranks():
    return case(lambda m, x: m.a(m.a(x).tanh().mean(1)), (3, 6), a=nn.Linear(6, 6))


def clones():
    layer = nn.Linear(6, 6)
    return case(in_turn, (3, 6), a=layer, b=copy.deepcopy(layer))


def albert():
    net, inputs, targets = awkward.albert(0.0)
    return Published(net), inputs, targets


class Published(nn.Module):
    def __init__(self, net):
        super().__init__()
        self.net = net

    def forward(self, input_ids, attention_mask):
        return self.net(input_ids, attention_mask).logits


def straight_through():
    def body(m, x):
        h = m.a(x)
        return h + (h.round() - h).detach()

    return case(body, (8,), a=nn.Linear(8, 8))


def nearest_code():
    def body(m, x):
        h = m.a(x)
        code = m.codes((h @ m.codes.weight.T).argmax(1))
        return h + (code - h).detach() + code

    return case(body, (8,), a=nn.Linear(8, 8), codes=nn.Embedding(5, 8))


def plain_difference():
    return case(lambda m, x: (h := m.a(x)) + (h.tanh() - h), (8,), a=nn.Linear(8, 8))


def biases_of_zeros():
    def body(m, x):
        return m.b(m.a(m.a(m.up(m.down(x)).tanh().mean(1)).tanh()))

    parts = {"down": nn.Conv1d(2, 4, 3), "up": nn.ConvTranspose1d(4, 2, 3, groups=2)}
    parts |= {"a": nn.Linear(8, 8), "b": nn.Linear(8, 8)}
    for layer in parts.values():
        nn.init.zeros_(layer.bias)
    return case(body, (2, 8), **parts)


def class_token_of_zeros():
    def body(m, x):
        return m.a(torch.cat([m.class_token.expand(x.shape[0], -1, -1), x], 1)).tanh()

    return case(body, (3, 8), a=nn.Linear(8, 8), class_token=nn.Parameter(torch.zeros(1, 1, 8)))


def detached_backbone(shape=(8,)):
    return case(
        lambda m, x: m.b(m.a(x).relu().detach()), shape, a=nn.Linear(8, 8), b=nn.Linear(8, 8)
    )


def detached_sequence():
    return detached_backbone((3, 8))


def detached_side(shape=(8,)):
    def body(m, x):
        h = m.a(x)
        return h.detach() * h + functional.linear(h, m.a.weight.detach())

    return case(body, shape, a=nn.Linear(8, 8))


def detached_side_of_a_sequence():
    return detached_side((3, 8))


def commitment():
    def body(m, x):
        a, b = m.a(x), m.b(x)
        return (a - b.detach()) ** 2 + 0.25 * (a.detach() - b) ** 2

    return case(body, (8,), a=nn.Linear(8, 8), b=nn.Linear(8, 8))


def without_gradient():
    def body(m, x):
        with torch.no_grad():
            return m.a(x).relu()

    return case(body, (8,), a=nn.Linear(8, 8))


def padding_row():
    net = Net(lambda m, x: m.table(x), 4, table=nn.Embedding(6, 4, padding_idx=0))
    return net, {"x": torch.randint(6, (ITEMS, 5))}, labels()


def small_tied_table():
    net = Net(lambda m, x: m.out(m.table(x)), 6, table=nn.Embedding(6, 4), out=nn.Linear(4, 6))
    net.out.weight = net.table.weight
    return net, {"x": torch.randint(6, (ITEMS, 5))}, labels()


def pruned():
    parts = {"mean": torch.randn(8), "inv_std": torch.rand(8) + 1, "a": nn.Linear(8, 8)}
    prune.l1_unstructured(parts["a"], "weight", 0.5)
    parts["a"].weight = parts["a"].weight.detach()  # so that it can be copied
    return case(lambda m, x: m.a((x - m.mean) * m.inv_std), (8,), **parts)


def unnamed_buffer():
    return case(lambda m, x: m.a(x) * m.factor, (8,), a=nn.Linear(8, 8), factor=torch.rand(8) + 1)


def folded_buffers():
    def body(m, x):
        return functional.linear(m.a(x) * m.spread.sqrt().view(1, 1, 8), m.mixing)

    parts = {"spread": torch.rand(8) + 1, "mixing": torch.randn(8, 8)}
    return case(body, (3, 8), a=nn.Linear(8, 8), **parts)


def buffer_equal_to_a_weight():
    parts = {"norm": nn.LayerNorm(8, bias=False), "ones": torch.ones(8)}
    return case(lambda m, x: m.norm(x) * m.ones.exp().log() * m.ones, (8,), **parts)


def exported(build, way):
    model, inputs, targets = build()
    export(model, inputs, way, "net.onnx")
    save_data(inputs, targets)
    return model.train().double(), inputs, targets


def each(table):
    pairs = [(build, way) for ways, builds in table for build in builds for way in ways]
    return pytest.mark.parametrize("build, way", pairs, ids=lambda x: getattr(x, "__name__", x))


SHARING = (called_thrice, small_and_called_thrice, one_weight_in_two_layers, clones)
SHARING += (one_small_weight_in_two_layers, one_weight_on_two_ranks, small_tied_table)


@each(
    [
        (TORCH_EXPORTS, (*SHARING, padding_row)),
        (
            TORCH_EXPORTS,
            (albert, biases_of_zeros, straight_through, nearest_code, plain_difference),
        ),
        (NEWER, (detached_backbone, detached_sequence, detached_side)),
        (NEWER, (one_weight_and_no_bias, unnamed_buffer, folded_buffers, buffer_equal_to_a_weight)),
        (NEWER, (detached_side_of_a_sequence, class_token_of_zeros)),
        (TORCH_EXPORTS, (pruned,)),
        (("dynamo-whole",), (commitment,)),
    ]
)
def test_losses_are_pytorchs(build, way):
    model, inputs, targets = exported(build, way)
    wanted, _ = train_in_torch(model, inputs, targets, weight_decay=0.5)
    losses, _ = train_in_scull(targets, 0.05, 5, "--weight-decay", 0.5)
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)


@each(
    [
        (("legacy",), (one_weight_and_no_bias,)),
        (OLDER, (unnamed_buffer,)),
        (NEWER, (without_gradient,)),
        (("dynamo",), (commitment,)),
    ]
)
def test_what_the_file_leaves_open_is_refused(build, way):
    exported(build, way)
    done = command("train", "--model", "net.onnx", "--data", "data.npz", "--out", "run")
    assert done.returncode == 1
    assert "might not train as in PyTorch" in done.stderr and "scull.from_torch" in done.stderr


@pytest.mark.parametrize("way", TORCH_EXPORTS)
def test_a_folded_batch_norm_is_reported_beside_another_norm(way):
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.LayerNorm(4)]
    export(nn.Sequential(*layers), {"x": torch.randn(2, 3, 3, 3)}, way, "net.onnx")
    notes = [note for note in succeeds("inspect", "net.onnx")["notes"] if "folded" in note]
    assert len(notes) == (not way.endswith("whole"))
    assert all("batch norm was folded" in note and "scull.from_torch" in note for note in notes)


@pytest.mark.parametrize("way", TORCH_EXPORTS)
def test_a_vae_trains(way):
    def body(m, x):
        mean, log_deviation = m.a(x).chunk(2, 1)
        return mean + torch.randn_like(mean) * log_deviation.exp()

    model, inputs, targets = exported(lambda: case(body, (8,), a=nn.Linear(8, 16)), way)
    save_data(inputs, targets, 4)
    ours = np.array(train_in_scull(targets, 0, 400)[0])
    theirs = np.array(
        [
            functional.cross_entropy(model(inputs["x"][:4].double()), targets[:4]).item()
            for _ in range(400)
        ]
    )
    assert ours.std() == pytest.approx(theirs.std(), 0.2)
    assert abs(ours.mean() - theirs.mean()) < 0.3 * theirs.std()
