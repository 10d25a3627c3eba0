"""A file from scull.from_torch trains as its module does. The package must be on the path."""

import logging
import re
from pathlib import Path

import awkward
import numpy as np
import onnxruntime
import pytest
import scull
import torch
from beside_torch import (
    assert_close,
    loss_of,
    result_of,
    save_data,
    succeeds,
    train_in_scull,
    train_in_torch,
    weights_of,
)
from cases import BATCH
from torch import nn

import onnx

each_model = pytest.mark.parametrize("build", awkward.MODELS, ids=lambda build: build.__name__)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    torch.set_num_threads(1)


def written(build, p):
    """Gives the model in f64, in the mode that it trains in."""
    model, inputs, labels = build(p)
    modes = [part.training for part in model.modules()]
    state = {name: x.clone() for name, x in model.state_dict().items()}
    scull.from_torch(model, {name: x[:3] for name, x in inputs.items()}, "net.onnx")
    assert modes == [part.training for part in model.modules()]
    assert all(torch.equal(x, state[name]) for name, x in model.state_dict().items())
    plain = (x for part in model.modules() for x in vars(part).values() if torch.is_tensor(x))
    assert all(type(x) is torch.Tensor for x in plain)
    onnx.checker.check_model("net.onnx", full_check=True)
    return (model if model.training else model.train()).double(), inputs, labels


def assert_same_results(path, run, model, inputs):
    """Of the file in ONNX Runtime and of the run in Scull, in evaluation."""
    modes = {part: part.training for part in model.modules()}
    wanted = result_of(model.eval(), inputs, slice(None)).detach().numpy()
    for part, training in modes.items():
        part.training = training
    session = onnxruntime.InferenceSession(path)
    theirs = session.run(None, {name: x.numpy() for name, x in inputs.items()})[0]
    np.testing.assert_allclose(theirs, wanted, rtol=1e-3, atol=1e-4)
    np.savez("all.npz", **inputs)
    succeeds("predict", run, "--data", "all.npz", "--out", "y.npz")
    results = dict(np.load("y.npz"))
    assert_close(results.get("output", results.get("logits")).reshape(wanted.shape), wanted)


@each_model
def test_gradients_and_losses_are_pytorchs(build):
    model, inputs, labels = written(build, 0.0)
    save_data(inputs, labels)
    wanted, gradients = train_in_torch(model, inputs, labels, weight_decay=0.1)
    losses, run = train_in_scull(labels, 0.05, 5, "--weight-decay", 0.1)
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)

    state = model.state_dict()
    for name, x in weights_of(run).items():
        assert_close(x, state[name].numpy(), name)
    listed = succeeds("inspect", run)["weights"]
    assert {x["name"] for x in listed if x["trained"]} == gradients.keys()
    before, after = (weights_of(train_in_scull(labels, rate, 1)[1]) for rate in (0, 1))
    for name, gradient in gradients.items():
        assert_close(before[name] - after[name], gradient, name)

    succeeds("export", run, "--out", "tuned.onnx")
    onnx.checker.check_model("tuned.onnx", full_check=True)
    assert_same_results("tuned.onnx", run, model, inputs)
    again = train_in_scull(labels, model="tuned.onnx")[0]
    np.testing.assert_allclose(again, train_in_torch(model, inputs, labels)[0], 1e-4)


@each_model
def test_dropout_is_kept(build):
    """One batch's loss varies as much as in PyTorch, about the same mean; in evaluation it is
    fixed."""
    draws = 400
    model, inputs, labels = written(build, 0.3)
    assert_same_results("net.onnx", "net.onnx", model, inputs)
    save_data(inputs, labels, BATCH)
    ours = np.array(train_in_scull(labels, 0, draws)[0])
    with torch.no_grad():
        theirs = np.array([loss_of(model, inputs, labels).item() for _ in range(draws)])
    assert ours.std() == pytest.approx(theirs.std(), 0.3)
    assert abs(ours.mean() - theirs.mean()) < 0.3 * theirs.std()


class Calling(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer or nn.Linear(4, 4)

    def forward(self, x):
        return self.function(self.layer(x))


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.view_as(x)

    @staticmethod
    def backward(_, gradient):
        return -gradient


def hooked(x):
    x.register_hook(torch.neg)
    return x


def rounded_in_place(x):
    x.data = x.data.round()
    return x


def test_what_no_file_holds_is_refused():
    masked, clipped = Calling(torch.relu), Calling(torch.relu)
    masked.layer.weight.register_hook(torch.tril)
    clipped.layer.register_full_backward_hook(lambda _, given, __: given)
    x, ids = torch.randn(2, 4), torch.tensor([[0, 1], [1, 1]])
    for model, example, cause in [
        (Calling(Reversal.apply), x, "ReversalBackward"),
        (Calling(hooked), x, "register_hook"),
        (Calling(rounded_in_place), x, "unseen by autograd"),
        (masked, x, "'layer.weight'"),
        (clipped, x, "BackwardHook"),
        (nn.BatchNorm1d(4, momentum=None), x, "momentum=None"),
        (nn.Embedding(3, 4, max_norm=1), ids, "max_norm"),
        (nn.Embedding(3, 4, scale_grad_by_freq=True), ids, "scale_grad_by_freq"),
    ]:
        with pytest.raises(scull.Error, match=cause):
            scull.from_torch(model, example, "net.onnx")
    assert not list(Path().iterdir())


def test_a_layer_that_was_left_evaluating_is_named(caplog):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.Dropout()).eval())
    with caplog.at_level(logging.WARNING, "scull"):
        scull.from_torch(model, torch.randn(1, 4), "net.onnx")
    assert "'1' is in evaluation mode" in caplog.text
    assert not scull.Onnx("net.onnx").notes  # the example's batch of 1 is not fixed


def test_options_apply_to_a_marked_file():
    _, inputs, labels = written(awkward.frozen_backbone, 0.3)
    save_data(inputs, labels % 3)
    files = ("net.onnx", "--data", "data.npz")
    assert succeeds("inspect", *files, "--train", "0.0.*")["trained_parameters"] == 4 * 27 + 4
    assert succeeds("inspect", *files, "--lora", 2)["trained_parameters"] == 2 * (16 + 7)
    run = train_in_scull(labels, 0.05, 2, "--new-head")[1]
    succeeds("export", run, "--out", "tuned.onnx")
    onnx.checker.check_model("tuned.onnx", full_check=True)
    assert succeeds("inspect", "tuned.onnx")["trained_parameters"] == 3 * 17


def test_the_guide():
    guide = (Path(__file__).parents[2] / "docs/reference/onnx-training.md").read_text()
    (example,) = re.findall("```python(.*?)```", guide, re.S)
    x = torch.randn(64, 8)
    np.savez("data.npz", input=x, target=(x[:, 0] > 0).long())
    exec(example, {})
    assert scull.inspect("run")["trained_parameters"] == 32 * 2 + 32 * 2 + 2
    assert scull.predict("tuned.onnx", data="data.npz", out="y.npz")["outputs"] == 1
    with pytest.raises(scull.Error, match="a run's own files"):
        scull.from_torch(nn.Linear(8, 2), x, "run/onnx/model.onnx")


def test_large_tensors_go_beside_the_file(monkeypatch):
    monkeypatch.setattr("scull._torch_file.LARGEST_FILE", 0)
    model, inputs = nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 40)), awkward.features(40)
    scull.from_torch(model, inputs["x"], "net.onnx")
    assert Path("net.onnx.data").stat().st_size > 2 * 40 * 40 * 4 > Path("net.onnx").stat().st_size
    np.savez("data.npz", input=inputs["x"])
    scull.predict("net.onnx", data="data.npz", out="y.npz")
    assert_close(np.load("y.npz")["output"], model(inputs["x"]).detach().numpy())
