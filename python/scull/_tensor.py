"""Tensors, which are shared with other libraries through DLPack."""

from collections.abc import Sequence
from typing import Any, Protocol

from . import _capsules
from ._context import Context, default_context
from ._native import DType, Error, Pointer, dtype_name, dtype_number, ffi, lib


class Shared(Protocol):
    """A Tensor, or an array of NumPy, PyTorch, PaddlePaddle and the like."""

    def __dlpack__(self) -> Any: ...


class Views:
    """Makes scull_tensors of arrays, with no copy. They last as long as this does."""

    def __init__(self) -> None:
        self.capsules: list[object] = []

    def __call__(self, array: Shared | None, *, written: bool = False) -> Pointer:
        if array is None:
            return ffi.NULL
        export = getattr(array, "__dlpack__", None)
        if not export:
            raise TypeError(f"a {type(array).__name__} has no __dlpack__; make it an array first")
        try:
            self.capsules.append(export(max_version=(1, 0)))
        except TypeError:  # from before DLPack 1
            self.capsules.append(export())
        address, is_read_only = _capsules.look(self.capsules[-1])
        if written and is_read_only:
            raise Error("an array that would be written is read only")
        return ffi.cast("scull_tensor *", address)

    def listed(self, arrays: Sequence[Shared], *, written: bool = False) -> tuple[int, Pointer]:
        return len(arrays), ffi.new("scull_tensor[]", [self(x, written=written)[0] for x in arrays])


class Tensor:
    """Dense memory on a device, not initialised. `numpy.from_dlpack` and its like share it."""

    def __init__(
        self, shape: Sequence[int], dtype: DType = "f32", context: Context | None = None
    ) -> None:
        self.context = c = context or default_context()
        self.handle = c.make(
            self,
            "tensor",
            lib.scull_tensor_new,
            c.handle,
            dtype_number(dtype),
            len(shape),
            list(shape),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.handle.shape[i] for i in range(self.handle.rank))

    @property
    def dtype(self) -> DType:
        return dtype_name(self.handle.dtype)

    def __repr__(self) -> str:
        return f"scull.Tensor({self.shape}, {self.dtype!r})"

    def __dlpack_device__(self) -> tuple[int, int]:
        return max(self.handle.device_type, 1), self.handle.device_id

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
        self.context.call(lib.scull_wait, self.context.handle)
        view = ffi.new("scull_tensor *", self.handle[0])
        view.device_type = self.__dlpack_device__()[0]
        has_version = bool(max_version and max_version[0] >= 1)
        return _capsules.wrap(int(ffi.cast("uintptr_t", view)), self, has_version)
