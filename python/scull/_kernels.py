"""The core operations on the caller's own arrays, with no copy. docs/kernels.md defines them.

Each writes its first argument. On a GPU it does not wait.
"""

from collections.abc import Sequence

from ._context import Context, default_context
from ._graph import dropout_options
from ._native import Pointer, encoded, ffi, lib, sized
from ._tensor import Shared, Views


def call(context: Context | None, function: Pointer, *arguments: object) -> None:
    context = context or default_context()
    context.call(function, context.handle, *arguments)


def copy(to: Shared, source: Shared, *, context: Context | None = None) -> None:
    view = Views()
    call(context, lib.scull_tensor_copy, view(to, written=True), view(source))


def loss_gradient(
    gradient: Shared, count: int, scale: Shared | None = None, *, context: Context | None = None
) -> None:
    view = Views()
    call(context, lib.scull_tensor_loss_gradient, view(gradient, written=True), count, view(scale))


def broadcast(
    outputs: Sequence[Shared], inputs: Sequence[Shared], *, context: Context | None = None
) -> None:
    view = Views()
    call(
        context,
        lib.scull_tensor_broadcast,
        *view.listed(inputs),
        *view.listed(outputs, written=True),
    )


def broadcast_gradient(
    outputs: Sequence[Shared], inputs: Sequence[Shared], *, context: Context | None = None
) -> None:
    view = Views()
    lists = *view.listed(inputs), *view.listed(outputs, written=True)
    call(context, lib.scull_tensor_broadcast_gradient, *lists)


def check_and_scale(
    outputs: Sequence[Shared],
    inputs: Sequence[Shared],
    scale: Shared,
    flag: Shared,
    *,
    context: Context | None = None,
) -> None:
    """It writes the flag too."""
    view = Views()
    lists = *view.listed(inputs), *view.listed(outputs, written=True)
    call(context, lib.scull_tensor_check_and_scale, *lists, view(scale), view(flag, written=True))


def update_loss_scale(
    scale: Shared,
    good_steps: Shared,
    flag: Shared,
    *,
    every: int = 0,
    growth: float = 0,
    backoff: float = 0,
    context: Context | None = None,
) -> None:
    """It writes the good steps too."""
    view = Views()
    options = sized(
        "scull_loss_scale_call",
        scale=view(scale, written=True),
        good_steps=view(good_steps, written=True),
        flag=view(flag),
        every=every,
        growth=growth,
        backoff=backoff,
    )
    call(context, lib.scull_tensor_update_loss_scale, options)


def sgd(
    parameter: Shared,
    gradient: Shared,
    rate: Shared,
    *,
    master: Shared | None = None,
    skip: Shared | None = None,
    ids: Shared | None = None,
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
    y: Shared,
    x: Shared,
    p: float,
    *,
    seed: int | None = None,
    step: int = 0,
    name: str | None = None,
    mask: Shared | None = None,
    mode: str | None = None,
    axes: Sequence[int] | None = None,
    evaluating: bool = False,
    gradient: bool = False,
    context: Context | None = None,
) -> int:
    """Gives the seed. With `gradient` it is the backward pass, from that seed or from the mask."""
    view, text, used = Views(), encoded(name), ffi.new("uint64_t *", seed or 0)
    rule, _kept = dropout_options(mode, axes)
    options = sized(
        "scull_dropout_call",
        p=p,
        evaluating=evaluating,
        options=rule,
        name=text,
        step=step,
        mask=view(mask, written=not gradient),
        **{"drawn_seed" if seed is None else "seed": used},
    )
    function = lib.scull_tensor_dropout_gradient if gradient else lib.scull_tensor_dropout
    call(context, function, view(y, written=True), view(x), options)
    return int(used[0])
