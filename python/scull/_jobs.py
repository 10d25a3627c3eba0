"""The commands. Settings are the command line's options, with _ for -, and results its JSON."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from ._context import Context, default_context
from ._native import Pointer, StrPath, decoded, encoded, ffi, lib, sized

Setting: TypeAlias = StrPath | float | Sequence[str | float] | None  # True turns a switch on


@dataclass(frozen=True)
class Progress:
    phase: str
    done: int  # batches
    total: int
    epoch: int
    loss: float
    metrics: dict[str, Any] | None  # the line that metrics.jsonl has just gained


Watcher: TypeAlias = Callable[[Progress], object]


class Command(Protocol):
    def __call__(
        self,
        model: StrPath | None = None,
        *,
        context: Context | None = None,
        progress: Watcher | None = None,
        **settings: Setting,
    ) -> dict[str, Any]:
        """If `progress` raises, or on Ctrl-C, training saves and stops, and the error goes on."""


def spelt(value: Setting) -> StrPath | None:
    if value is True:
        return None
    if isinstance(value, str | os.PathLike):
        return value
    return ",".join(map(str, value)) if isinstance(value, Sequence) else str(value)


def command(name: str) -> Command:
    def run(
        model: StrPath | None = None,
        *,
        context: Context | None = None,
        progress: Watcher | None = None,
        **settings: Setting,
    ) -> dict[str, Any]:
        c = context or default_context()

        def tell(_: Pointer, p: Pointer) -> bool:
            if progress:
                metrics = json.loads(decoded(p.metrics)) if p.metrics else None
                progress(Progress(decoded(p.phase), p.done, p.total, p.epoch, p.loss, metrics))
            return not c.raised

        callback, made = (
            c.callback("bool(void *, const scull_progress *)", tell),
            ffi.new("scull_job **"),
        )
        with c.lock:
            try:
                c.call(lib.scull_job_new, c.handle, encoded(name), made)
                for key, value in {"model": model, **settings}.items():
                    if value is not None and value is not False:
                        c.call(
                            lib.scull_job_set,
                            made[0],
                            encoded(key.replace("_", "-")),
                            encoded(spelt(value)),
                        )
                c.call(lib.scull_job_run, made[0], sized("scull_job_options", progress=callback))
                return dict(json.loads(decoded(lib.scull_job_json(made[0]))))
            finally:
                lib.scull_job_free(made[0])

    run.__name__ = run.__qualname__ = name
    run.__doc__ = f"`scull {name}`, whose --help lists the settings. It gives what --json prints."
    return run


train, evaluate, predict = command("train"), command("eval"), command("predict")
generate, export, inspect = command("generate"), command("export"), command("inspect")
bench, report = command("bench"), command("report")
