"""Building a model. Each method is the C function of that name, which scull.h describes."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from types import EllipsisType
from typing import Any, Literal, TypeAlias, TypeVar, cast

from ._context import Context, default_context
from ._native import (
    DropoutMode,
    DType,
    Error,
    Owner,
    Pointer,
    constant,
    decoded,
    dropout_options,
    dtype_name,
    dtype_number,
    encoded,
    ffi,
    lib,
    not_zero,
    pair,
    sized,
)
from ._onnx import Onnx
from ._tensor import Array, Views

Extent: TypeAlias = int | str  # a name stands for an extent that is not known yet
Shape: TypeAlias = Sequence[Extent]
Pair: TypeAlias = int | tuple[int, int]
Axes: TypeAlias = int | Sequence[int] | None
Operand: TypeAlias = "Value | float | Array"
Index: TypeAlias = int | slice | EllipsisType | None
Method = TypeVar("Method", bound=Callable[..., "Value"])
# The numbers that a type other than a float holds. They reach C as doubles.
RANGES = {"bool": (0, 1), "u8": (0, 255), "i32": (-(2**31), 2**31 - 1), "i64": (-(2**53), 2**53)}
FIRST, LAST = -(2**63), 2**63 - 1


def holds_number(dtype: DType, x: Any) -> bool:
    return dtype not in RANGES or bool(RANGES[dtype][0] <= x <= RANGES[dtype][1] and x % 1 == 0)


def holds_type(dtype: DType, other: DType) -> bool:
    return dtype not in RANGES or (other in RANGES and RANGES[other][1] <= RANGES[dtype][1])


def spread(arguments: Sequence[Any]) -> list[Any]:
    """f(2, 3) and f((2, 3)) are alike."""
    return [
        x
        for given in arguments
        for x in (given if isinstance(given, tuple | list | range) else [given])
    ]


def window(
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    dilation: Pair = 1,
    groups: int = 1,
    output_padding: Pair = 0,
) -> Pointer:
    return sized(
        "scull_window",
        kernel=pair("kernel", kernel),
        stride=pair("stride", stride),
        dilation=pair("dilation", dilation),
        padding=2 * pair("padding", padding),
        groups=groups,
        output_padding=pair("output_padding", output_padding),
    )


def named(name: str, method: Method) -> Method:
    method.__name__, method.__qualname__ = name, f"Value.{name}"
    return method


def unary(name: str) -> Callable[["Value"], "Value"]:
    return named(name, lambda x: x.graph._apply(name, x))


def binary(name: str, *, flipped: bool = False) -> Callable[["Value", Operand], "Value"]:
    return named(name, lambda x, y: x.graph._apply(name, *(x, x._like(y))[:: -1 if flipped else 1]))


def logical(name: str) -> Callable[["Value", Operand], "Value"]:
    def apply(x: "Value", y: Operand) -> "Value":
        if x.dtype != "bool":
            raise Error(f"& and | take bools, but got {x}; compare it first", "type")
        return binary(name)(x, y)

    return apply


def along(name: str) -> Callable[..., "Value"]:
    return named(name, lambda x, axis: x.graph._apply(name, x, axis))


class Value:
    """A tensor in a graph. Numbers and arrays take the type of the value beside them."""

    __array_ufunc__ = None  # so that NumPy leaves `array * value` to this class
    __hash__ = object.__hash__
    __iter__ = None

    def __init__(self, graph: "Graph", handle: Pointer) -> None:
        self.graph, self._handle = graph, handle

    @property
    def dtype(self) -> DType:
        return dtype_name(self.graph._call("dtype_of", self))

    @property
    def shape(self) -> tuple[int, ...]:
        """An extent that is not known yet is negative, and may stand in any shape."""
        rank = self.graph._call("rank_of", self)
        return tuple(self.graph._call("extent_of", self, axis) for axis in range(rank))

    def __repr__(self) -> str:
        return f"<scull.Value {self.dtype}{list(self.shape)}>"

    def __bool__(self) -> bool:
        raise TypeError("a scull.Value has no elements until a model runs; use Graph.where")

    def _like(self, x: Operand) -> "Value":
        if isinstance(x, Value):
            return x
        if isinstance(x, Real):
            if not holds_number(self.dtype, x):
                raise Error(f"{self} cannot hold {x}; cast it first", "type")
            return self.graph._apply("scalar", dtype_number(self.dtype), x)
        made = self.graph.constant(cast(Array, x))
        if not holds_type(self.dtype, made.dtype):
            raise Error(f"{self} cannot hold an array of {made.dtype}; cast either first", "type")
        return made.cast(self.dtype)

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return NotImplemented if other is None else self.equal(other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return NotImplemented if other is None else ~self.equal(other)

    def __truediv__(self, other: Operand) -> "Value":
        if self.dtype in RANGES:
            raise Error(f"/ takes floats, but got {self}; cast it, or use div to truncate", "type")
        return self.div(other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return self._like(other) / self

    __neg__, __abs__, __invert__ = unary("neg"), unary("abs"), unary("not")
    sqrt, exp, log, log1p = unary("sqrt"), unary("exp"), unary("log"), unary("log1p")
    tanh, erf, sin, cos = unary("tanh"), unary("erf"), unary("sin"), unary("cos")
    floor, relu, sigmoid, silu = unary("floor"), unary("relu"), unary("sigmoid"), unary("silu")
    gelu, gelu_tanh, detach = unary("gelu"), unary("gelu_tanh"), unary("detach")
    __add__, __radd__ = binary("add"), binary("add", flipped=True)
    __sub__, __rsub__ = binary("sub"), binary("sub", flipped=True)
    __mul__, __rmul__ = binary("mul"), binary("mul", flipped=True)
    __and__ = __rand__ = logical("minimum")
    __or__ = __ror__ = logical("maximum")
    __pow__, __rpow__ = binary("pow"), binary("pow", flipped=True)
    __lt__, __gt__ = binary("less"), binary("less", flipped=True)
    __le__, __ge__ = binary("less_equal"), binary("less_equal", flipped=True)
    __matmul__, __rmatmul__ = binary("matmul"), binary("matmul", flipped=True)
    equal, div = binary("equal"), binary("div")
    maximum, minimum = binary("maximum"), binary("minimum")
    flatten, argmax, cumsum = along("flatten"), along("argmax"), along("cumsum")
    softmax, log_softmax = along("softmax"), along("log_softmax")

    def __getitem__(self, key: Index | tuple[Index, ...]) -> "Value":
        parts = key if isinstance(key, tuple) else (key,)
        spare = len(self.shape) - sum(part is not None and part is not ... for part in parts)
        if spare < 0 or sum(part is ... for part in parts) > 1:
            raise IndexError(f"too many indexes for {self}")
        x, axis = self, 0
        for part in parts:
            if part is ...:
                axis += spare
            elif part is None:
                x, axis = x.reshape(x.shape[:axis], 1, x.shape[axis:]), axis + 1
            elif isinstance(part, slice):
                x, axis = x._slice(axis, part), axis + 1
            else:
                x = x._take(axis, part)
        return x

    def _slice(self, axis: int, part: slice) -> "Value":
        step = 1 if part.step is None else part.step
        first, last = (0, LAST) if step > 0 else (LAST, FIRST)
        start = first if part.start is None else part.start
        stop = last if part.stop is None else part.stop
        return self.graph._apply("slice", self, axis, start, stop, step)

    def _take(self, axis: int, place: int) -> "Value":
        if isinstance(place, bool) or not isinstance(place, Integral):
            raise TypeError("an index is an integer, a slice, ... or None; use gather for ids")
        extent = self.shape[axis]
        if extent >= 0 and not -extent <= place < extent:
            raise IndexError(f"{place} is outside an axis of {extent} in {self}")
        return self.gather(self.graph.extent_value(extent if place < 0 else 0) + place, axis)

    def cast(self, dtype: DType) -> "Value":
        return self.graph._apply("cast", self, dtype_number(dtype))

    def reshape(self, *shape: Extent | Shape) -> "Value":
        return self.graph._apply("reshape", self, *self.graph._extents(spread(shape)))

    def broadcast(self, *shape: Extent | Shape) -> "Value":
        return self.graph._apply("broadcast", self, *self.graph._extents(spread(shape)))

    def permute(self, *axes: int | Sequence[int]) -> "Value":
        order = spread(axes)
        if len(order) != len(self.shape):
            raise Error(f"permute: {self} needs {len(self.shape)} axes, but got {order}", "shape")
        return self.graph._apply("permute", self, order)

    def transpose(self, first: int = -2, second: int = -1) -> "Value":
        return self.graph._apply("transpose", self, first, second)

    def gather(self, ids: "Value | Array", axis: int = 0) -> "Value":
        return self.graph._apply("gather", self, ids, axis)

    def take_along_axis(self, ids: "Value | Array", axis: int) -> "Value":
        return self.graph._apply("take_along_axis", self, ids, axis)

    def ignore_label(self, label: int) -> "Value":
        return self.graph._apply("ignore_label", self, label)

    def scatter_add(self, ids: "Value", values: "Value", axis: int = 0) -> "Value":
        return self.graph._apply("scatter_add", self, ids, values, axis)

    def _reduce(self, name: str, axes: Axes, keep: bool) -> "Value":
        if axes is None:
            return self.graph._apply(name, self, 0, ffi.NULL, keep)
        chosen = spread([axes])
        return self.graph._apply(name, self, len(chosen), ffi.new("int32_t[]", chosen), keep)

    def sum(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self._reduce("sum", axes, keep)

    def mean(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self._reduce("mean", axes, keep)

    def max(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self._reduce("max", axes, keep)

    def min(self, axes: Axes = None, *, keep: bool = False) -> "Value":
        return self._reduce("min", axes, keep)

    def max_pool(self, kernel: Pair, stride: Pair | None = None, padding: Pair = 0) -> "Value":
        return self.graph._apply("max_pool", self, window(kernel, stride or kernel, padding))

    def average_pool(self, kernel: Pair, stride: Pair | None = None, padding: Pair = 0) -> "Value":
        return self.graph._apply("average_pool", self, window(kernel, stride or kernel, padding))

    def conv(
        self,
        weights: "Value",
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> "Value":
        return self.graph._apply(
            "conv", self, weights, window(0, stride, padding, dilation, groups)
        )

    def conv_transpose(
        self,
        weights: "Value",
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
    ) -> "Value":
        sliding = window(0, stride, padding, dilation, groups, output_padding)
        return self.graph._apply("conv_transpose", self, weights, sliding)

    def resize(
        self,
        size: tuple[Extent, Extent] | None = None,
        *,
        scale: float = 0,
        mode: Literal["nearest", "bilinear", "bicubic"] = "nearest",
        align_corners: bool = False,
    ) -> "Value":
        height, width = self.graph._extents(size or (0, 0))[1]
        kept = encoded(mode)
        options = sized(
            "scull_resize_options",
            height=height,
            width=width,
            scale=scale,
            mode=kept,
            align_corners=align_corners,
        )
        return self.graph._apply("resize", self, options)

    def rotary(
        self, positions: "Value", base: float = 10000, *, interleaved: bool = False
    ) -> "Value":
        return self.graph._apply("rotary", self, positions, base, interleaved)


class Graph(Owner):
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
        return Value(self, self._call(name, *arguments))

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

    def linear(self, name: str, x: Value, features: int, *, bias: bool = True) -> Value:
        return self._apply("linear", name, x, features, bias)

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
        return self._apply(
            "conv_layer", name, x, channels, window(kernel, stride, padding, dilation, groups), bias
        )

    def conv_transpose(
        self,
        name: str,
        x: Value,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> Value:
        sliding = window(kernel, stride, padding, dilation, groups, output_padding)
        return self._apply("conv_transpose_layer", name, x, channels, sliding, bias)

    def _recurrent(
        self, kind: str, name: str, x: Value, width: int, **fields: object
    ) -> list[Value]:
        last = ffi.new("scull_value *[2]")
        given = {key: self._for_c(value) for key, value in fields.items() if value is not None}
        cell = last + 1 if kind == "lstm" else None
        options = sized("scull_recurrent_options", last_hidden=last, last_cell=cell, **given)
        return [self._apply(kind, name, x, width, options), *(Value(self, state) for state in last)]

    def lstm(
        self,
        name: str,
        x: Value,
        width: int,
        state: tuple[Value, Value] | None = None,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0,
        lengths: Value | None = None,
    ) -> tuple[Value, tuple[Value, Value]]:
        """As in PyTorch, it gives every step's output, and the last hidden and cell states."""
        hidden, cell = state or (None, None)
        y, hidden, cell = self._recurrent(
            "lstm",
            name,
            x,
            width,
            layers=layers,
            bidirectional=bidirectional,
            dropout=dropout,
            lengths=lengths,
            hidden=hidden,
            cell=cell,
        )
        return y, (hidden, cell)

    def gru(
        self,
        name: str,
        x: Value,
        width: int,
        state: Value | None = None,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0,
        lengths: Value | None = None,
    ) -> tuple[Value, Value]:
        y, hidden, _ = self._recurrent(
            "gru",
            name,
            x,
            width,
            layers=layers,
            bidirectional=bidirectional,
            dropout=dropout,
            lengths=lengths,
            hidden=state,
        )
        return y, hidden

    def multi_head_attention(
        self,
        name: str,
        x: Value,
        heads: int,
        *,
        memory: Value | None = None,
        mask: Value | None = None,
        causal: bool = False,
        dropout: float = 0,
    ) -> Value:
        options = sized(
            "scull_transformer_options", mask=self._for_c(mask), causal=causal, dropout=dropout
        )
        return self._apply("multi_head_attention", name, x, memory, heads, options)

    def transformer_block(
        self,
        name: str,
        x: Value,
        heads: int,
        *,
        mask: Value | None = None,
        causal: bool = False,
        dropout: float = 0,
        feed_forward: int | None = None,
        gelu: bool = False,
        norm_first: bool = False,
        epsilon: float = 1e-5,
    ) -> Value:
        options = sized(
            "scull_transformer_options",
            mask=self._for_c(mask),
            causal=causal,
            dropout=dropout,
            gelu=gelu,
            norm_first=norm_first,
            **not_zero(feed_forward=feed_forward, epsilon=epsilon),
        )
        return self._apply("transformer_block", name, x, heads, options)

    def group_norm(self, name: str, x: Value, groups: int, epsilon: float = 1e-5) -> Value:
        return self._apply("group_norm", name, x, groups, epsilon)

    def batch_norm(
        self, name: str, x: Value, momentum: float = 0.1, epsilon: float = 1e-5
    ) -> Value:
        return self._apply("batch_norm", name, x, momentum, epsilon)

    def layer_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        return self._apply("layer_norm", name, x, epsilon)

    def rms_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        return self._apply("rms_norm", name, x, epsilon)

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
        options = sized(
            "scull_embedding_options", padding_id=padding, **not_zero(deviation=deviation)
        )
        return self._apply("embedding", name, ids, rows, width, options)

    def dropout(
        self,
        name: str,
        x: Value,
        p: float,
        *,
        mode: DropoutMode | None = None,
        axes: Sequence[int] | None = None,
        seed: Value | None = None,
    ) -> Value:
        options, _kept = dropout_options(mode, axes)
        return self._apply("dropout", name, x, p, seed, options)

    def imported(self, onnx: Onnx, name: str | None = None) -> Value:
        """Any value of an ONNX model; by default its first output."""
        return self._apply("onnx_value", onnx, onnx.outputs[0] if name is None else name)

    def feed(self, onnx: Onnx, name: str, x: Value) -> None:
        self._call("onnx_feed", onnx, name, x)
