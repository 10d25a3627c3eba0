"""Tensors, which are shared with other libraries through DLPack."""

from collections.abc import Sequence
from typing import Any, Protocol, get_args

from . import _capsules
from ._context import Context, default_context
from ._native import DType, Error, Owner, Pointer, dtype_name, dtype_number, ffi, lib

# As NumPy's array interface spells them. It has no bf16.
TYPE_CODES: dict[DType, str] = {
    "bool": "|b1",
    "u8": "|u1",
    "i32": "<i4",
    "i64": "<i8",
    "f16": "<f2",
    "f32": "<f4",
    "f64": "<f8",
}


class Array(Protocol):
    """A Tensor, or an array of NumPy, PyTorch, PaddlePaddle and the like."""

    def __dlpack__(self) -> Any: ...


class Views:
    """Makes scull_tensors of arrays, with no copy. They last as long as this does."""

    def __init__(self) -> None:
        self.kept: list[object] = []

    def __call__(self, array: Array | None, *, written: bool = False) -> Pointer:
        if array is None:
            return ffi.NULL
        if not hasattr(array, "__dlpack__"):
            raise TypeError(f"a {type(array).__name__} has no __dlpack__; make it an array first")
        try:
            view, is_read_only = self.through_dlpack(array)
        except (BufferError, TypeError):  # before 2.1, NumPy lends no read-only array that way
            if not hasattr(array, "__array_interface__"):
                raise
            view, is_read_only = self.through_interface(array)
        if not lib.scull_dtype_name(view.dtype):
            kind = getattr(array, "dtype", "this type")
            raise Error(
                f"an array of {kind} must be converted to one of {', '.join(get_args(DType))}",
                "type",
            )
        if written and is_read_only:
            raise Error("an array that would be written is read only")
        return view

    def through_dlpack(self, array: Any) -> tuple[Pointer, bool]:
        try:
            capsule = array.__dlpack__(max_version=(1, 0))
        except TypeError:  # from before DLPack 1
            capsule = array.__dlpack__()
        self.kept.append(capsule)
        address, is_read_only = _capsules.look(capsule)
        return ffi.cast("scull_tensor *", address), is_read_only

    def through_interface(self, array: Any) -> tuple[Pointer, bool]:
        facts = array.__array_interface__
        code, (address, is_read_only) = facts["typestr"], facts["data"]
        dtype = next((name for name, known in TYPE_CODES.items() if known == code), None)
        strides = facts.get("strides") or ()
        if not dtype or any(stride % int(code[2:]) for stride in strides):
            raise Error(f"an array of {code} cannot be used as it lies; convert it", "type")
        axes = {"shape": ffi.new("int64_t[]", facts["shape"])}
        if strides:
            axes["strides"] = ffi.new("int64_t[]", [stride // int(code[2:]) for stride in strides])
        view = ffi.new("scull_tensor *", axes)
        view.data, view.dtype = ffi.cast("void *", address), dtype_number(dtype)
        view.rank = len(facts["shape"])
        self.kept += array, axes, view
        return view, is_read_only

    def listed(self, arrays: Sequence[Array], *, written: bool = False) -> tuple[int, Pointer]:
        return len(arrays), ffi.new("scull_tensor[]", [self(x, written=written)[0] for x in arrays])


class Tensor(Owner):
    """Dense memory on a device, not initialised. `numpy.asarray` and `from_dlpack` share it."""

    def __init__(
        self, shape: Sequence[int], dtype: DType = "f32", *, context: Context | None = None
    ) -> None:
        self.context = c = context or default_context()
        self._handle = c._make(
            self,
            "tensor",
            lib.scull_tensor_new,
            c._handle,
            dtype_number(dtype),
            len(shape),
            list(shape),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._handle.shape[i] for i in range(self._handle.rank))

    @property
    def dtype(self) -> DType:
        return dtype_name(self._handle.dtype)

    def __repr__(self) -> str:
        return f"scull.Tensor({self.shape}, {self.dtype!r})"

    @property
    def __array_interface__(self) -> dict[str, object]:
        """For numpy.asarray, which does not look for __dlpack__."""
        if self._handle.device_type > 1 or self.dtype not in TYPE_CODES:
            raise BufferError(f"NumPy cannot share {self}; scull.copy it into an array")
        self.context._call(lib.scull_wait, self.context._handle)
        data = int(ffi.cast("uintptr_t", self._handle.data)) + self._handle.byte_offset, False
        return {"version": 3, "shape": self.shape, "typestr": TYPE_CODES[self.dtype], "data": data}

    def __dlpack_device__(self) -> tuple[int, int]:
        return max(self._handle.device_type, 1), self._handle.device_id

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("a scull.Tensor is only shared; use scull.copy")
        self.context._call(lib.scull_wait, self.context._handle)
        view = ffi.new("scull_tensor *", self._handle[0])
        view.device_type = self.__dlpack_device__()[0]
        has_version = bool(max_version and max_version[0] >= 1)
        return _capsules.wrap(int(ffi.cast("uintptr_t", view)), self, has_version)
