"""A job's data, where that is no file of Scull's: arrays in memory, or a table."""

import json
import os
from collections.abc import Iterator, Mapping
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from ._context import Context
from ._native import Error, Pointer, encoded, ffi, lib, sized
from ._tensor import Array, Tensor, Views

READ_SAMPLES = 1024  # the room that an iterator's batches pass through


def is_table(value: object) -> bool:
    if isinstance(value, str | os.PathLike):
        return Path(value).suffix.lower() == ".parquet"
    return hasattr(value, "to_csv") or hasattr(value, "to_pylist")


def save_table(table: Any, folder: Path, name: str) -> tuple[Path, list[str]]:
    """Gives the file, and the columns that are categories."""
    if isinstance(table, str | os.PathLike):
        table = import_module("pyarrow.parquet").read_table(table)
    if hasattr(table, "to_csv"):
        table = table.to_frame() if table.ndim == 1 else table
        categories = [str(key) for key, kind in table.dtypes.items() if kind.name == "category"]
        cells = (
            cell
            for _, column in table.select_dtypes(object).items()
            for cell in column.dropna()[:1]
        )
        if any(isinstance(cell, list | tuple | dict) or getattr(cell, "ndim", 0) for cell in cells):
            table.to_json(
                folder / f"{name}.jsonl", orient="records", lines=True, double_precision=15
            )
            return folder / f"{name}.jsonl", []
        table.to_csv(folder / f"{name}.csv", index=False)
        return folder / f"{name}.csv", categories
    types = import_module("pyarrow").types
    if any(types.is_nested(field.type) for field in table.schema):
        with (folder / f"{name}.jsonl").open("w") as lines:
            lines.writelines(json.dumps(row, default=str) + "\n" for row in table.to_pylist())
        return folder / f"{name}.jsonl", []
    import_module("pyarrow.csv").write_csv(table, folder / f"{name}.csv")
    return folder / f"{name}.csv", [x.name for x in table.schema if types.is_dictionary(x.type)]


class Arrays:
    """A scull_data of a mapping, or of an iterator of them. It lasts as long as this does."""

    def __init__(self, context: Context, given: Mapping[str, Array] | Iterator[Any]) -> None:
        self.context, self.views, self.read = context, Views(), None
        if not isinstance(given, Mapping):
            first = next(given, None)
            if not isinstance(first, Mapping):
                raise Error("the data must give at least one mapping from names to arrays")
            views = {name: self.views(array) for name, array in first.items()}
            self.parts = self.cut(chain([first], given))
            self.room = given = {name: self.room_for(view) for name, view in views.items()}
            self.read = ffi.callback(
                "int64_t(void *)", self.fill, -1, lambda _, error, __: context._raised.append(error)
            )
        self.names = [encoded(name) for name in given]
        self.listed = ffi.new("const char *[]", self.names)
        count, self.tensors = self.views.listed(list(given.values()))
        self.data = sized(
            "scull_data", count=count, names=self.listed, arrays=self.tensors, read=self.read
        )

    def room_for(self, view: Pointer) -> Tensor:
        kind = ffi.string(lib.scull_dtype_name(view.dtype)).decode()
        return Tensor([READ_SAMPLES, *view.shape[1 : view.rank]], kind, context=Context(threads=1))

    def cut(self, batches: Iterator[Any]) -> Iterator[dict[str, Any]]:
        for batch in batches:
            lengths = {len(array) for array in batch.values()}
            if batch.keys() != self.room.keys() or len(lengths) > 1:
                raise Error(f"each batch needs the arrays {list(self.room)}, all of one length")
            for first in range(0, lengths.pop(), READ_SAMPLES):
                yield {name: array[first : first + READ_SAMPLES] for name, array in batch.items()}

    def fill(self, _: Pointer) -> int:
        count = 0
        for name, array in next(self.parts, {}).items():
            views, room = Views(), self.room[name]
            source, target = views(array), ffi.new("scull_tensor *", room._handle[0])
            if source.dtype != target.dtype:
                raise Error(f"the array {name!r} must have one type in every batch", "type")
            count = len(array)
            target.shape = _shape = ffi.new("int64_t[]", [count, *room.shape[1:]])
            room.context._call(lib.scull_tensor_copy, room.context._handle, target, source)
        return count
