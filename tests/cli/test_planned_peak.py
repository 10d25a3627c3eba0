"""The peak that inspect plans, against what the system says that a run had resident."""

from pathlib import Path

import pytest

WORKLOADS = {  # with the optimizers that bench gives them
    "mlp": "sgd --momentum 0.9",
    "resnet8": "sgd --momentum 0.9",
    "ctr": "sgd",
    "gpt-mini": "adamw",
}


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_planned_peak_is_within_a_tenth_of_the_real_one(scull, workload):
    if b"__asan_init" in Path(scull.path).read_bytes():
        pytest.skip("AddressSanitizer has memory of its own")

    def planned_and_real(model, optimizer):
        planned = scull.json(f"inspect {model} --optimizer {optimizer}")
        real = scull.json(f"bench {model} --seconds 0 --threads 1")
        return planned["peak_mib"], real["peak_mib"]

    # With next to no model, what is left over is the program, its libraries and bench's batches.
    bare_planned, bare_real = planned_and_real("mlp:hidden=16x16", WORKLOADS["mlp"])
    planned, real = planned_and_real(workload, WORKLOADS[workload])
    assert bare_planned < 1 and bare_real < 16
    assert planned == pytest.approx(real - (bare_real - bare_planned), rel=0.1)
