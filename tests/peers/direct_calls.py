"""Scull's direct calls on NumPy arrays, through ctypes. The structs mirror scull.h."""

import ctypes as c

import numpy as np

# NumPy lacks bf16. As in PaddlePaddle, uint16 holds its bits.
DTYPES = {
    "bool": 0x10806, "uint8": 0x10801, "int32": 0x12000, "int64": 0x14000,
    "float16": 0x11002, "uint16": 0x11004, "float32": 0x12002, "float64": 0x14002,
}  # fmt: skip


def struct(*groups):
    """From pairs of a C type and the names of the fields that have it, in order."""
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Struct", (c.Structure,), {"_fields_": fields})


Tensor = struct(
    (c.c_void_p, "data"),
    (c.c_int32, "device_type device_id rank dtype"),
    (c.POINTER(c.c_int64), "shape strides"),
    (c.c_uint64, "byte_offset"),
)
TENSOR, SIZE = c.POINTER(Tensor), (c.c_size_t, "size")
LossScaleCall = struct(
    SIZE,
    (TENSOR, "scale inverse good_steps bad_steps flag"),
    (c.c_int64, "every"),
    (c.c_double, "growth backoff min max"),
)
SgdCall = struct(
    SIZE,
    (TENSOR, "parameter master gradient rate skip parameter_out master_out ids"),
    (c.c_int64, "height"),
    (TENSOR, "status"),
)
DropoutOptions = struct(
    SIZE, (c.c_char_p, "mode"), (c.POINTER(c.c_int32), "axes"), (c.c_int64, "axis_count")
)
DropoutCall = struct(
    SIZE,
    (c.c_double, "p"),
    (c.c_bool, "evaluating"),
    (c.POINTER(DropoutOptions), "options"),
    (c.c_char_p, "name"),
    (c.c_int64, "step first_item"),
    (c.c_void_p, "seed"),
    (TENSOR, "seed_tensor"),
    (c.c_void_p, "drawn_seed"),
    (TENSOR, "mask"),
)


def tensor(array):
    extents = c.c_int64 * array.ndim
    strides = extents(*(stride // array.itemsize for stride in array.strides))
    dtype = DTYPES[array.dtype.name]
    view = Tensor(array.ctypes.data, 1, 0, array.ndim, dtype, extents(*array.shape), strides)
    view.array = array  # keeps it alive
    return view


def pointer_or_same(value):
    return c.pointer(tensor(value)) if isinstance(value, np.ndarray) else value


def sized(kind, **fields):
    return c.pointer(kind(c.sizeof(kind), **{k: pointer_or_same(v) for k, v in fields.items()}))


class ScullError(Exception):
    pass


class Scull:
    def __init__(self, path):
        self.library, self.context = c.CDLL(path), c.c_void_p()
        self.library.scull_error.restype = c.c_char_p
        self.check(self.library.scull_open(None, c.byref(self.context)))

    def close(self):
        self.library.scull_close(self.context)

    def check(self, status):
        if status:
            raise ScullError(self.library.scull_error(self.context).decode())

    def __call__(self, name, *arguments):
        """Calls scull_tensor_NAME. A list of arrays stands for its count and its tensors."""
        words = []
        for value in arguments:
            if isinstance(value, list):
                words += [c.c_int64(len(value)), (Tensor * len(value))(*map(tensor, value))]
            else:
                words.append(pointer_or_same(value))
        self.check(getattr(self.library, f"scull_tensor_{name}")(self.context, *words))

    def broadcast_shape(self, arrays):
        rank, shape = c.c_int32(), (c.c_int64 * 8)()
        self("broadcast_shape", arrays, c.byref(rank), shape)
        return tuple(shape[: rank.value])

    def converted(self, array, dtype):
        result = np.empty(array.shape, dtype)
        self("copy", result, array)
        return result

    def dropout(self, call, x, mode, axes=None, **fields):
        """call: "dropout" or "dropout_gradient"."""
        listed = axes and (c.c_int32 * len(axes))(*axes)
        options = sized(DropoutOptions, mode=mode.encode(), axes=listed, axis_count=len(axes or ()))
        result = np.empty_like(x)
        self(call, result, x, sized(DropoutCall, options=options, **fields))
        return result
