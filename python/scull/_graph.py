"""Building a model. Each method is the C function of that name, which scull.h describes."""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from ._context import Context, default_context
from ._native import (
    DType,
    Error,
    Pointer,
    constant,
    decoded,
    dtype_name,
    dtype_number,
    encoded,
    ffi,
    lib,
    sized,
)
from ._onnx import Onnx
from ._tensor import Shared, Views

Shape: TypeAlias = Sequence[int | str]  # a name stands for an extent that is not known yet
Pair: TypeAlias = int | tuple[int, int]
Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Value | float"
FIRST, LAST = -(2**63), 2**63 - 1


def window(
    kernel: Pair, stride: Pair, padding: Pair, dilation: Pair = 1, groups: int = 1
) -> Pointer:
    pairs = [[x, x] if isinstance(x, int) else list(x) for x in (kernel, stride, dilation, padding)]
    return sized(
        "scull_window",
        kernel=pairs[0],
        stride=pairs[1],
        dilation=pairs[2],
        padding=2 * pairs[3],
        groups=groups,
    )


def unary(name: str) -> Callable[["Value"], "Value"]:
    return lambda x: x.graph.apply(name, x)


def binary(name: str, *, flipped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return lambda x, y: x.graph.apply(name, *(x, x.like(y))[:: -1 if flipped else 1])


def along(name: str) -> Callable[["Value", int], "Value"]:
    return lambda x, axis: x.graph.apply(name, x, axis)


class Value:
    """A tensor in a graph. Numbers take the type of the value beside them."""

    def __init__(self, graph: "Graph", handle: Pointer) -> None:
        self.graph, self.handle = graph, handle

    @property
    def dtype(self) -> DType:
        return dtype_name(self.graph.call("dtype_of", self))

    @property
    def shape(self) -> tuple[int, ...]:
        """An extent that is not known yet is negative, and may stand in any shape."""
        rank = self.graph.call("rank_of", self)
        return tuple(self.graph.call("extent_of", self, axis) for axis in range(rank))

    def __repr__(self) -> str:
        return f"<scull.Value {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a scull.Value has no elements until a model runs; use Graph.where")

    def like(self, x: Operand) -> "Value":
        return (
            x if isinstance(x, Value) else self.graph.apply("scalar", dtype_number(self.dtype), x)
        )

    __neg__, __abs__, __invert__ = unary("neg"), unary("abs"), unary("not")
    sqrt, exp, log, log1p = unary("sqrt"), unary("exp"), unary("log"), unary("log1p")
    tanh, erf, sin, cos = unary("tanh"), unary("erf"), unary("sin"), unary("cos")
    floor, relu, sigmoid, silu = unary("floor"), unary("relu"), unary("sigmoid"), unary("silu")
    gelu, gelu_tanh, detach = unary("gelu"), unary("gelu_tanh"), unary("detach")
    __add__, __radd__ = binary("add"), binary("add", flipped=True)
    __sub__, __rsub__ = binary("sub"), binary("sub", flipped=True)
    __mul__, __rmul__ = binary("mul"), binary("mul", flipped=True)
    __truediv__, __rtruediv__ = binary("div"), binary("div", flipped=True)
    __pow__, __rpow__ = binary("pow"), binary("pow", flipped=True)
    __lt__, __gt__ = binary("less"), binary("less", flipped=True)
    __le__, __ge__ = binary("less_equal"), binary("less_equal", flipped=True)
    __matmul__, equal = binary("matmul"), binary("equal")
    maximum, minimum = binary("maximum"), binary("minimum")
    flatten, argmax, cumsum = along("flatten"), along("argmax"), along("cumsum")
    softmax, log_softmax = along("softmax"), along("log_softmax")

    def __getitem__(self, key: slice | tuple[slice, ...]) -> "Value":
        x = self
        for axis, part in enumerate(key if isinstance(key, tuple) else (key,)):
            if not isinstance(part, slice):
                raise TypeError("a scull.Value takes only slices; use gather for ids")
            step = 1 if part.step is None else part.step
            ends = (0, LAST) if step > 0 else (LAST, FIRST)
            start, stop = (
                end if x is None else x
                for x, end in zip((part.start, part.stop), ends, strict=True)
            )
            x = self.graph.apply("slice", x, axis, start, stop, step)
        return x

    def cast(self, dtype: DType) -> "Value":
        return self.graph.apply("cast", self, dtype_number(dtype))

    def reshape(self, *shape: int | str) -> "Value":
        return self.graph.apply("reshape", self, *self.graph.extents(shape))

    def broadcast(self, *shape: int | str) -> "Value":
        return self.graph.apply("broadcast", self, *self.graph.extents(shape))

    def permute(self, *order: int) -> "Value":
        if len(order) != len(self.shape):
            raise Error(f"permute: {self} needs {len(self.shape)} axes, but got {order}", "shape")
        return self.graph.apply("permute", self, list(order))

    def transpose(self, first: int = -2, second: int = -1) -> "Value":
        return self.graph.apply("transpose", self, first, second)

    def gather(self, ids: "Value", axis: int = 0) -> "Value":
        return self.graph.apply("gather", self, ids, axis)

    def scatter_add(self, ids: "Value", values: "Value", axis: int = 0) -> "Value":
        return self.graph.apply("scatter_add", self, ids, values, axis)

    def reduce(self, name: str, axes: Axes, keep: bool) -> "Value":
        if axes is None:
            return self.graph.apply(name, self, 0, ffi.NULL, keep)
        listed = [axes] if isinstance(axes, int) else list(axes)
        return self.graph.apply(name, self, len(listed), ffi.new("int32_t[]", listed), keep)

    def sum(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self.reduce("sum", axes, keep)

    def mean(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self.reduce("mean", axes, keep)

    def max(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self.reduce("max", axes, keep)

    def min(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self.reduce("min", axes, keep)

    def max_pool(self, kernel: Pair, stride: Pair | None = None, padding: Pair = 0) -> "Value":
        return self.graph.apply("max_pool", self, window(kernel, stride or kernel, padding))

    def average_pool(self, kernel: Pair, stride: Pair | None = None, padding: Pair = 0) -> "Value":
        return self.graph.apply("average_pool", self, window(kernel, stride or kernel, padding))

    def conv(
        self,
        weights: "Value",
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> "Value":
        return self.graph.apply("conv", self, weights, window(0, stride, padding, dilation, groups))

    def rotary(
        self, positions: "Value", base: float = 10000, *, interleaved: bool = False
    ) -> "Value":
        return self.graph.apply("rotary", self, positions, base, interleaved)


class Graph:
    """A call that fails raises at once. The graph is then of no more use."""

    def __init__(self, context: Context | None = None) -> None:
        self.context = context or default_context()
        with self.context.lock:
            self.handle: Pointer = lib.scull_graph_new(self.context.handle)
        self.context.free_with(self, lib.scull_graph_free, self.handle)

    def call(self, name: str, *arguments: object) -> Pointer:
        """scull_NAME(graph, ...), with Values and text as they are."""
        given = [
            x.handle
            if isinstance(x, Value | Onnx)
            else encoded(x)
            if x is None or isinstance(x, str)
            else x
            for x in arguments
        ]
        with self.context.lock:
            result = getattr(lib, f"scull_{name}")(self.handle, *given)
            self.context.check(lib.scull_graph_status(self.handle))
        return result

    def apply(self, name: str, *arguments: object) -> Value:
        return Value(self, self.call(name, *arguments))

    def extents(self, shape: Shape) -> tuple[int, list[int]]:
        return len(shape), [self.call("unknown", x) if isinstance(x, str) else x for x in shape]

    def __str__(self) -> str:
        with self.context.lock:
            return decoded(self.call("graph_text"))

    def __getitem__(self, name: str) -> Value:
        """An input, parameter or statistic."""
        found = self.apply("lookup", name)
        if not found.handle:
            raise KeyError(name)
        return found

    def input(self, name: str, dtype: DType, shape: Shape) -> Value:
        return self.apply("input", name, dtype_number(dtype), *self.extents(shape))

    def parameter(self, name: str, initial: Value) -> Value:
        return self.apply("parameter", name, initial)

    def statistic(self, name: str, initial: Value) -> Value:
        return self.apply("statistic", name, initial)

    def assign(self, statistic: Value, value: Value) -> None:
        self.call("assign", statistic, value)

    def output(self, name: str, x: Value) -> None:
        self.call("output", name, x)

    def minimize(self, losses: Value, counted: Value | None = None) -> None:
        self.call("minimize", losses, counted)

    def want_gradient(self, input: Value) -> None:
        self.call("want_gradient", input)

    def set_parameters(
        self,
        pattern: str,
        setting: Literal["trained", "rate_factor", "decay", "lazy"],
        value: float,
    ) -> None:
        number = constant("scull_parameter_setting", setting, "SCULL_PARAMETER_")
        self.call("set_parameters", pattern, number, value)

    def add_adapters(self, pattern: str | None = None, *, rank: int = 8, alpha: float = 0) -> None:
        self.call("add_adapters", pattern, sized("scull_adapter_options", rank=rank, alpha=alpha))

    def constant(self, array: Shared) -> Value:
        view = Views()
        return self.apply("constant", view(array))

    def full(self, shape: Shape, value: float, dtype: DType = "f32") -> Value:
        return self.apply("full", dtype_number(dtype), *self.extents(shape), value)

    def iota(self, extent: int | str) -> Value:
        return self.apply("iota", *self.extents([extent])[1])

    def uniform(
        self, name: str, shape: Shape, low: float = 0, high: float = 1, dtype: DType = "f32"
    ) -> Value:
        return self.apply("uniform", name, dtype_number(dtype), *self.extents(shape), low, high)

    def normal(
        self, name: str, shape: Shape, mean: float = 0, deviation: float = 1, dtype: DType = "f32"
    ) -> Value:
        return self.apply(
            "normal", name, dtype_number(dtype), *self.extents(shape), mean, deviation
        )

    def where(self, condition: Value, yes: Value, no: Operand) -> Value:
        return self.apply("where", condition, yes, yes.like(no))

    def if_training(self, training: Value, evaluating: Value) -> Value:
        return self.apply("if_training", training, evaluating)

    def concat(self, parts: Sequence[Value], axis: int = 0) -> Value:
        return self.apply("concat", len(parts), [part.handle for part in parts], axis)

    def attention(
        self,
        queries: Value,
        keys: Value,
        values: Value,
        mask: Value | None = None,
        *,
        causal: bool = False,
        scale: float = 0,
    ) -> Value:
        options = sized("scull_attention_options", causal=causal, scale=scale)
        return self.apply("attention", queries, keys, values, mask, options)

    def cross_entropy(self, logits: Value, labels: Value, class_axis: int = -1) -> Value:
        return self.apply("cross_entropy", logits, labels, class_axis)

    def squared_error(self, prediction: Value, target: Value) -> Value:
        return self.apply("squared_error", prediction, target)

    def binary_cross_entropy(self, logits: Value, target: Value) -> Value:
        return self.apply("binary_cross_entropy", logits, target)

    def linear(self, name: str, x: Value, features: int, *, bias: bool = True) -> Value:
        return self.apply("linear", name, x, features, bias)

    def conv(
        self,
        name: str,
        x: Value,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> Value:
        return self.apply(
            "conv_layer", name, x, channels, window(kernel, stride, padding, dilation, groups), bias
        )

    def batch_norm(
        self, name: str, x: Value, momentum: float = 0.1, epsilon: float = 1e-5
    ) -> Value:
        return self.apply("batch_norm", name, x, momentum, epsilon)

    def layer_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        return self.apply("layer_norm", name, x, epsilon)

    def rms_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        return self.apply("rms_norm", name, x, epsilon)

    def embedding(
        self,
        name: str,
        ids: Value,
        rows: int,
        width: int,
        *,
        padding_id: int | None = None,
        deviation: float = 1,
    ) -> Value:
        padding = None if padding_id is None else ffi.new("int64_t *", padding_id)
        options = sized("scull_embedding_options", padding_id=padding, deviation=deviation)
        return self.apply("embedding", name, ids, rows, width, options)

    def dropout(
        self,
        name: str,
        x: Value,
        p: float,
        *,
        mode: str | None = None,
        axes: Sequence[int] | None = None,
    ) -> Value:
        options, _kept = dropout_options(mode, axes)
        return self.apply("dropout", name, x, p, None, options)

    def imported(self, onnx: Onnx, name: str | None = None) -> Value:
        """Any value of an ONNX model; by default its first output."""
        return self.apply("onnx_value", onnx, onnx.outputs[0] if name is None else name)

    def feed(self, onnx: Onnx, name: str, x: Value) -> None:
        self.call("onnx_feed", onnx, name, x)


def dropout_options(mode: str | None, axes: Sequence[int] | None) -> tuple[Pointer, object]:
    """With what they point to."""
    kept = {
        "mode": encoded(mode),
        "axes": None if axes is None else ffi.new("int32_t[]", list(axes)),
    }
    return sized("scull_dropout_options", axis_count=len(axes or ()), **kept), kept
