"""What an export says of its source decides how it trains. tests/exports has real ones."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from language_files import write_decoder, write_tokenizer
from onnx_files import classifier, model, node, tensor, value
from run_files import metrics, softmax, weights
from torch_files import (
    called,
    marked,
    marks,
    normal,
    older_pair,
    traced,
    two_modes,
    write,
    write_lossy_export,
)

TRAIN = "train --model net.onnx --data data.npz --out run --optimizer sgd --lr 1 --steps 1"
X, TARGET = normal(6, 4), np.arange(6) % 4


@pytest.fixture(autouse=True)
def data(scull):
    np.savez("data.npz", x=X, target=TARGET)


def after_a_step(scull, options=""):
    shutil.rmtree("run", ignore_errors=True)
    scull(f"{TRAIN} {options}")
    return weights("run")


def gradient_of_logits(logits):
    return (softmax(logits) - np.eye(logits.shape[1])[TARGET]) / len(TARGET)


def trained(scull, options=""):
    return {x["name"] for x in scull.json(f"inspect net.onnx {options}")["weights"] if x["trained"]}


def parameters(**more):
    return {"a.weight": "PARAMETER", "b.weight": "PARAMETER", **more}


# ---- Shared weights ----


def test_a_weight_that_is_stored_for_each_call_is_one(scull):
    write_lossy_export()
    assert scull.json("inspect net.onnx")["parameters"] == 6 * 5 + 5 * 5


@pytest.mark.parametrize("second, count", [("a", 1), ("b", 2)])
@pytest.mark.parametrize("stored", ["val_0", "val_1"])
def test_the_calls_tell_one_weight_from_two_equal_ones(scull, stored, second, count):
    nodes = [called("linear = MatMul x val_0", "linear", "%x, %p_a_weight", "a")]
    nodes.append(
        called(f"y = MatMul linear {stored}", "linear", f"%linear, %p_{second}_weight", "b")
    )
    write(nodes, dict.fromkeys(("val_0", stored), normal(4, 4)), kinds=parameters())
    assert len(trained(scull)) == count


@pytest.mark.parametrize("options", ["", "--freeze a.bias", "--as-constant a.bias"])
def test_a_dropped_bias_of_zeros_is_trained_and_exported(scull, options):
    layer = called("y = Gemm x a.weight", "linear", "%x, %p_a_weight, %p_a_bias", "a", transB=1)
    weight = normal(4, 4)
    write([layer], {"a.weight": weight}, kinds=dict.fromkeys(("a.weight", "a.bias"), "PARAMETER"))
    step = gradient_of_logits(X @ weight.T)
    after_a_step(scull, options)
    scull("export run --out tuned.onnx")
    scull("predict tuned.onnx --data data.npz --out p.npz")
    wanted = X @ (weight - step.T @ X).T - (0 if options else step.sum(0))
    np.testing.assert_allclose(np.load("p.npz")["y"], wanted, atol=1e-5)


def test_the_older_exporters_straight_through_estimator_passes_its_gradient(scull):
    nodes = [traced("a", "h = MatMul x a.weight"), node("q = Round h"), node("d = Sub q h")]
    weight = normal(4, 4)
    write([*nodes, node("y = Add h d")], {"a.weight": weight})
    wanted = weight - X.T @ gradient_of_logits((X @ weight).round())
    np.testing.assert_allclose(after_a_step(scull)["a.weight"], wanted, atol=1e-5)


def test_a_mask_that_the_older_exporter_folded_is_kept_or_asked_about(scull):
    pruned = np.triu(normal(4, 4))
    write([traced("a", "y = Gemm x onnx::Gemm_1")], {"onnx::Gemm_1": pruned})
    after = after_a_step(scull)["onnx::Gemm_1"]
    np.testing.assert_array_equal(after == pruned, pruned == 0)
    write([traced("a", "y = MatMul x onnx::MatMul_1")], {"onnx::MatMul_1": pruned})
    shutil.rmtree("run")
    scull.refuses(TRAIN, "zeros were pruned")
    assert after_a_step(scull, "--as-parameter a.weight")["onnx::MatMul_1"].all()


def test_the_older_exporters_names_and_biases_tell_the_same(scull):
    bias = normal(4)
    for second, biases, count in [
        ("a_1", (), 1),
        ("b", (bias, bias + 1), 3),
        ("b", (bias, bias), 4),
    ]:
        Path("net.onnx").write_bytes(older_pair(second, biases))
        assert len(trained(scull)) == count
    Path("net.onnx").write_bytes(older_pair("b"))
    scull.refuses(TRAIN, "'b.weight' might not train", "one weight or two", "scull.from_torch")
    assert len(after_a_step(scull, "--as-parameter b.weight")) == 2


# ---- Gradients that stop ----


@pytest.mark.parametrize("is_optimized", [True, False])
def test_a_detach_stops_the_gradient(scull, is_optimized):
    """h + (h.round() - h).detach()"""
    nodes = [called("h = MatMul x a.weight", "matmul", "%x, %p_a_weight")]
    nodes += [
        called("round = Round h", "round", "%h"),
        called("sub = Sub round h", "sub", "%round, %h"),
    ]
    if not is_optimized:
        nodes.append(called("detach = Identity sub", "detach", "%sub"))
    nodes.append(called(f"y = Add h {'sub' if is_optimized else 'detach'}", "add", "%h, %detach"))
    w = normal(4, 4)
    write(nodes, {"a.weight": w}, kinds={"a.weight": "PARAMETER"})
    wanted = w - X.T @ gradient_of_logits((X @ w).round())
    assert np.allclose(after_a_step(scull)["a.weight"], wanted, atol=1e-5)


def write_backbone(argument="%h", trace=""):
    nodes = [called("h = MatMul x a.weight", "matmul", "%x, %p_a_weight", trace=trace)]
    nodes.append(called("y = MatMul h b.weight", "matmul", f"{argument}, %p_b_weight"))
    write(nodes, {"a.weight": normal(4, 4), "b.weight": normal(4, 4) + 1}, kinds=parameters())


def test_a_detached_backbone_neither_moves_nor_decays(scull):
    write_backbone("%detach_3")
    stepped = after_a_step(scull, "--weight-decay 0.1")
    assert "a.weight" not in stepped  # a run leaves out just the frozen weights
    assert (stepped["b.weight"] != normal(4, 4) + 1).all()


def test_a_block_that_may_be_no_grad_is_refused(scull):
    write_backbone(trace='File "<eval_with_key>.2", line 5\n  h = torch.ops.aten.matmul(x, w)')
    scull.refuses(TRAIN, "'a.weight' might not train", "torch.no_grad")
    assert list(after_a_step(scull, "--freeze a.*")) == ["b.weight"]


@pytest.mark.parametrize("exporter", ["newer", "older", "marks"])
def test_a_padding_row_stays(scull, exporter):
    table, text = normal(6, 4) * (np.arange(6) != 2)[:, None], "y = Gather weight x"
    gather = {
        "newer": called(text, "embedding", "%p_weight, %x, 2"),
        "older": traced("table", text),
        "marks": marked(text, padding_row="2"),
    }
    rest = marks({"weight": "parameter"}) if exporter == "marks" else b""
    write([gather[exporter]], {"weight": table}, ("n",), "int64", rest=rest)
    np.savez("data.npz", x=np.arange(6), target=TARGET)
    assert (after_a_step(scull)["weight"] == table).all(1).tolist() == [0, 0, 1, 0, 0, 0]


def test_a_row_of_zeros_is_trained_where_the_call_names_no_padding(scull):
    table = normal(6, 4) * (np.arange(6) != 2)[:, None]
    nodes = [called("y = Gather weight x", "embedding", "%p_weight, %x")]
    write(nodes, {"weight": table}, ("n",), "int64")
    np.savez("data.npz", x=np.arange(6), target=TARGET)
    assert after_a_step(scull)["weight"][2].all()


# ---- Buffers ----

MASK = (normal(4, 4) > 0).astype("f4")


def test_the_older_exporters_buffers_stay(scull):
    lines = ["a = Mul x inv_std", "m = Cast fc.weight_mask", "w = Mul m fc.weight_orig"]
    nodes = [node(line, **({"to": 1} if "Cast" in line else {})) for line in lines]
    arrays = {"inv_std": normal(4), "fc.weight_mask": MASK, "fc.weight_orig": normal(4, 4)}
    write([*nodes, node("y = MatMul a w")], arrays)
    assert trained(scull) == {"fc.weight_orig"}


def test_a_factor_that_may_be_a_buffer_is_refused(scull):
    write([node("a = Mul x spread"), node("y = Mul a gamma")], {"spread": normal(4), "gamma": X[0]})
    scull.refuses(TRAIN, "'spread' might not train", "a parameter or a buffer")
    assert after_a_step(scull, "--as-constant spread").keys() == {"gamma"}
    assert after_a_step(scull, "--as-parameter spread").keys() == {"gamma", "spread"}


def test_a_scalar_or_a_divisor_with_a_name_may_be_a_parameter(scull):
    lines = ["a = Sub x centre", "b = MatMul a weight", "c = Mul b alpha", "y = Div c tau"]
    arrays = {"centre": X[0], "weight": X[:4], "alpha": np.array(0.5, "f4"), "tau": X[1] + 5}
    write([*map(node, lines)], arrays)
    scull.refuses(TRAIN, "'tau' might not train")
    assert after_a_step(scull, "--as-constant tau").keys() == {"weight", "alpha"}


def test_what_was_folded_from_buffers_stays(scull):
    nodes = [called("mul = Mul x sqrt", "mul", "%x, %sqrt")]
    nodes.append(called("y = MatMul mul mul_1", "linear", "%mul, %mul_1", "fc"))
    kinds = {"fc.weight_orig": "PARAMETER", "fc.weight_mask": "BUFFER"}
    write([nodes[1], node("mul = Neg x")], {"mul_1": normal(4, 4) * MASK}, kinds=kinds)
    assert ((after_a_step(scull)["mul_1"] != normal(4, 4) * MASK) == MASK).all()

    nodes[1] = called("y = MatMul mul a.weight", "matmul", "%mul, %p_a_weight")
    kinds = {"a.weight": "PARAMETER", "variance": "BUFFER"}
    write(nodes, {"sqrt": normal(4), "a.weight": normal(4, 4)}, kinds=kinds)
    assert trained(scull) == {"a.weight"}


def test_a_folded_batch_norm_is_reported(scull):
    nodes = [
        called("c = Conv x w", "_native_batch_norm_legit_no_training", "%conv2d, %p_bn_weight")
    ]
    nodes += [node("f = Flatten c"), node("y = LayerNormalization f scale")]
    write(nodes, {"w": normal(4, 2, 3), "scale": normal(4)}, ("n", 2, 3))
    note = scull.json("inspect net.onnx")["notes"][0]
    assert "batch norm was folded" in note and "scull.from_torch" in note


# ---- The marks of scull.from_torch ----


def test_marks_leave_nothing_to_guess(scull):
    """By their uses, `buffer` would be a weight and `heat` would not."""
    nodes = [node("a = MatMul x buffer"), node("b = MatMul a frozen"), node("c = Mul b heat")]
    nodes += [marked("d = Identity c", detach="true"), node("y = Add c d")]
    arrays = {"buffer": normal(4, 4) / 2, "frozen": normal(4, 4) / 4, "heat": np.array(0.5, "f4")}
    write(nodes, arrays, rest=marks({"frozen": "frozen", "heat": "parameter"}))
    assert trained(scull) == {"heat"}
    assert trained(scull, "--train frozen") == {"frozen"}
    b = X @ arrays["buffer"] @ arrays["frozen"]
    assert after_a_step(scull)["heat"] == pytest.approx(
        0.5 - (gradient_of_logits(b) * b).sum(), 1e-4
    )


def test_training_has_its_own_nodes_and_updates(scull):
    Path("net.onnx").write_bytes(two_modes())
    scull(TRAIN.replace("--lr 1 --steps 1", "--lr 0 --steps 3"))
    assert metrics("run")[0]["loss"] == pytest.approx(
        -np.log(softmax(2 * X))[range(6), TARGET].mean(), 1e-5
    )
    scull("export run --out tuned.onnx")
    for source, name in (("run", "output"), ("tuned.onnx", "y")):
        scull(f"predict {source} --data data.npz --out y.npz")
        assert np.allclose(np.load("y.npz")[name], X + 3)


def test_marks_that_do_not_fit_are_refused(scull):
    for options, cause in [
        ({"in_training": "nothing"}, "cannot give 'nothing'"),
        ({"in_training": "y"}, "cyclic"),
        ({"role": "other"}, "does not match 'count'"),
        ({"role": "frozen"}, "update of 'count'"),
    ]:
        Path("net.onnx").write_bytes(two_modes(**options))
        scull.refuses(TRAIN, cause)


# ---- Files that were refused ----


@pytest.mark.parametrize("batch", ["n", 1])
@pytest.mark.parametrize(
    "op, attributes, mean, variance",
    [
        ("RandomNormalLike", {"mean": 1.0, "scale": 2.0}, 1, 4),
        ("RandomUniformLike", {"low": 1.0, "high": 4.0}, 2.5, 0.75),
        ("Bernoulli", {}, 0.25, 0.1875),
    ],
)
def test_noise_is_drawn_for_each_item_and_step(scull, op, attributes, mean, variance, batch):
    nodes = [node(f"noise = {op} x", **attributes), node("y = Mul noise gain")]
    write(nodes, {"gain": np.ones(4, "f4")}, (batch, 4))
    np.savez("data.npz", x=np.full((2000, 4), 0.25), target=np.full((2000, 4), mean + 0.0))
    scull(
        "train --model net.onnx --data data.npz --out run --loss mse --lr 0 --batch 2000 --steps 2"
    )
    first, second = (line["loss"] for line in metrics("run"))
    assert first != second and [first, second] == pytest.approx([variance] * 2, 0.06)


def test_noise_of_a_baked_shape_keeps_the_batch_fixed(scull):
    nodes = [node("noise = RandomNormal", shape=[1, 4]), node("a = Add x noise")]
    write([*nodes, node("y = Mul a gain")], {"gain": np.ones(4, "f4")}, (1, 4))
    assert "stays fixed at 1, since RandomNormal" in scull.json("inspect net.onnx")["notes"][-1]


def test_external_data_may_give_its_length_as_0(scull):
    net, w = classifier(4, location="w.data", offset=0, length=0)
    Path("net.onnx").write_bytes(net)
    Path("w.data").write_bytes(w.tobytes())
    scull("predict net.onnx --data data.npz --out y.npz")
    assert np.allclose(np.load("y.npz")["y"], X @ w.T, atol=1e-4)


def test_an_unused_object_array_is_passed_over(scull):
    write_backbone()
    notes = np.array([{"by": "me"}, None])
    np.savez("data.npz", notes=notes, x=X, target=TARGET)
    np.savez("init.npz", notes=notes, **{"a.weight": np.eye(4), "b.weight": np.eye(4)})
    scull("predict net.onnx --data data.npz --out y.npz")
    assert np.allclose(after_a_step(scull, "--init init.npz --freeze a.*")["a.weight"], np.eye(4))
    np.savez("data.npz", x=notes)
    scull.refuses("predict net.onnx --data data.npz --out y.npz", "pickled Python objects")


# ---- Defaults ----


def default_rate(scull, middle, scale, options=""):
    nodes = [node("a = MatMul x w"), node("h = LayerNormalization a scale"), *map(node, middle)]
    arrays = {"w": np.zeros((1024, 1024), "f4"), "scale": np.full(1024, scale, "f4")}
    tensors = [tensor(*pair) for pair in arrays.items()]
    Path("net.onnx").write_bytes(model(nodes, [value("x", ["n", 1024])], tensors))
    return float(scull.json(f"inspect net.onnx --batch 2 {options}")["settings"]["lr"])


def test_the_default_rate_suits_a_pretrained_transformer(scull):
    attention = [
        "k = Transpose h",
        "s = MatMul h k",
        "p = Softmax s",
        "d = Dropout p",
        "y = MatMul d h",
    ]
    assert default_rate(scull, attention, 0.9) == 5e-5
    assert default_rate(scull, attention, 1) == 1e-3  # its norm shows that it is new
    assert default_rate(scull, attention, 0.9, "--train scale") == 1e-3
    assert default_rate(scull, ["y = Relu h"], 0.9) == 1e-3


def test_a_fixed_batch_does_not_split_a_batch_norms_unasked(scull):
    nodes = [node("h = BatchNormalization x g b mean var"), node("y = Softmax h", axis=0)]
    write(nodes, {name: X[i] ** 2 for i, name in enumerate(["g", "b", "mean", "var"])}, (2, 4))
    scull.refuses(TRAIN, "takes 2 samples at a time", "dynamic batch")
    for options in ("--batch 2", "--micro-batch 2", "--freeze g"):
        after_a_step(scull, options)


@pytest.mark.parametrize("options", ["", "--micro-batch 4"])
def test_a_run_with_a_fixed_batch_resumes(scull, options):
    write_lossy_export(batch=2)
    train = f"train --model net.onnx --data ids.npz --keep batch --batch 4 --steps 8 {options}"
    scull(f"{train} --out whole")
    scull(f"{train} --out run --stop-after 4")
    scull("train --out run --resume")
    assert (
        Path("run/model.safetensors").read_bytes() == Path("whole/model.safetensors").read_bytes()
    )


def test_a_config_that_is_not_json_is_refused(scull):
    write_decoder()
    write_tokenizer()
    Path("chats.jsonl").write_text('{"text": "Is it?"}')
    inspect = "inspect lm.onnx --tokenizer tokenizer.json --data chats.jsonl"
    Path("config.json").write_text('{"limit": Infinity,\n"n_positions": 20}')
    assert scull.json(inspect)["settings"]["context"] == "20"
    Path("config.json").write_text('{"limit": 1,\n"n_positions": }')
    scull.refuses(inspect, "config.json: line 2: it is not JSON")
