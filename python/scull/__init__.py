"""Scull trains neural networks. This package is a thin layer over its C library."""

from ._context import Context
from ._graph import Graph, Value
from ._jobs import Progress, bench, evaluate, export, generate, inspect, predict, report, train
from ._kernels import (
    broadcast,
    broadcast_gradient,
    check_and_scale,
    copy,
    dropout,
    loss_gradient,
    sgd,
    update_loss_scale,
)
from ._model import Model, Result
from ._native import Error, decoded, lib
from ._onnx import Onnx
from ._tensor import Tensor

__version__ = decoded(lib.scull_version())
__all__ = [
    "Context",
    "Error",
    "Graph",
    "Model",
    "Onnx",
    "Progress",
    "Result",
    "Tensor",
    "Value",
    "bench",
    "broadcast",
    "broadcast_gradient",
    "check_and_scale",
    "copy",
    "dropout",
    "evaluate",
    "export",
    "generate",
    "inspect",
    "loss_gradient",
    "predict",
    "report",
    "sgd",
    "train",
    "update_loss_scale",
]
