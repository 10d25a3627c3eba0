"""Reads a table as a pandas user does before training. Usage: pandas_load.py FILE. Prints seconds.

The first figure is read_csv alone. The second adds what Scull's time includes: dates, standardized
numbers and numbered categories, as arrays.
"""

import json
import sys
import time

import numpy as np
import pandas as pd

started = time.perf_counter()
table = pd.read_csv(sys.argv[1])
read = time.perf_counter() - started
arrays = []
for name, column in table.items():
    if name == "day":
        column = pd.to_datetime(column).astype("int64")
    if pd.api.types.is_numeric_dtype(column):
        arrays.append(((column - column.mean()) / column.std()).fillna(0).to_numpy(np.float32))
    else:
        arrays.append(pd.factorize(column)[0].astype(np.int32))
print(json.dumps({"read": read, "encoded": time.perf_counter() - started}))
