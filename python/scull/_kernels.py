"""The core operations on the caller's arrays, with no copy. See docs/reference/kernels.md.

Each writes its first argument. On a GPU it does not wait.
"""

from collections.abc import Sequence

from ._context import Context, default_context
from ._native import (
    DropoutMode,
    Pointer,
    dropout_options,
    encoded,
    ffi,
    lib,
    not_zero,
    scale_period,
    sized,
)
from ._tensor import Array, Views


def call(context: Context | None, function: Pointer, *arguments: object) -> None:
    context = context or default_context()
    context._call(function, context._handle, *arguments)


def copy(to: Array, source: Array, *, context: Context | None = None) -> None:
    view = Views()
    call(context, lib.scull_tensor_copy, view(to, written=True), view(source))


def loss_gradient(
    gradient: Array, count: int, scale: Array | None = None, *, context: Context | None = None
) -> None:
    view = Views()
    call(context, lib.scull_tensor_loss_gradient, view(gradient, written=True), count, view(scale))


def broadcast(
    outputs: Sequence[Array], inputs: Sequence[Array], *, context: Context | None = None
) -> None:
    view = Views()
    call(
        context,
        lib.scull_tensor_broadcast,
        *view.listed(inputs),
        *view.listed(outputs, written=True),
    )


def broadcast_gradient(
    outputs: Sequence[Array], inputs: Sequence[Array], *, context: Context | None = None
) -> None:
    view = Views()
    lists = *view.listed(inputs), *view.listed(outputs, written=True)
    call(context, lib.scull_tensor_broadcast_gradient, *lists)


def check_and_scale(
    outputs: Sequence[Array],
    inputs: Sequence[Array],
    scale: Array,
    flag: Array,
    *,
    context: Context | None = None,
) -> None:
    """It writes the flag too."""
    view = Views()
    lists = *view.listed(inputs), *view.listed(outputs, written=True)
    call(context, lib.scull_tensor_check_and_scale, *lists, view(scale), view(flag, written=True))


def update_loss_scale(
    scale: Array,
    good_steps: Array,
    flag: Array,
    *,
    every: int | None = None,
    growth: float | None = None,
    backoff: float | None = None,
    context: Context | None = None,
) -> None:
    """It writes the good steps too."""
    view = Views()
    options = sized(
        "scull_loss_scale_call",
        scale=view(scale, written=True),
        good_steps=view(good_steps, written=True),
        flag=view(flag),
        every=scale_period(every),
        **not_zero(growth=growth, backoff=backoff),
    )
    call(context, lib.scull_tensor_update_loss_scale, options)


def sgd(
    parameter: Array,
    gradient: Array,
    rate: Array,
    *,
    master: Array | None = None,
    skip: Array | None = None,
    ids: Array | None = None,
    context: Context | None = None,
) -> None:
    """With `ids`, the gradient is those rows'."""
    view = Views()
    table = view(parameter, written=True)
    options = sized(
        "scull_sgd_call",
        parameter=table,
        master=view(master, written=True),
        gradient=view(gradient),
        rate=view(rate),
        skip=view(skip),
        ids=view(ids),
        height=table.shape[0] if ids is not None and table.rank else 0,
    )
    call(context, lib.scull_tensor_sgd if ids is None else lib.scull_tensor_sparse_sgd, options)


def dropout(
    y: Array,
    x: Array,
    p: float,
    *,
    seed: int | None = None,
    step: int = 0,
    name: str | None = None,
    mask: Array | None = None,
    mode: DropoutMode | None = None,
    axes: Sequence[int] | None = None,
    evaluating: bool = False,
    context: Context | None = None,
) -> int:
    """It writes the mask too. It gives the seed, which it draws if there is none."""
    view, text, used = Views(), encoded(name), ffi.new("uint64_t *", seed or 0)
    rule, _kept = dropout_options(mode, axes)
    options = sized("scull_dropout_call", p=p, evaluating=evaluating, options=rule, name=text)
    options.step, options.mask = step, view(mask, written=True)
    options.seed, options.drawn_seed = (ffi.NULL, used) if seed is None else (used, ffi.NULL)
    call(context, lib.scull_tensor_dropout, view(y, written=True), view(x), options)
    return int(used[0])


def dropout_gradient(
    dx: Array,
    dy: Array,
    p: float,
    *,
    seed: int | None = None,
    step: int = 0,
    name: str | None = None,
    mask: Array | None = None,
    mode: DropoutMode | None = None,
    axes: Sequence[int] | None = None,
    evaluating: bool = False,
    context: Context | None = None,
) -> None:
    """It needs the seed that `dropout` gave, or the mask."""
    view, text = Views(), encoded(name)
    used = ffi.NULL if seed is None else ffi.new("uint64_t *", seed)
    rule, _kept = dropout_options(mode, axes)
    options = sized("scull_dropout_call", p=p, evaluating=evaluating, options=rule, name=text)
    options.step, options.mask, options.seed = step, view(mask), used
    call(context, lib.scull_tensor_dropout_gradient, view(dx, written=True), view(dy), options)
