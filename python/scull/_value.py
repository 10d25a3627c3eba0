"""A tensor in a graph. Each method is the C function of that name, which scull.h describes."""

from collections.abc import Callable, Sequence
from numbers import Integral, Real
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar, cast

from ._native import (
    DType,
    Error,
    Pointer,
    dtype_name,
    dtype_number,
    encoded,
    ffi,
    pair,
    sized,
)
from ._tensor import Array

if TYPE_CHECKING:
    from ._graph import Graph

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
