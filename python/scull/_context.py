"""A device with its threads, and the life of all that is made on it."""

import functools
import logging
import threading
import weakref
from collections.abc import Callable
from typing import Any

from ._native import Error, Owner, Pointer, StrPath, decoded, encoded, ffi, lib, not_zero, sized

log = logging.getLogger("scull")


class Team(Owner):
    """What the contexts of `count` replicas in one process meet through, each on its own thread."""

    def __init__(self, count: int) -> None:
        self._handle: Pointer = lib.scull_team_new(ffi.NULL, count)
        if not self._handle:
            raise Error(f"there can be no team of {count} replicas; give 1 to 1024")
        weakref.finalize(self, lib.scull_team_free, self._handle).atexit = False


class Context(Owner):
    """Threads may share one, and then take turns. Notices go to the logger "scull".

    It is the replica `index` of a `team`, or with `mpi` one of the ranks that a launcher started.
    """

    def __init__(
        self,
        device: str = "cpu",
        *,
        threads: int | None = None,
        isa: str | None = None,
        cache_folder: StrPath | None = None,
        fallback: bool = True,
        tf32: bool = False,
        map_files: bool = False,
        team: Team | None = None,
        index: int | None = None,
        mpi: bool = False,
        timeout: float | None = None,
    ) -> None:
        if (team is None) != (index is None) or (team and mpi):
            raise Error("a replica takes either team= and index=, or mpi=True")
        replicas = sized(
            "scull_replica_options",
            link=lib.SCULL_LINK_THREADS if team else lib.SCULL_LINK_LAUNCHER,
            team=team._handle if team else None,
            index=index,
            **not_zero(timeout=timeout),
        )
        self._ends_at_exit = mpi  # a rank that exits without a word has failed, for its launcher
        self._lock = threading.RLock()
        self._raised: list[BaseException] = []  # in callbacks, during the call at hand
        notice = self._callback("void(void *, const char *)", tell)
        texts = {"device": device, "isa": isa, "cache_folder": cache_folder}
        kept = {name: encoded(text) for name, text in texts.items()}
        options = sized(
            "scull_options",
            threads=threads,
            no_fallback=not fallback,
            tf32=tf32,
            flags=lib.SCULL_MAP_FILES if map_files else 0,
            notice=notice,
            replicas=replicas if team or mpi else None,
            **kept,
        )
        made = ffi.new("scull_context **")
        status = lib.scull_open(options, made)
        self._handle: Pointer = made[0]
        close = weakref.finalize(
            self, lambda handle, *_: lib.scull_close(handle), made[0], notice, kept
        )
        close.atexit = self._ends_at_exit
        self._check(status)

    def __repr__(self) -> str:
        return f"<scull.Context: {self.description}>"

    @property
    def description(self) -> str:
        return decoded(lib.scull_device_description(self._handle))

    @property
    def replica_index(self) -> int:
        return int(lib.scull_replica_index(self._handle))

    @property
    def replica_count(self) -> int:
        return int(lib.scull_replica_count(self._handle))

    def _callback(self, signature: str, function: Callable[..., object]) -> Pointer:
        """If it raises, as it does on Ctrl-C, it returns 0, and `_check` raises that again."""
        raised = self._raised
        return ffi.callback(signature, function, onerror=lambda _, error, __: raised.append(error))

    def _check(self, status: int) -> None:
        if self._raised:
            error, self._raised[:] = self._raised[0], []
            raise error
        if status:
            name = ffi.string(ffi.cast("scull_status", status)).removeprefix("SCULL_ERR_").lower()
            raise Error(decoded(lib.scull_error(self._handle)), name)

    def _call(self, function: Callable[..., int], *arguments: object) -> None:
        with self._lock:
            self._check(function(*arguments))

    def _make(
        self, owner: object, kind: str, function: Callable[..., int], *arguments: object
    ) -> Pointer:
        """Calls a function whose last argument receives a handle, which lasts as the owner does."""
        made = ffi.new(f"scull_{kind} **")
        self._call(function, *arguments, made)
        handles = (self._handle, made[0]) if kind == "tensor" else (made[0],)
        self._free_with(owner, getattr(lib, f"scull_{kind}_free"), *handles)
        return made[0]

    def _free_with(self, owner: object, free: Callable[..., Any], *arguments: object) -> None:
        def locked() -> None:  # it keeps this context alive
            with self._lock:
                free(*arguments)

        # At exit, another thread may still be using it.
        weakref.finalize(owner, locked).atexit = self._ends_at_exit


def tell(_: Pointer, text: Pointer) -> None:
    line = decoded(text)
    log.log(logging.WARNING if line.startswith("warning: ") else logging.INFO, "%s", line)


@functools.cache
def default_context() -> Context:
    """The CPU, with all the cores that this process may use."""
    return Context()
