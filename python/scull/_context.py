"""A device with its threads, and the life of all that is made on it."""

import functools
import logging
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._native import Error, Pointer, StrPath, decoded, encoded, ffi, lib, sized

log = logging.getLogger("scull")


class Context:
    """Threads may share one, and then take turns. Notices go to the logger "scull"."""

    def __init__(
        self,
        device: str = "cpu",
        *,
        threads: int = 0,
        isa: str | None = None,
        cache_folder: StrPath | None = None,
        fallback: bool = True,
        tf32: bool = False,
    ) -> None:
        self.lock = threading.RLock()
        self.raised: list[BaseException] = []  # in callbacks, during the call at hand
        notice = self.callback("void(void *, const char *)", tell)
        texts = {"device": device, "isa": isa, "cache_folder": cache_folder}
        kept = {name: encoded(text) for name, text in texts.items()}
        options = sized(
            "scull_options",
            threads=threads,
            no_fallback=not fallback,
            tf32=tf32,
            notice=notice,
            **kept,
        )
        made = ffi.new("scull_context **")
        status = lib.scull_open(options, made)
        self.handle: Pointer = made[0]
        close = weakref.finalize(
            self, lambda handle, *_: lib.scull_close(handle), made[0], notice, kept
        )
        close.atexit = False
        self.check(status)

    @property
    def description(self) -> str:
        return decoded(lib.scull_device_description(self.handle))

    def callback(self, signature: str, function: Callable[..., object]) -> Pointer:
        """If it raises, as it does on Ctrl-C, it returns 0, and `check` raises that again."""
        raised = self.raised
        return ffi.callback(signature, function, onerror=lambda _, error, __: raised.append(error))

    def check(self, status: int) -> None:
        if self.raised:
            error, self.raised[:] = self.raised[0], []
            raise error
        if status:
            name = ffi.string(ffi.cast("scull_status", status)).removeprefix("SCULL_ERR_").lower()
            raise Error(decoded(lib.scull_error(self.handle)), name)

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        with self.lock:
            self.check(function(*arguments))

    def make(
        self, owner: object, kind: str, function: Callable[..., int], *arguments: object
    ) -> Pointer:
        """Calls a function whose last argument receives a handle, which lasts as the owner does."""
        made = ffi.new(f"scull_{kind} **")
        self.call(function, *arguments, made)
        handles = (self.handle, made[0]) if kind == "tensor" else (made[0],)
        self.free_with(owner, getattr(lib, f"scull_{kind}_free"), *handles)
        return made[0]

    def free_with(self, owner: object, free: Callable[..., Any], *arguments: object) -> None:
        def locked() -> None:  # it keeps this context alive
            with self.lock:
                free(*arguments)

        weakref.finalize(owner, locked).atexit = False  # another thread may still be using it


def tell(_: Pointer, text: Pointer) -> None:
    log.info("%s", decoded(text))


@functools.cache
def default_context() -> Context:
    """The CPU, with all the cores that this process may use."""
    return Context()
