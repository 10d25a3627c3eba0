"""Scull trains neural networks. This package is a thin layer over its C library."""

from . import _native
from ._context import Context, Team
from ._from_torch import from_torch
from ._graph import Graph
from ._jobs import (
    Progress,
    bench,
    chat,
    evaluate,
    export,
    generate,
    inspect,
    predict,
    preview,
    report,
    train,
)
from ._kernels import (
    broadcast,
    broadcast_gradient,
    check_and_scale,
    copy,
    dropout,
    dropout_gradient,
    loss_gradient,
    sgd,
    update_loss_scale,
)
from ._model import Model, Part, Result, Tensors
from ._native import DType, Error
from ._onnx import Onnx
from ._tensor import Array, Tensor
from ._value import Value

__version__ = _native.decoded(_native.lib.scull_version())
__all__ = [
    "Array",
    "Context",
    "DType",
    "Error",
    "Graph",
    "Model",
    "Onnx",
    "Part",
    "Progress",
    "Result",
    "Team",
    "Tensor",
    "Tensors",
    "Value",
    "bench",
    "broadcast",
    "broadcast_gradient",
    "chat",
    "check_and_scale",
    "copy",
    "dropout",
    "dropout_gradient",
    "evaluate",
    "export",
    "from_torch",
    "generate",
    "inspect",
    "loss_gradient",
    "predict",
    "preview",
    "report",
    "sgd",
    "train",
    "update_loss_scale",
]
