"""One minute that shows whether the driver and each library work at all."""

import json

import pytest


@pytest.mark.parametrize(
    "cases",
    [
        "layer_norm in f32",
        "linear block in mixed bf16",
        "conv in bf16",
        "attention of width 8, causal in bf16",
    ],
)
def test_a_case(show, cases):
    show("scull", "devices", "--check", "cuda", "--quick", "--no-fallback", "--cases", cases)


@pytest.mark.parametrize("workload", ["mlp", "resnet8", "gpt-mini", "ctr"])
def test_a_step(run, workload):
    options = "--device cuda --no-fallback --precision bf16 --seconds 0.1 --json"
    assert json.loads(run(f"scull bench {workload} {options}").stdout)["ms"] > 0
