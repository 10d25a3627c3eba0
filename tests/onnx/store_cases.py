"""Remakes stored.jsonl.xz from cases.py with ONNX Runtime. Scull has no part in it.

Run it with PYTHONPATH=tests and the Python that `scripts/test --onnx` makes in build/onnx-venv.
"""

import numpy as np
import stored
from cases import FAMILIES, Draw
from running import wave
from test_ops import differentiable_inputs, in_runtime, model_of

SEEDS = 3


def slope_of(model, feeds, name):
    """As check_gradient's, by differences in the input's own type, and with a bound on its error.

    None if two step sizes disagree, as they do across a kink.
    """
    x, slopes = feeds[name], []
    for step in 2**-8, 2**-9:
        moved = [np.asarray(x + side * step * wave(x.shape, 1), x.dtype) for side in (1, -1)]
        ahead, behind = (in_runtime(model, feeds | {name: at})[0].astype("f8") for at in moved)
        terms = (ahead - behind) * wave(ahead.shape, 0) / (2 * step)
        slopes.append(terms.sum())
    error = 1e-3 * (1 + np.linalg.norm(terms))
    return {"value": slopes[1], "error": error} if abs(slopes[0] - slopes[1]) < error / 4 else None


def case_of(name, op, *definition):
    model, feeds = model_of(op, *definition)
    case = {"name": name, "op": op, "model": model.SerializeToString(), "inputs": dict(feeds)}
    case["outputs"] = in_runtime(model, feeds)
    if names := differentiable_inputs(op, model, feeds):
        slopes = {name: slope_of(model, feeds, name) for name in names}
        case["gradient"] = {"model": model.SerializeToString(), "inputs": feeds, "slopes": slopes}
    return case


if __name__ == "__main__":
    stored.save(
        case_of(f"{op} {opset}, seed {seed}", op, opset, *rest)
        for seed in range(SEEDS)
        for family in FAMILIES
        for op, opset, *rest in family(Draw(seed))
    )
