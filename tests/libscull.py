"""The tests' binding to libscull.so, through ctypes.

Prototypes, structs and constants are read from include/interface.txt, so no test repeats them.
Names drop the prefix: scull_relu is Library().relu, and SCULL_F64 is CONSTANTS["F64"].
"""

import ctypes as c
import functools
import os
import re
from pathlib import Path

import numpy as np

INTERFACE = (Path(__file__).resolve().parents[1] / "include" / "interface.txt").read_text()
CONSTANTS = {
    name: int(value)
    for name, value in re.findall(
        r"^(?:enum \w+:|#define) SCULL_(\w+) (?:= )?\(?(-?\d+)", INTERFACE, re.M
    )
}
SCALARS = {
    "void": None, "bool": c.c_bool, "double": c.c_double, "size_t": c.c_size_t,
    "int32_t": c.c_int32, "uint32_t": c.c_uint32, "int64_t": c.c_int64, "uint64_t": c.c_uint64,
} | dict.fromkeys(re.findall(r"^enum (\w+):", INTERFACE, re.M), c.c_int)  # fmt: skip
# NumPy lacks bf16. As in PaddlePaddle, uint16 holds its bits.
DTYPES = {
    "bool": "BOOL", "uint8": "U8", "int32": "I32", "int64": "I64",
    "float16": "F16", "uint16": "BF16", "float32": "F32", "float64": "F64",
}  # fmt: skip


class ScullError(Exception):
    pass


def c_type(text):
    return c.c_void_p if "*" in text else SCALARS[text.strip()]


@functools.cache
def struct_type(name):
    pattern = rf"^struct scull_{name}: \d+ is (.*?)(\w+)(?:\[SCULL_(\w+)\])?$"
    fields = [
        (field, c_type(kind) * CONSTANTS[length] if length else c_type(kind))
        for kind, field, length in re.findall(pattern, INTERFACE, re.M)
    ]
    assert len(fields) == INTERFACE.count(f"struct scull_{name}: ") - (fields[0][0] != "size")
    return type(name, (c.Structure,), {"_fields_": fields})


def as_argument(value):
    """A pointer to a str's UTF-8, a struct, or a NumPy array as a scull_tensor. Else the value."""
    if isinstance(value, np.ndarray):
        value = tensor(value)
    if isinstance(value, c.Structure):
        return c.pointer(value)
    return value.encode() if isinstance(value, str) else value


def struct(type_name, /, **fields):
    """With its size set. It keeps alive what its fields point to."""
    kind = struct_type(type_name)
    made, types = kind(), dict(kind._fields_)
    made.kept = {name: as_argument(value) for name, value in fields.items()}
    if "size" in types:
        made.size = c.sizeof(kind)
    for name, value in made.kept.items():
        setattr(made, name, c.cast(value, c.c_void_p) if types[name] is c.c_void_p else value)
    return made


def int64s(numbers):
    return (c.c_int64 * len(numbers))(*numbers)


def tensor(array):
    """A scull_tensor that shares the array's memory."""
    view = struct(
        "tensor",
        data=array.ctypes.data,
        rank=array.ndim,
        dtype=CONSTANTS[DTYPES[array.dtype.name]],
        shape=int64s(array.shape),
        strides=int64s([stride // array.itemsize for stride in array.strides]),
    )
    view.array = array
    return view


class Library:
    """An open context, and each C function as a method. A failing status raises ScullError."""

    def __init__(self, path=None):
        """By default it is the library beside the command that SCULL names."""
        self.dll = c.CDLL(str(path or Path(os.environ["SCULL"]).resolve().with_name("libscull.so")))
        self.context = c.c_void_p()
        self.open(None, c.byref(self.context))

    def __getattr__(self, name):
        prototype = re.search(rf"^([\w *]+)scull_{name}\((.*)\)$", INTERFACE, re.M)
        if not prototype:
            raise AttributeError(f"scull_{name} is not in interface.txt")
        result, parameters = prototype[1].strip(), prototype[2]
        function = getattr(self.dll, f"scull_{name}")
        function.restype = c.c_char_p if result == "const char *" else c_type(result)
        function.argtypes = [c_type(each) for each in parameters.split(",") if each != "void"]

        def call(*arguments):
            value = function(*map(as_argument, arguments))
            if result == "scull_status" and value:
                raise ScullError(self.error(self.context).decode(errors="replace"))
            return value

        setattr(self, name, call)
        return call

    def make(self, name, *arguments):
        """Calls a function whose last parameter receives a handle, and gives that."""
        handle = c.c_void_p()
        getattr(self, name)(*arguments, c.byref(handle))
        return handle
