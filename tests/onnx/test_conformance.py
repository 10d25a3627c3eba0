"""The onnx package's own cases of nodes and small models, each at its own tolerance."""

import re
import warnings

from onnx.backend.test.case import model, node
from running import Refused, assert_close, predict

import onnx

# A refusal for nothing but these reasons is of a case beyond Scull's ops and types.
BEYOND = re.compile(r"the op |(Cast with )?(the type |a quantized type)|an input that is a seq")


def is_beyond(message):
    _, found, lacks = message.partition("Scull does not support: ")
    return "only tensors can be results" in message or (
        found and any(BEYOND.match(lack) for lack in lacks.split("; "))
    )


def is_noise(case):
    """It holds one draw of NumPy's. test_ops.py compares the distributions."""
    return any(re.match("Random|Bernoulli", x.op_type) for x in case.model.graph.node)


def array_of(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def judge(folder, case):
    graph = case.model.graph
    inputs, outputs = case.data_sets[0]
    is_tensor = [x.type.HasField("tensor_type") for x in graph.input]
    feeds = {
        x.name: array_of(a) for x, a, ok in zip(graph.input, inputs, is_tensor, strict=False) if ok
    }
    try:
        ours = predict(folder, case.model, feeds)
        for output, theirs in zip(graph.output, outputs, strict=False):
            assert_close(ours[output.name], array_of(theirs), case.rtol, case.atol)
    except Refused as refusal:
        return "beyond" if is_beyond(str(refusal)) else "refused", str(refusal)
    except AssertionError as fault:
        return "wrong", " ".join(str(fault).split())[:400]
    return "passed", ""


def test_cases(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = node.collect_testcases(None) + model.collect_testcases()
    verdicts = {"passed": [], "refused": [], "wrong": [], "beyond": []}
    cases = [case for case in cases if case.model]  # the others are downloads
    cases = [case for case in cases if not is_noise(case)]
    for case in cases:
        verdict, why = judge(tmp_path, case)
        verdicts[verdict].append(f"{case.name}: {why}")
    print(*verdicts["refused"], {name: len(all) for name, all in verdicts.items()}, sep="\n")
    assert not verdicts["wrong"]
    assert len(verdicts["passed"]) >= 0.98 * (len(cases) - len(verdicts["beyond"])) > 1000
