"""An ONNX file, for Graph.imported."""

from itertools import count, takewhile

from ._context import Context, default_context
from ._native import Owner, Pointer, StrPath, decoded, encoded, lib, sized


class Onnx(Owner):
    """The file is copied. With a context that has map_files, it must not change while in use."""

    def __init__(
        self,
        path: StrPath,
        *,
        parameters: str | None = None,
        constants: str | None = None,
        keep_guesses: bool = False,
        context: Context | None = None,
    ) -> None:
        self.context = c = context or default_context()
        patterns = {"parameters": encoded(parameters), "constants": encoded(constants)}
        keep = lib.SCULL_ONNX_KEEP_GUESSES if keep_guesses else 0
        options = sized("scull_onnx_options", keep=keep, **patterns)
        self._handle = c._make(self, "onnx", lib.scull_onnx_open, c._handle, encoded(path), options)
        self.inputs = self._texts(lib.scull_onnx_name, lib.SCULL_INPUT)
        self.outputs = self._texts(lib.scull_onnx_name, lib.SCULL_OUTPUT)
        self.notes = self._texts(lib.scull_onnx_note)

    def _texts(self, function: Pointer, *arguments: int) -> list[str]:
        each = (function(self._handle, *arguments, index) for index in count())
        return [decoded(text) for text in takewhile(bool, each)]
