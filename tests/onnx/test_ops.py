"""Each op against ONNX Runtime, and its gradient against finite differences in f64."""

import os
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from cases import FAMILIES, Draw
from libscull import Library
from running import Refused, check_gradient, compare, predict

from onnx import helper, numpy_helper

SEEDS = int(os.environ.get("SCULL_ONNX_SEEDS", "12"))


def attribute_of(name, value):
    if name.endswith("_branch"):
        node = helper.make_node(value, ["x1"], [value])
        return helper.make_graph([node], value, [], [helper.make_empty_tensor_value_info(value)])
    return numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value


def model_of(op, opset, inputs, attributes):
    domain, _, op = op.rpartition(":")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
    feeds = {name: np.array(x, order="C") for name, x in zip(names, inputs, strict=False) if name}
    attributes = {name: attribute_of(name, value) for name, value in attributes.items()}
    outputs = [f"y{i}" for i in range(attributes.pop("outputs", 1))]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    names, (then, operand) = (
        names[: attributes.pop("inputs", None)],
        attributes.pop("then", (None, None)),
    )
    nodes = [helper.make_node(op, names, outputs, domain=domain, **attributes)]
    if then:
        nodes[0].output[0] = "inner"
        constant = helper.make_tensor("operand", 7, [], [operand])
        nodes.append(helper.make_node("Constant", [], ["operand"], value=constant))
        nodes.append(helper.make_node(then, ["inner", "operand"], outputs))
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, op, declared, results)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def check_each(family, check, seeds=SEEDS):
    faults = []
    for seed in range(seeds):
        for op, opset, inputs, attributes in family(Draw(seed)):
            try:
                check(op, *model_of(op, opset, inputs, attributes))
            except Exception as fault:
                given = [x if x is None else f"{x.dtype}{x.shape}" for x in inputs]
                why = " ".join(str(fault).split())[:300]
                faults.append(f"{op} {opset}, seed {seed}, {given}, {attributes}: {why}")
    assert not faults, "\n".join(faults)


def in_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


@pytest.mark.parametrize("family", FAMILIES)
def test_ops_match_onnx_runtime(family, tmp_path):
    def check(_, model, feeds):
        compare(predict(tmp_path, model, feeds), in_runtime(model, feeds))

    check_each(family, check)


def test_each_op_has_a_case():
    tables = "".join(
        path.read_text() for path in Path(__file__).parents[2].glob("src/onnx/ops/*.c")
    )
    ops = set(re.findall(r'^    (?:\{|[A-Z_]+\()"([\w.:]+)"', tables, re.MULTILINE))
    cases = [case for family in FAMILIES for case in family(Draw(0))]
    tried = {op for op, *_ in cases} | {more["then"][0] for *_, more in cases if "then" in more}
    assert ops - tried - NOISE.keys() == {"Log1p"}  # PaddlePaddle's, which ONNX Runtime lacks


NOISE = {
    "RandomNormal": {"mean": 2.0, "scale": 3.0, "shape": [200, 100]},
    "RandomNormalLike": {"scale": 0.5, "dtype": 11},
    "RandomUniform": {"low": -1.0, "high": 3.0, "shape": [200, 100]},
    "RandomUniformLike": {},
    "Bernoulli": {"dtype": 7},
}


@pytest.mark.parametrize("op", NOISE)
def test_noise_is_spread_as_onnx_runtimes(op, tmp_path):
    feeds = {} if "shape" in NOISE[op] else {"x": np.full((200, 100), 0.3, "f4")}
    inputs = [helper.make_tensor_value_info(name, 1, [200, 100]) for name in feeds]
    nodes = [helper.make_node(op, list(feeds), ["y"], seed=1.0, **NOISE[op])]
    graph = helper.make_graph(nodes, op, inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    ours = predict(tmp_path, model, feeds)["y"]
    (theirs,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    if op == "Bernoulli":  # against the specification's text, it gives 0 with that probability
        assert abs(ours.mean() - 0.3) < 0.02
        theirs = 1 - theirs
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    for measure in np.mean, np.std, lambda x: np.quantile(x, 0.9):
        assert abs(measure(ours) - measure(theirs)) < 0.06 * theirs.std()


def retyped(dtype):
    def change(opset, inputs):
        first = inputs[0].dtype
        if first == "i8" or first == dtype:  # it could not be told from indices
            return None
        scale = 5 if first.kind == "f" and dtype[0] in "iu" else 1
        return opset, [
            (abs(x * scale) if dtype == "u1" else x * scale).astype(dtype)
            if x is not None and x.dtype == first
            else x
            for x in inputs
        ]

    return change


def emptied(opset, inputs):
    rank = inputs[0].ndim
    return opset, [x[:0] if x is not None and x.ndim == rank > 1 else x for x in inputs]


CHANGES = {dtype: retyped(dtype) for dtype in ("f2", "f8", "i4", "u1", "?")} | {"empty": emptied}
CHANGES |= {f"opset {n}": lambda _, inputs, n=n: (n, inputs) for n in (7, 10, 12, 17, 24)}


@pytest.mark.parametrize("name", CHANGES)
def test_other_types_sizes_and_opsets(name, tmp_path):
    """Wherever ONNX Runtime takes the changed case, Scull agrees. Before opset 11 it may refuse."""
    compared = []

    def changed(d):
        for op, opset, inputs, attributes in (case for family in FAMILIES for case in family(d)):
            if inputs and (new := CHANGES[name](opset, inputs)):
                yield op, *new, attributes

    def check(op, model, feeds):
        try:
            theirs = in_runtime(model, feeds)
        except Exception:
            return
        try:
            compare(predict(tmp_path, model, feeds), theirs, half=2e-2)
            compared.append(op)
        except Refused:
            if model.opset_import[0].version >= 11:
                raise

    check_each(changed, check, max(SEEDS // 6, 1))
    assert len(compared) > 10


def differentiable_inputs(op, model, feeds):
    """Their names. If there are any, inputs that decide shapes move from the feeds to the model."""
    names = [name for name, x in feeds.items() if x.dtype.char in "fd" and x.size]
    if op == "Resize":
        scales = feeds.pop(names.pop())
        model.graph.initializer.append(helper.make_tensor("x2", 1, [4], scales))
    has_halves = any(x.dtype == "f2" for x in feeds.values())
    if not names or has_halves or op in ("Cast", "CastLike", "Range"):
        return []
    deciding = {k: x for k, x in feeds.items() if x.dtype == "i8" or not x.ndim}
    for name in sorted(deciding.keys() - set(names)):
        x = feeds.pop(name)
        kind = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.initializer.append(helper.make_tensor(name, kind, x.shape, x.ravel()))
    return names


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_match_finite_differences(family):
    scull, checked = Library(), []

    def check(op, model, feeds):
        shape = in_runtime(model, feeds)[0].shape
        if names := differentiable_inputs(op, model, feeds):
            check_gradient(scull, model.SerializeToString(), feeds, names, shape)
            checked.append(op)

    check_each(family, check)
    assert checked
