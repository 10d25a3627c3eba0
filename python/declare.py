"""Writes the module that tells cffi what scull.h declares. Usage: declare.py HEADER MODULE"""

import re
import sys
from pathlib import Path

import cffi

header = Path(sys.argv[1]).read_text("utf-8")
header = re.sub(r"#ifdef .*?#endif", "", header, flags=re.DOTALL)
numbers = re.findall(r"^#define (\w+) \(?(-?\d+)", header, flags=re.MULTILINE)
ffi = cffi.FFI()
ffi.cdef("".join(f"#define {name} {value}\n" for name, value in numbers))
ffi.cdef(re.sub(r"^#(.*\\\n)*.*", "", header, flags=re.MULTILINE))
ffi.set_source("scull._ffi", None)
ffi.emit_python_code(sys.argv[2])
