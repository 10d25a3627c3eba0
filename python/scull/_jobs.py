"""The commands. Settings are the command line's options, with _ for -, and results its JSON."""

import glob
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import count, takewhile
from numbers import Real
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeAlias, cast

from ._context import Context, default_context
from ._data import Arrays, is_table, save_table
from ._graph import Graph
from ._native import Error, Pointer, StrPath, decoded, encoded, ffi, lib, sized
from ._value import Value

Setting: TypeAlias = StrPath | float | Iterable[str | float] | None  # True turns a switch on


@dataclass(frozen=True)
class Progress:
    phase: str  # "train", "eval", "predict", "generate", "bench" or "download"
    done: int  # batches
    total: int
    items: int  # in the batch just done; 0 in the call before the first
    epoch: int
    epochs: int
    loss: float
    metrics: dict[str, Any] | None  # the line that metrics.jsonl has just gained
    text: str = ""  # what generation has just added
    file: str | None = None  # that is being downloaded; `done` and `total` are then bytes


Watcher: TypeAlias = Callable[[Progress], object]
Builder: TypeAlias = Callable[[Graph], Value | None]


class Command(Protocol):
    def __call__(
        self,
        model: StrPath | Builder | None = None,
        *,
        graph: Builder | None = None,
        data: object = None,
        test: object = None,
        device: Context | str | None = None,
        progress: Watcher | None = None,
        **settings: Setting,
    ) -> dict[str, Any]:
        """If `progress` raises, or on Ctrl-C, training saves and stops, and the error goes on."""


def spelt(key: str, value: Setting) -> StrPath | None:
    if value is True:
        return None
    if isinstance(value, str | os.PathLike):
        return value
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if not isinstance(value, Real):
        advice = (
            "give a Context as device="
            if isinstance(value, Context)
            else "arrays go in a mapping, as in data={'input': x, 'target': y}"
        )
        raise TypeError(
            f"{key} must be a text, a path, a number or a list, but got {type(value).__name__}; "
            + advice
        )
    return str(value)


def values_of(key: str, value: Setting) -> Sequence[Setting]:
    """Stop texts may have commas, so each is given by itself."""
    if value is None or value is False:
        return []
    return value if key == "stop" and isinstance(value, list | tuple) else [value]


def messages_in(settings: dict[str, Any]) -> Iterable[str]:
    """Takes them out. They are read one at a time, each after the answer to the last."""
    messages = settings.pop("messages", None)
    if messages is None or isinstance(messages, str):
        raise TypeError("chat needs messages=, an iterable of the user's texts")
    return cast(Iterable[str], messages)


def context_for(device: Context | str | None, settings: dict[str, Any]) -> Context:
    """Takes out of the settings those that are a context's."""
    own = {key: settings.pop(key, None) for key in ("threads", "tf32", "no_fallback")}
    own = {key: value for key, value in own.items() if value is not None}
    if isinstance(device, Context):
        if own:
            raise Error(f"the context already sets {', '.join(own)}; give it to scull.Context")
        return device
    if device is None and not own:
        return default_context()
    return Context(device or "cpu", fallback=not own.pop("no_fallback", False), **own)


def check_keywords(name: str, settings: Iterable[str]) -> None:
    each = (lib.scull_setting_of(encoded(name), index) for index in count())
    known = [decoded(setting.name).replace("-", "_") for setting in takewhile(bool, each)]
    for key in settings:
        if key.replace("-", "_") not in known:
            hint = "".join(f" (did you mean {near}?)" for near in get_close_matches(key, known, 1))
            raise Error(f"{key!r} is no option{hint}; see 'scull {name} --help'")


def fits_columns(settings: dict[str, Any]) -> bool:
    """Whether training finds the kinds of the columns, and does not take them from a run."""
    run = settings.get("out") if settings.get("resume") else None
    return not any(path and Path(path, "run.json").exists() for path in (run, settings.get("init")))


def add_categories(columns: list[str], settings: dict[str, Any]) -> None:
    """Adds to `categorical` those to which the settings give no other use."""

    def listed(key: str) -> list[str]:
        text = spelt(key, settings[key]) if settings.get(key) is not None else ""
        return [entry for entry in str(text).split(",") if entry]

    taken = [str(settings.get(key)) for key in ("target", "id", "holdout_group", "holdout_time")]
    patterns = [*listed("numeric"), *listed("text"), *listed("drop"), *listed("categorical")]
    added = [
        glob.escape(column).replace(",", "?") if "," in column else column  # a comma would cut it
        for column in columns
        if column not in taken + patterns and not any(fnmatchcase(column, p) for p in patterns)
    ]
    if added:
        settings["categorical"] = listed("categorical") + added


def add_data(
    c: Context, given: dict[str, Any], settings: dict[str, Any], stack: ExitStack, *, fits: bool
) -> dict[str, Arrays]:
    """Files, and tables as files, join the settings. It gives the data that is arrays."""
    own = {}
    for key, value in given.items():
        if is_table(value):
            folder = Path(stack.enter_context(TemporaryDirectory()))
            settings[key], categories = save_table(value, folder, key)
            if key == "data" and fits:
                add_categories(categories, settings)
        elif isinstance(value, Mapping | Iterator):
            own[key] = Arrays(c, value)
        elif isinstance(value, list | tuple):
            raise TypeError(
                f"{key} is a {type(value).__name__}, but arrays go in a mapping, as in "
                f"{key}={{'input': x, 'target': y}}, and batches in an iterator of such mappings"
            )
        elif value is not None:
            settings[key] = value
    return own


def command(name: str, python_name: str | None = None) -> Command:
    def run(
        model: StrPath | Builder | None = None,
        *,
        graph: Builder | None = None,
        data: object = None,
        test: object = None,
        device: Context | str | None = None,
        progress: Watcher | None = None,
        **settings: Setting,
    ) -> dict[str, Any]:
        c = context_for(device, settings)
        messages = iter(messages_in(settings) if name == "chat" else ())
        held: list[Pointer] = []
        check_keywords(name, settings)
        if callable(model):
            graph, model = model, None

        def build(_: Pointer, handle: Pointer) -> Pointer:
            output = graph(Graph._of(c, handle)) if graph else None
            return ffi.NULL if output is None else output._handle

        def ask(_: Pointer) -> Pointer:
            message = next(messages, None)
            held[:] = [encoded(message)]
            return held[0]

        def tell(_: Pointer, p: Pointer) -> bool:
            if progress:
                metrics = json.loads(decoded(p.metrics)) if p.metrics else None
                counts = p.done, p.total, p.items, p.epoch, p.epochs
                text, file = decoded(p.text) if p.text else "", decoded(p.file) if p.file else None
                progress(Progress(decoded(p.phase), *counts, p.loss, metrics, text, file))
            return not c._raised

        callback = c._callback("bool(void *, const scull_progress *)", tell)
        asking = c._callback("const char *(void *)", ask)
        options = sized("scull_job_options", progress=callback, next_message=asking)
        building = c._callback("scull_value *(void *, scull_graph *)", build)
        made = ffi.new("scull_job **")
        with c._lock, ExitStack() as stack:
            is_new = name == "train" and fits_columns(settings)
            own = add_data(c, {"data": data, "test": test}, settings, stack, fits=is_new)
            try:
                c._call(lib.scull_job_new, c._handle, encoded(name), made)
                for key, value in {"model": model, **settings}.items():
                    for each in values_of(key, value):
                        option = encoded(key.replace("_", "-"))
                        c._call(lib.scull_job_set, made[0], option, encoded(spelt(key, each)))
                for key, arrays in own.items():
                    c._call(lib.scull_job_set_data, made[0], encoded(key), arrays.data)
                if graph:
                    c._call(lib.scull_job_set_graph, made[0], building, ffi.NULL)
                c._call(lib.scull_job_run, made[0], options)
                lines = decoded(lib.scull_job_json(made[0])).split("\n")
                found = [dict(json.loads(line)) for line in lines]
                return {"samples": found} if name == "preview" else found[0]
            finally:
                lib.scull_job_free(made[0])

    run.__name__ = run.__qualname__ = python_name or name
    run.__doc__ = f"`scull {name}`, whose --help lists the settings. It gives what --json prints."
    return run


train, evaluate, predict = command("train"), command("eval", "evaluate"), command("predict")
generate, export, inspect = command("generate"), command("export"), command("inspect")
bench, report = command("bench"), command("report")
chat, preview = command("chat"), command("preview")
