"""Building a model. Each method is the C function of that name, which scull.h describes."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal

from ._context import Context, default_context
from ._layers import Layers
from ._native import (
    DType,
    Owner,
    Pointer,
    constant,
    decoded,
    dtype_number,
    encoded,
    lib,
    not_zero,
    sized,
)
from ._onnx import Onnx
from ._tensor import Array, Views
from ._value import Extent, Operand, Shape, Value


class Graph(Layers, Owner):
    """A call that fails raises at once. The graph is then of no more use."""

    __iter__ = None

    def __init__(self, context: Context | None = None) -> None:
        self.context = context or default_context()
        with self.context._lock:
            self._handle: Pointer = lib.scull_graph_new(self.context._handle)
        self.context._free_with(self, lib.scull_graph_free, self._handle)

    @classmethod
    def _of(cls, context: Context, handle: Pointer) -> "Graph":
        """One that a job owns."""
        lent = cls.__new__(cls)
        lent.context, lent._handle = context, handle
        return lent

    def _call(self, name: str, *arguments: object) -> Pointer:
        """scull_NAME(graph, ...), with Values and text as they are, and arrays as constants."""
        given = [self._for_c(x) for x in arguments]
        with self.context._lock:
            result = getattr(lib, f"scull_{name}")(self._handle, *given)
            self.context._check(lib.scull_graph_status(self._handle))
        return result

    def _apply(self, name: str, *arguments: object) -> Value:
        return self._wrap(self._call(name, *arguments))

    def _wrap(self, handle: Pointer) -> Value:
        return Value(self, handle)

    def _for_c(self, x: Any) -> object:
        if hasattr(x, "__dlpack__") and not isinstance(x, Real):
            x = self.constant(x)
        if isinstance(x, Value | Onnx):
            return x._handle
        return encoded(x) if x is None or isinstance(x, str) else x

    def _extents(self, shape: Shape) -> tuple[int, list[int]]:
        return len(shape), [self._call("unknown", x) if isinstance(x, str) else x for x in shape]

    def __str__(self) -> str:
        with self.context._lock:
            return decoded(self._call("graph_text"))

    def __contains__(self, name: str) -> bool:
        return bool(self._call("lookup", name))

    def __getitem__(self, name: str) -> Value:
        """An input, parameter or statistic."""
        if name not in self:
            raise KeyError(name)
        return self._apply("lookup", name)

    def input(self, name: str, dtype: DType, shape: Shape) -> Value:
        return self._apply("input", name, dtype_number(dtype), *self._extents(shape))

    def parameter(self, name: str, initial: Value | Array) -> Value:
        return self._apply("parameter", name, initial)

    def statistic(self, name: str, initial: Value | Array) -> Value:
        return self._apply("statistic", name, initial)

    def assign(self, statistic: Value, value: Value) -> None:
        self._call("assign", statistic, value)

    def output(self, name: str, x: Value) -> None:
        self._call("output", name, x)

    def minimize(self, losses: Value, counted: Value | None = None) -> None:
        self._call("minimize", losses, counted)

    def add_loss(self, losses: Value, counted: Value | None = None, weight: float = 1) -> None:
        self._call("add_loss", losses, counted, weight)

    def want_gradient(self, input: Value) -> None:
        self._call("want_gradient", input)

    def set_parameters(
        self,
        pattern: str,
        setting: Literal["trained", "rate_factor", "decay", "lazy", "batch_statistics"],
        value: float,
    ) -> None:
        number = constant("scull_parameter_setting", setting, "SCULL_PARAMETER_")
        self._call("set_parameters", pattern, number, value)

    def add_adapters(
        self, pattern: str | None = None, *, rank: int = 8, alpha: float | None = None
    ) -> None:
        options = sized("scull_adapter_options", **not_zero(rank=rank, alpha=alpha))
        self._call("add_adapters", pattern, options)

    def constant(self, array: Array) -> Value:
        view = Views()
        return self._apply("constant", view(array))

    def full(self, shape: Shape, value: float, dtype: DType = "f32") -> Value:
        return self._apply("full", dtype_number(dtype), *self._extents(shape), value)

    def iota(self, extent: Extent) -> Value:
        return self._apply("iota", *self._extents([extent])[1])

    def extent_value(self, extent: Extent) -> Value:
        return self._apply("extent_value", *self._extents([extent])[1])

    def uniform(
        self, name: str, shape: Shape, low: float = 0, high: float = 1, dtype: DType = "f32"
    ) -> Value:
        return self._apply("uniform", name, dtype_number(dtype), *self._extents(shape), low, high)

    def normal(
        self, name: str, shape: Shape, mean: float = 0, deviation: float = 1, dtype: DType = "f32"
    ) -> Value:
        return self._apply(
            "normal", name, dtype_number(dtype), *self._extents(shape), mean, deviation
        )

    def where(self, condition: Value, yes: Operand, no: Operand) -> Value:
        """With no Value among the two, the result is f32."""
        typed = next((x for x in (yes, no) if isinstance(x, Value)), self.full([], 0))
        return self._apply("where", condition, typed._like(yes), typed._like(no))

    def if_training(self, training: Value, evaluating: Value) -> Value:
        return self._apply("if_training", training, evaluating)

    def concat(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self._apply("concat", len(parts), [self._for_c(part) for part in parts], axis)

    def attention(
        self,
        queries: Value,
        keys: Value,
        values: Value,
        mask: Value | None = None,
        *,
        causal: bool = False,
        scale: float | None = None,
    ) -> Value:
        options = sized("scull_attention_options", causal=causal, **not_zero(scale=scale))
        return self._apply("attention", queries, keys, values, mask, options)

    def cross_entropy(self, logits: Value, labels: Value, class_axis: int = -1) -> Value:
        return self._apply("cross_entropy", logits, labels, class_axis)

    def squared_error(self, prediction: Value, target: Value) -> Value:
        return self._apply("squared_error", prediction, target)

    def binary_cross_entropy(self, logits: Value, target: Value) -> Value:
        return self._apply("binary_cross_entropy", logits, target)

    def imported(self, onnx: Onnx, name: str | None = None) -> Value:
        """Any value of an ONNX model; by default its first output."""
        return self._apply("onnx_value", onnx, onnx.outputs[0] if name is None else name)

    def feed(self, onnx: Onnx, name: str, x: Value) -> None:
        self._call("onnx_feed", onnx, name, x)
