"""A graph's layers, which are named and declare their own weights."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from ._native import (
    DropoutMode,
    Pointer,
    dropout_options,
    ffi,
    not_zero,
    sized,
)
from ._value import Pair, Value, window


class Layers(ABC):
    """Each method is the C function of that name, which scull.h describes."""

    @abstractmethod
    def _apply(self, name: str, *arguments: object) -> Value: ...

    @abstractmethod
    def _wrap(self, handle: Pointer) -> Value: ...

    @abstractmethod
    def _for_c(self, x: Any) -> object: ...

    def linear(self, name: str, x: Value, features: int, *, bias: bool = True) -> Value:
        return self._apply("linear", name, x, features, bias)

    def conv(
        self,
        name: str,
        x: Value,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> Value:
        return self._apply(
            "conv_layer", name, x, channels, window(kernel, stride, padding, dilation, groups), bias
        )

    def conv_transpose(
        self,
        name: str,
        x: Value,
        channels: int,
        kernel: Pair,
        *,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> Value:
        sliding = window(kernel, stride, padding, dilation, groups, output_padding)
        return self._apply("conv_transpose_layer", name, x, channels, sliding, bias)

    def _recurrent(
        self, kind: str, name: str, x: Value, width: int, **fields: object
    ) -> list[Value]:
        last = ffi.new("scull_value *[2]")
        given = {key: self._for_c(value) for key, value in fields.items() if value is not None}
        cell = last + 1 if kind == "lstm" else None
        options = sized("scull_recurrent_options", last_hidden=last, last_cell=cell, **given)
        return [self._apply(kind, name, x, width, options), *(self._wrap(state) for state in last)]

    def lstm(
        self,
        name: str,
        x: Value,
        width: int,
        state: tuple[Value, Value] | None = None,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0,
        lengths: Value | None = None,
    ) -> tuple[Value, tuple[Value, Value]]:
        """As in PyTorch, it gives every step's output, and the last hidden and cell states."""
        hidden, cell = state or (None, None)
        y, hidden, cell = self._recurrent(
            "lstm",
            name,
            x,
            width,
            layers=layers,
            bidirectional=bidirectional,
            dropout=dropout,
            lengths=lengths,
            hidden=hidden,
            cell=cell,
        )
        return y, (hidden, cell)

    def gru(
        self,
        name: str,
        x: Value,
        width: int,
        state: Value | None = None,
        *,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0,
        lengths: Value | None = None,
    ) -> tuple[Value, Value]:
        y, hidden, _ = self._recurrent(
            "gru",
            name,
            x,
            width,
            layers=layers,
            bidirectional=bidirectional,
            dropout=dropout,
            lengths=lengths,
            hidden=state,
        )
        return y, hidden

    def multi_head_attention(
        self,
        name: str,
        x: Value,
        heads: int,
        *,
        memory: Value | None = None,
        mask: Value | None = None,
        causal: bool = False,
        dropout: float = 0,
    ) -> Value:
        options = sized(
            "scull_transformer_options", mask=self._for_c(mask), causal=causal, dropout=dropout
        )
        return self._apply("multi_head_attention", name, x, memory, heads, options)

    def transformer_block(
        self,
        name: str,
        x: Value,
        heads: int,
        *,
        mask: Value | None = None,
        causal: bool = False,
        dropout: float = 0,
        feed_forward: int | None = None,
        gelu: bool = False,
        norm_first: bool = False,
        epsilon: float = 1e-5,
    ) -> Value:
        options = sized(
            "scull_transformer_options",
            mask=self._for_c(mask),
            causal=causal,
            dropout=dropout,
            gelu=gelu,
            norm_first=norm_first,
            **not_zero(feed_forward=feed_forward, epsilon=epsilon),
        )
        return self._apply("transformer_block", name, x, heads, options)

    def group_norm(self, name: str, x: Value, groups: int, epsilon: float = 1e-5) -> Value:
        return self._apply("group_norm", name, x, groups, epsilon)

    def batch_norm(
        self, name: str, x: Value, momentum: float = 0.1, epsilon: float = 1e-5
    ) -> Value:
        return self._apply("batch_norm", name, x, momentum, epsilon)

    def layer_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        return self._apply("layer_norm", name, x, epsilon)

    def rms_norm(self, name: str, x: Value, epsilon: float = 1e-5) -> Value:
        return self._apply("rms_norm", name, x, epsilon)

    def embedding(
        self,
        name: str,
        ids: Value,
        rows: int,
        width: int,
        *,
        padding_id: int | None = None,
        deviation: float = 1,
    ) -> Value:
        padding = None if padding_id is None else ffi.new("int64_t *", padding_id)
        options = sized(
            "scull_embedding_options", padding_id=padding, **not_zero(deviation=deviation)
        )
        return self._apply("embedding", name, ids, rows, width, options)

    def dropout(
        self,
        name: str,
        x: Value,
        p: float,
        *,
        mode: DropoutMode | None = None,
        axes: Sequence[int] | None = None,
        seed: Value | None = None,
    ) -> Value:
        options, _kept = dropout_options(mode, axes)
        return self._apply("dropout", name, x, p, seed, options)
