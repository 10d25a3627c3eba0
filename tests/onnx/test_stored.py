"""Each op against what ONNX Runtime gave when store_cases.py ran. This needs only NumPy."""

import pytest
import stored
from cases import FAMILIES, Draw
from libscull import Library
from running import check_gradient, compare, predict

CASES = stored.load()


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["name"])


@pytest.fixture(scope="module")
def library():
    return Library()


@each(CASES)
def test_outputs(case, tmp_path):
    compare(predict(tmp_path, case["model"], case["inputs"]), case["outputs"])


@each([case for case in CASES if "gradient" in case])
def test_gradients(case, library):
    model, inputs, slopes = (case["gradient"][key] for key in ("model", "inputs", "slopes"))
    ours = check_gradient(library, model, inputs, slopes, case["outputs"][0].shape)
    for name, theirs in slopes.items():
        if theirs:
            assert ours[name] == pytest.approx(theirs["value"], abs=theirs["error"]), name


def test_each_op_with_a_case_is_stored():
    ops = {op for family in FAMILIES for op, *_ in family(Draw(0))}
    assert ops == {case["op"] for case in CASES}, "run store_cases.py"
