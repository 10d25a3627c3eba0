"""from_torch. PyTorch is imported only when it is called."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from logging import getLogger
from pathlib import Path
from typing import Any

from ._native import Error, StrPath


def from_torch(module: Any, example: Any, path: StrPath, *, dynamic_shapes: Any = None) -> None:
    """Writes a torch.nn.Module as an ONNX file that Scull trains as PyTorch would.

    `example` is a batch to call it with: a tensor, a tuple of arguments or a dict of keywords.
    The batch size stays free, and so does the second axis of integers, such as a text's length.
    `dynamic_shapes` chooses otherwise, as in torch.export.export. The module is left as it was.
    """
    try:
        from . import _torch_file, _torch_merge, _torch_trace
    except ModuleNotFoundError as missing:
        raise ModuleNotFoundError(
            f"from_torch needs {missing.name}; run: pip install torch onnx onnxscript",
            name=missing.name,
        ) from missing
    check_path(os.fspath(path))
    call = _torch_trace.example_call(module, example, dynamic_shapes)
    with modes_kept(module):
        if not module.training:
            module.train()
        else:
            warn_of_evaluating_layers(module)
        training = _torch_trace.trace(module, call)
        module.eval()
        evaluation = _torch_trace.trace(module, call)
    _torch_file.write(_torch_merge.merge(evaluation, training), os.fspath(path))


def check_path(path: str) -> None:
    folder = Path(path).resolve().parent
    if not path.lower().endswith(".onnx"):
        raise Error(f"from_torch: the path is {path!r}, but must end in .onnx")
    if folder.name == "onnx" and folder.with_name("run.json").exists():
        raise Error(f"from_torch: {path!r} is among a run's own files; give another path")


@contextmanager
def modes_kept(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield
    finally:
        module.train(modes[0][1])
        for part, training in modes:
            part.training = training


def warn_of_evaluating_layers(module: Any) -> None:
    """It may be meant, or be left from from_pretrained."""
    for name, part in module.named_modules():
        if not part.training:
            getLogger("scull").warning(
                "from_torch: '%s' is in evaluation mode, so as in PyTorch it trains with no "
                "dropout or batch statistics; if that is not meant, call train() first",
                name,
            )
            return
