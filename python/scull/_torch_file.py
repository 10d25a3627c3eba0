"""An ONNX model and its tensors as a file, which is whole or as it was."""

import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

import onnx

from ._torch_merge import Merged

LARGEST_FILE = 2**31 - 2**24  # bytes: protobuf's limit, less room for the tensors' headers
LEAST_EXTERNAL, ALIGNMENT = 1024, 4096  # bytes


@contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    path = os.path.realpath(path)
    partial = f"{path}.{uuid.uuid4().hex}.partial"
    try:
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            os.remove(partial)


def write(merged: Merged, path: str) -> None:
    """Past 2 GB, the tensors go to PATH.data."""
    model = merged.model
    is_large = model.ByteSize() + sum(x.nbytes for x in merged.tensors.values()) > LARGEST_FILE
    with ExitStack() as files:
        file = files.enter_context(replacing(path))
        beside = files.enter_context(replacing(path + ".data")) if is_large else None
        for name, x in merged.tensors.items():
            tensor = model.graph.initializer.add(name=name, dims=list(x.shape), data_type=x.dtype)
            if not beside or x.nbytes < LEAST_EXTERNAL:
                tensor.raw_data = x.tobytes()
                continue
            beside.write(bytes(-beside.tell() % ALIGNMENT))
            place = {"location": os.path.basename(path) + ".data", "offset": beside.tell()}
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (place | {"length": x.nbytes}).items():
                tensor.external_data.add(key=key, value=str(value))
            beside.write(x.tobytes())
        file.write(model.SerializeToString())
        file.flush()  # so that a full disk replaces neither file
