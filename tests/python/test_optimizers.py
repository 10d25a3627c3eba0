"""Ten steps of each optimizer, and of a GAN's two, against PyTorch's."""

import inspect

import numpy as np
import pytest
import scull

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def copy_weights(module, model):
    for name in model.weights:
        model.weights[name] = module.state_dict()[name].numpy()


def assert_same_weights(module, model, tolerance=1e-9):
    for name, weight in model.weights.items():
        due = module.state_dict()[name].numpy()
        np.testing.assert_allclose(
            np.from_dlpack(weight), due, rtol=0, atol=tolerance, err_msg=name
        )


def ten_steps(name, options, make_theirs, tolerance=1e-9):
    torch.manual_seed(0)
    layers = [nn.Embedding(9, 6), nn.Linear(6, 12), nn.Linear(12, 5), nn.Linear(5, 3)]
    net, ids, labels = (
        nn.Sequential(*layers).double(),
        torch.randint(9, [40]),
        torch.randint(3, [40]),
    )
    g = scull.Graph()
    x = g.embedding("0", g.constant(ids.numpy()), 9, 6)
    for i in 1, 2, 3:
        x = g.linear(str(i), x.tanh(), layers[i].out_features)
    g.minimize(g.cross_entropy(x, g.constant(labels.numpy())))
    model = scull.Model(g, name, 0.01, precision="f64", weight_decay=0.1, **options)
    copy_weights(net, model)
    theirs = make_theirs(net)
    for _ in range(10):
        net.zero_grad()
        x = layers[0](ids)
        for layer in layers[1:]:
            x = layer(x.tanh())
        F.cross_entropy(x, labels).backward()
        for optimizer in theirs:
            optimizer.step()
        model.step()
    assert_same_weights(net, model, tolerance)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Adam", {}),
        ("Adam", {"betas": (0.5, 0.9)}),
        ("RMSprop", {}),
        ("RMSprop", {"alpha": 0.9, "momentum": 0.5}),
    ],
)
def test_torch_optimizer(name, options):
    kind = getattr(torch.optim, name)
    ten_steps(
        name.lower(),
        options,
        lambda net: [kind(net.parameters(), 0.01, weight_decay=0.1, **options)],
    )


@pytest.mark.parametrize("in_f64", [False, True])
def test_torch_muon(monkeypatch, in_f64):
    """PyTorch always orthogonalizes in bf16. The weights move by about 0.03."""
    if in_f64:
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
        assert ".bfloat16()" in inspect.getsource(inspect.getmodule(torch.optim.Muon.step))

    def make_theirs(net):
        hidden = [net[1].weight, net[2].weight]
        others = [x for x in net.parameters() if all(x is not matrix for matrix in hidden)]
        muon = torch.optim.Muon(hidden, 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
        return [muon, torch.optim.AdamW(others, 0.01, weight_decay=0.1)]

    ten_steps("muon", {}, make_theirs, 1e-9 if in_f64 else 3e-3)


def test_torch_gan():
    torch.manual_seed(0)
    maker = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    judge = nn.Sequential(nn.Linear(2, 4), nn.LayerNorm(4), nn.Linear(4, 1))
    net = nn.ModuleDict({"maker": maker, "judge": judge}).double()
    noise, real = torch.randn(8, 3).double(), torch.randn(8, 2).double()

    g = scull.Graph()
    fake = g.linear("maker.0", g.input("noise", "f32", [8, 3]), 4)
    fake = g.linear("maker.2", g.batch_norm("maker.1", fake), 2)

    def loss(x, label):
        logits = g.linear("judge.2", g.layer_norm("judge.1", g.linear("judge.0", x, 4)), 1)
        return g.binary_cross_entropy(logits, g.full([8, 1], label))

    fooled, judged = loss(fake, 1), loss(g.input("real", "f32", [8, 2]), 1) + loss(fake, 0)
    model = scull.Model(g, precision="f64")
    copy_weights(net, model)
    first = scull.Model(scull.Part(model, "judge.*", judged), "rmsprop", 0.01, precision="f64")
    second = scull.Model(scull.Part(model, "maker.*", fooled), "sgd", 0.1, precision="f64")
    optimizers = (
        torch.optim.RMSprop(judge.parameters(), 0.01),
        torch.optim.SGD(maker.parameters(), 0.1),
    )

    def due(x, label):
        return F.binary_cross_entropy_with_logits(judge(x), torch.full([8, 1], label).double())

    for _ in range(10):
        first.step(noise=noise.numpy(), real=real.numpy())
        second.step(noise=noise.numpy())
        made = maker(noise)
        net.zero_grad(), (due(real, 1) + due(made.detach(), 0)).backward(), optimizers[0].step()
        net.zero_grad(), due(made, 1).backward(), optimizers[1].step()
    assert_same_weights(net, model)
