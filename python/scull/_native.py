"""The C library, and the conversions that all calls share. cffi lets other threads run in each."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias, TypeVar, cast

from ._ffi import ffi as ffi

lib: Any = ffi.dlopen(str(Path(__file__).with_name("libscull.so")))
Pointer: TypeAlias = Any
DType: TypeAlias = Literal["bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"]
DropoutMode: TypeAlias = Literal["upscale_in_train", "downscale_in_infer"]
StrPath: TypeAlias = str | os.PathLike[str]
Number = TypeVar("Number", int, float)


class Error(Exception):
    """A call failed. `status` is its scull_status in lower case, such as "shape" or "file"."""

    __module__ = "scull"  # as tracebacks name it

    def __init__(self, message: str, status: str = "usage") -> None:
        super().__init__(message)
        self.status = status


class Owner:
    """It frees something in the library when it goes, so a copy would be left with freed memory."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"a scull.{type(self).__name__} cannot be copied or pickled; "
            "Model.save and scull.copy give the values"
        )


def pair(name: str, x: Number | Sequence[Number]) -> list[Number]:
    """One number serves for both. cffi would fill a shorter list up with zeros."""
    both = list(x) if isinstance(x, Sequence) else [x, x]
    if len(both) != 2:
        raise Error(f"{name} is {x}, but must be two numbers")
    return both


def not_zero(**options: float | None) -> dict[str, float | None]:
    """For those of a struct's fields in which C takes 0 for the default."""
    for name, value in options.items():
        if value == 0:
            raise Error(f"{name} cannot be 0; leave it out for the default")
    return options


def scale_period(every: int | None) -> int | None:
    """0 holds the loss scale fixed, as in a job. C spells that -1."""
    return -1 if every == 0 else every


def constant(enum: str, word: str, prefix: str = "SCULL_") -> int:
    """The enumerator that a word in lower case stands for."""
    names = ffi.typeof(enum).relements
    words = {name.removeprefix(prefix).lower(): number for name, number in names.items()}
    words.pop("dtype_any", None)
    if word not in words:
        raise Error(f"{word!r} is none of {', '.join(sorted(words))}")
    return int(words[word])


def dtype_number(dtype: DType) -> int:
    return constant("scull_dtype", dtype)


def dtype_name(number: int) -> DType:
    return cast(DType, decoded(lib.scull_dtype_name(number)))


def encoded(text: StrPath | None) -> Pointer:
    if text is None:
        return ffi.NULL
    if "\0" in os.fspath(text):
        raise Error(f"{text!r} has a zero byte, which a name or a path cannot have")
    return ffi.new("char[]", os.fsencode(text))


def decoded(text: Pointer) -> str:
    return os.fsdecode(ffi.string(text))


def sized(struct: str, **fields: object) -> Pointer:
    """A struct that begins with its size. The caller keeps alive what its fields point to."""
    given = {name: value for name, value in fields.items() if value is not None}
    return ffi.new(f"{struct} *", {"size": ffi.sizeof(struct), **given})


def dropout_options(mode: DropoutMode | None, axes: Sequence[int] | None) -> tuple[Pointer, object]:
    """With what they point to."""
    kept = {
        "mode": encoded(mode),
        "axes": None if axes is None else ffi.new("int32_t[]", list(axes)),
    }
    return sized("scull_dropout_options", axis_count=len(axes or ()), **kept), kept
