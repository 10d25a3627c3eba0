"""Scull's direct calls on NumPy arrays."""

import ctypes as c

import numpy as np
from libscull import Library, struct, struct_type, tensor


class DirectCalls:
    def __init__(self, path):
        self.library = Library(path)

    def close(self):
        self.library.close(self.library.context)

    def __call__(self, name, *arguments):
        """Calls scull_tensor_NAME. A list of arrays stands for its count and its tensors."""
        words, kept = [], []
        for value in arguments:
            if isinstance(value, list):
                kept.append([tensor(array) for array in value])
                words += [len(value), (struct_type("tensor") * len(value))(*kept[-1])]
            else:
                words.append(value)
        getattr(self.library, f"tensor_{name}")(self.library.context, *words)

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
        listed = (c.c_int32 * len(axes))(*axes) if axes else None
        options = struct("dropout_options", mode=mode, axes=listed, axis_count=len(axes or ()))
        result = np.empty_like(x)
        self(call, result, x, struct("dropout_call", options=options, **fields))
        return result
