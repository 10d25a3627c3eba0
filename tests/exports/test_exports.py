"""Exported models train as in their own frameworks, and come back as sound ONNX files.

SCULL_EXPORTS is the folder that the from_*.py scripts have filled. tests/onnx must be on the path.
"""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from cases import BATCH, RATE, STEPS, TORCH_EXPORTS, TORCH_MODELS
from libscull import Library
from running import run_checked
from safetensors.numpy import load_file

import onnx

FOLDER = Path(os.environ["SCULL_EXPORTS"])
CASES = [f"{m}-{way}" for m in TORCH_MODELS for way in TORCH_EXPORTS]
CASES += ["paddle", "sklearn", "sklearn-binary"]
PLAIN_SGD = ("--optimizer", "sgd", "--batch", BATCH, "--no-shuffle")


def scull(*arguments):
    command = [os.environ["SCULL"], *map(str, arguments), "--threads", "1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def train(case, run, rate, steps, *options, precision="f64"):
    files = ("--model", FOLDER / case / "model.onnx", "--data", FOLDER / case / "data.npz")
    length = ("--lr", rate, "--steps", steps, "--precision", precision)
    scull("train", *files, "--out", run, *PLAIN_SGD, *length, *options)
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line], load_file(run / "model.safetensors")


def inspect(case, *options):
    return scull(
        "inspect", FOLDER / case / "model.onnx", "--data", FOLDER / case / "data.npz", *options
    )


def are_alike(ours, theirs):
    """An export may transpose a weight, reorder its gates, or keep only the rows that are used."""
    size = max(ours.size, theirs.size)
    a, b = (np.sort(np.pad(x.ravel(), (0, size - x.size))) for x in (ours, theirs))
    return np.abs(a - b).max() <= 1e-4 * np.abs(b).max() + 1e-9


@pytest.mark.parametrize("case", CASES)
def test_gradients_and_losses_match(case, tmp_path):
    losses, _ = train(case, tmp_path / "five", RATE, STEPS)
    np.testing.assert_allclose(losses, np.load(FOLDER / case / "losses.npy"), rtol=1e-4)

    before, after = (train(case, tmp_path / f"rate{rate}", rate, 1)[1] for rate in (0, 1))
    ours = {
        k: before[k] - after[k]
        for k in before
        if not any(s in k for s in ("running_", ".w_1", ".w_2"))
    }
    theirs = dict(np.load(FOLDER / case / "gradients.npz"))
    if case in ("lstm-legacy", "lstm-dynamo"):  # a layer's two biases are one tensor
        for layer in "01":
            pair = [theirs.pop(f"lstm.bias_{side}_l{layer}") for side in ("ih", "hh")]
            theirs[layer] = np.concatenate(pair)
    assert len(ours) == len(theirs)
    for name, gradient in theirs.items():
        if case.endswith("whole") and name in ours:
            np.testing.assert_allclose(
                ours[name], gradient, atol=1e-4 * np.abs(gradient).max() + 1e-9
            )
        assert any(are_alike(x, gradient) for x in ours.values()), name


@pytest.mark.parametrize("case", CASES)
def test_export_gives_the_runs_outputs(case, tmp_path):
    run, tuned, data = tmp_path / "run", tmp_path / "tuned.onnx", FOLDER / case / "data.npz"
    train(case, run, RATE, STEPS, precision="f32")
    scull("export", run, "--out", tuned)
    scull("predict", run, "--data", data, "--out", tmp_path / "ours.npz")
    old, new = onnx.load(FOLDER / case / "model.onnx"), onnx.load(tuned)
    onnx.checker.check_model(new, full_check=True)
    assert (new.graph.input, new.graph.output) == (old.graph.input, old.graph.output)
    assert (new.producer_name, new.opset_import) == (old.producer_name, old.opset_import)
    assert all(pair in new.metadata_props for pair in old.metadata_props)

    session = onnxruntime.InferenceSession(tuned)
    theirs = session.run(None, {x.name: np.load(data)[x.name][:2] for x in session.get_inputs()})[
        -1
    ]
    if case.startswith("sklearn"):  # of two classes, Scull gives the second's alone
        theirs = [list(row.values())[case.endswith("binary") :] for row in theirs]
    ends_in_probabilities = case.split("-")[0] in ("mlp", "embedding", "sklearn")
    ours = np.load(tmp_path / "ours.npz")["probabilities" if ends_in_probabilities else "output"]
    np.testing.assert_allclose(ours[:2].ravel(), np.ravel(theirs), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", [case for case in CASES if not case.startswith("sklearn")])
def test_a_graph_around_a_model_exports(case, tmp_path):
    """The file has the model's nodes written anew, with its batch freed and its weights apart."""
    old, new = FOLDER / case / "model.onnx", tmp_path / "new.onnx"
    c = Library()
    name = onnx.load(old).graph.output[0].name
    imported = c.make("onnx_open", c.context, bytes(old), None)
    g = c.graph_new(c.context)
    y = c.onnx_value(g, imported, name)
    c.output(g, "square", c.mul(g, y, y))
    net = c.make("model_new", g, None)
    c.onnx_export(net, bytes(new), None)
    c.model_free(net)
    c.graph_free(g)
    c.onnx_free(imported)

    data = dict(np.load(FOLDER / case / "data.npz"))
    theirs = run_checked(new, {k: x[:3] for k, x in data.items() if k != "target"})["square"]
    np.savez(tmp_path / "two.npz", **{k: x[:2] for k, x in data.items()})
    scull("predict", old, "--data", tmp_path / "two.npz", "--out", tmp_path / "ours.npz")
    ours = np.load(tmp_path / "ours.npz")[name] ** 2
    np.testing.assert_allclose(theirs[:2], ours, rtol=1e-3, atol=1e-4)
    before, after = inspect(case), scull("inspect", new, "--data", FOLDER / case / "data.npz")
    assert after["trained_parameters"] == before["trained_parameters"]
    assert after["fusions"].keys() == before["fusions"].keys()


@pytest.mark.parametrize("way", TORCH_EXPORTS)
@pytest.mark.parametrize("model", ["vit", "bert", "gpt2", "llama"])
def test_attention_is_fused(model, way):
    assert "attention_gradient" in inspect(f"{model}-{way}")["plan"]
    assert "attention_gradient" not in inspect(f"{model}-{way}", "--keep", "spelling")["plan"]


@pytest.mark.parametrize("options", [(), ("--keep", "spelling")])
@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_a_row_that_is_all_masked_stays_finite(precision, options, tmp_path):
    data = dict(np.load(FOLDER / "gpt2-legacy" / "data.npz"))
    data["attention_mask"][:, :3] = 0
    np.savez(tmp_path / "padded.npz", **data)
    options += ("--data", tmp_path / "padded.npz")
    losses, _ = train("gpt2-legacy", tmp_path / "run", RATE, 2, *options, precision=precision)
    assert len(losses) == 2
    assert all(4 < loss < 6 for loss in losses)


def test_decisions_can_be_overruled():
    def count(*options):
        return inspect("llama-legacy", *options)["trained_parameters"]

    usual = count()
    assert count("--keep", "copies") == usual + 96 * 32
    assert count("--keep", "merged") == usual - 4 * 32
    assert count("--as-constant", "*.q_proj.weight") == usual - 2 * 32 * 32
    assert count("--train", "net.model.layers.1.self_attn.k_proj.weight") == 32 * 16
    frequencies = next(
        x["name"] for x in inspect("llama-legacy")["tensors"] if "rotary" in x["name"]
    )
    assert count("--as-parameter", frequencies) == usual + 12 * 8


def test_a_fixed_batch_accumulates(tmp_path):
    losses, _ = train("vit-legacy", tmp_path / "run", RATE, STEPS, "--keep", "batch")
    np.testing.assert_allclose(losses, np.load(FOLDER / "vit-legacy" / "losses.npy"), rtol=1e-4)


def test_a_folded_batch_norm_is_reported():
    for way in TORCH_EXPORTS:
        is_reported = any("folded" in note for note in inspect(f"resnet18-{way}")["notes"])
        assert is_reported != way.endswith("whole")


def test_a_decoders_other_inputs_are_made(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 18]>
        decoder (int64[B,T] input_ids, int64[B,T] position_ids, int64[B,S] attention_mask,
                 float[B,1,P,2] past_keys) => (float[B,T,2] logits)
        <float[3,2] table = {1, 2, 3, 5, 8, 13}, int64[1] one = {1}> {
            ids = Add(input_ids, position_ids)
            seen = Mul(ids, attention_mask)
            rows = Gather(table, seen)
            past = Squeeze(past_keys, one)
            logits = Concat<axis = 1>(past, rows)
        }""")
    onnx.save(model, tmp_path / "decoder.onnx")
    ids, data = np.array([[0, 0], [1, 1]]), tmp_path / "data.npz"
    np.savez(data, input_ids=ids, target=ids)
    files = ("--model", tmp_path / "decoder.onnx", "--data", data, "--out", tmp_path / "run")
    scull("train", *files, "--lr", 0, "--steps", 1)
    scull("predict", tmp_path / "run", "--data", data, "--out", tmp_path / "ours.npz")
    assert np.load(tmp_path / "ours.npz")["output"].tolist() == [
        [[1, 2], [3, 5]],
        [[3, 5], [8, 13]],
    ]
