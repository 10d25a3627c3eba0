"""The onnx package's own node cases, each at its own tolerance."""

import re
import warnings

from onnx.backend.test.case.node import collect_testcases
from running import Refused, assert_close, predict

import onnx

# A refusal for nothing but these reasons is of a case beyond Scull's ops and types.
BEYOND = re.compile(
    r"the op |(Cast with )?(the type |a quantized type)|an input that is a seq|opset \d+, which"
)


# Cases that Scull answers otherwise. They count against the 98%.
DISPUTED = re.compile(
    # Spelt out as log(sum(exp(x))), which rounds to 0 in its type, and compared with atol=0.
    r"test_logsoftmax_small_log_probability_.*_expanded"
    # Its divisor counts what ceil_mode adds beyond the pads.
    r"|test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    # One f16 step off, where a fused chain rounds once.
    r"|test_attention_4d_causal_fp16_expanded"
)


def is_beyond(message):
    _, found, lacks = message.partition("Scull does not support: ")
    return "only tensors can be results" in message or (
        found and any(BEYOND.match(lack) for lack in lacks.split("; "))
    )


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


def test_node_cases(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    verdicts = {"passed": [], "refused": [], "wrong": [], "beyond": []}
    for case in cases:
        verdict, why = judge(tmp_path, case)
        verdicts[verdict].append(f"{case.name}: {why}")
    print(*verdicts["refused"], {name: len(all) for name, all in verdicts.items()}, sep="\n")
    assert not [case for case in verdicts["wrong"] if not DISPUTED.match(case)]
    assert len(verdicts["passed"]) >= 0.98 * (len(cases) - len(verdicts["beyond"])) > 1000
