"""A graph with its weights. Each method is the C function of that name, which scull.h describes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from ._context import Context
from ._graph import Graph
from ._native import (
    DType,
    Error,
    Owner,
    Pointer,
    StrPath,
    constant,
    decoded,
    dtype_name,
    dtype_number,
    encoded,
    ffi,
    lib,
    not_zero,
    pair,
    scale_period,
    sized,
)
from ._onnx import Onnx
from ._tensor import Array, Tensor, Views
from ._value import Value

Inputs: TypeAlias = Mapping[str, Array] | None


@dataclass(frozen=True)
class Result:
    """Only `step`, `update` and `conclude` set more than the first two."""

    loss: float
    counted: int
    step: int
    updates: int
    rate: float
    grad_norm: float
    loss_scale: float
    skipped: bool


@dataclass(frozen=True, eq=False)
class Part:
    """In the place of a graph, it makes a Model that trains those weights of `model`, in place."""

    model: "Model"
    pattern: str
    losses: Value
    counted: Value | None = None


class Tensors(Mapping[str, Tensor]):
    """A model's tensors of one role. Reading and writing both copy."""

    def __init__(self, model: "Model", role: int) -> None:
        self._model, self._role = model, role

    def _describe(self, index: int) -> Pointer:
        info = sized("scull_tensor_info")
        self._model._call(lib.scull_describe, self._role, index, info)
        return info

    def __len__(self) -> int:
        return int(lib.scull_count(self._model._handle, self._role))

    def __iter__(self) -> Iterator[str]:
        return (decoded(self._describe(index).name) for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<scull.Tensors {list(self)}>"

    def _find(self, name: str) -> int:
        return int(lib.scull_find(self._model._handle, self._role, encoded(name)))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._find(name) >= 0

    def __getitem__(self, name: str) -> Tensor:
        with self._model.context._lock:
            index = self._find(name)
            if index < 0:
                raise KeyError(name)
            info = self._describe(index)
            shape = [max(extent, 0) for extent in info.shape[0 : info.rank]]
            tensor = Tensor(shape, dtype_name(info.dtype), context=self._model.context)
            self._model._call(lib.scull_read, self._role, info.name, tensor._handle)
        return tensor

    def __setitem__(self, name: str, array: Array) -> None:
        if name not in self:
            raise Error(f"{name!r} is none of the model's names there, which are {list(self)}")
        view = Views()
        self._model._call(lib.scull_write, self._role, encoded(name), view(array))


class Model(Owner):
    """Inputs are given by name: as keywords, or as a mapping where a name is no identifier.

    The learning rate is 0.003 for Muon and 0.001 for the others, unless you give `rate`.
    """

    def __init__(
        self,
        graph: Graph | Part,
        optimizer: Literal["sgd", "adamw", "adagrad", "adam", "rmsprop", "muon"] = "adamw",
        rate: float | None = None,
        *,
        seed: int = 0,
        precision: DType = "f32",
        schedule: Literal["constant", "cosine", "linear"] = "constant",
        total_steps: int | None = None,
        warmup_steps: int = 0,
        momentum: float = 0,
        nesterov: bool = False,
        betas: tuple[float, float] | None = None,
        alpha: float | None = None,
        epsilon: float | None = None,
        weight_decay: float = 0,
        clip_norm: float | None = None,
        loss_scale: float | None = None,
        loss_scale_every: int | None = None,
        memory_limit: int | None = None,
        reduce: Literal["items", "replicas", "sum"] = "items",
        shard: bool = False,
    ) -> None:
        if rate is None:
            rate = 3e-3 if optimizer == "muon" else 1e-3
        kept = None if betas is None else ffi.new("double[2]", pair("betas", betas))
        options = sized(
            "scull_model_options",
            optimizer=constant("scull_optimizer", optimizer),
            rate=rate,
            seed=seed,
            precision=dtype_number(precision),
            schedule=constant("scull_schedule", schedule),
            total_steps=total_steps,
            warmup_steps=warmup_steps,
            momentum=momentum,
            nesterov=nesterov,
            betas=kept,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            loss_scale_every=scale_period(loss_scale_every),
            memory_limit=memory_limit,
            reduce=constant("scull_reduce", reduce, "SCULL_REDUCE_"),
            shard=shard,
            **not_zero(alpha=alpha, epsilon=epsilon, loss_scale=loss_scale),
        )
        if isinstance(graph, Part):
            self.context: Context = graph.model.context
            counted = graph.counted._handle if graph.counted is not None else ffi.NULL
            whole = graph.model._handle, encoded(graph.pattern), graph.losses._handle, counted
            self._handle: Pointer = self.context._make(
                self, "model", lib.scull_part_new, *whole, options
            )
        else:
            self.context = graph.context
            self._handle = self.context._make(
                self, "model", lib.scull_model_new, graph._handle, options
            )
        if rate == 0:  # in the options, 0 asks for the default
            self.set_rate(0)

    @property
    def outputs(self) -> Tensors:
        return Tensors(self, lib.SCULL_OUTPUT)

    @property
    def weights(self) -> Tensors:
        return Tensors(self, lib.SCULL_WEIGHT)

    @property
    def gradients(self) -> Tensors:
        return Tensors(self, lib.SCULL_GRADIENT)

    def _call(self, function: Pointer, *arguments: object) -> None:
        self.context._call(function, self._handle, *arguments)

    def _write(self, inputs: Inputs = None, more: Inputs = None) -> None:
        known = Tensors(self, lib.SCULL_INPUT)
        if not isinstance(inputs, Mapping | None):
            raise TypeError(f"inputs are given by name, as keywords or a mapping: {list(known)}")
        for name, array in {**(inputs or {}), **(more or {})}.items():
            known[name] = array

    def _run(self, function: Pointer, *inputs: Inputs) -> Result:
        result = sized("scull_result")
        with self.context._lock:
            self._write(*inputs)
            self._call(function, result)
        return Result(*(getattr(result, field.name) for field in fields(Result)))

    def step(self, inputs: Inputs = None, /, **more: Array) -> Result:
        return self._run(lib.scull_step, inputs, more)

    def evaluate(self, inputs: Inputs = None, /, **more: Array) -> Result:
        return self._run(lib.scull_evaluate, inputs, more)

    def backward(self, inputs: Inputs = None, /, **more: Array) -> Result:
        return self._run(lib.scull_backward, inputs, more)

    def accumulate(self, inputs: Inputs = None, /, **more: Array) -> Result:
        return self._run(lib.scull_accumulate, inputs, more)

    def count_losses(self, inputs: Inputs = None, /, **more: Array) -> None:
        with self.context._lock:
            self._write(inputs, more)
            self._call(lib.scull_count_losses)

    def average_weights(self, source: "Model", decay: float, pattern: str | None = None) -> None:
        """A decay of 0 copies them."""
        first, second = sorted((self.context, source.context), key=id)
        with first._lock, second._lock:
            self._call(lib.scull_average_weights, source._handle, encoded(pattern), decay)

    def update(self) -> Result:
        return self._run(lib.scull_update)

    def conclude(self, inputs: Inputs = None, /, **more: Array) -> Result:
        return self._run(lib.scull_conclude, inputs, more)

    def set_first_item(self, first: int) -> None:
        self._call(lib.scull_set_first_item, first)

    def serve_shards(self) -> None:
        self._call(lib.scull_serve_shards)

    def forward(self, inputs: Inputs = None, /, **more: Array) -> dict[str, Tensor]:
        with self.context._lock:
            self._write(inputs, more)
            self._call(lib.scull_forward)
            return dict(self.outputs)

    def set_rate(self, rate: float) -> None:
        self._call(lib.scull_set_rate, rate)

    def save(self) -> bytes:
        """The weights and all the state of training."""
        size = ffi.new("size_t *")
        with self.context._lock:
            self._call(lib.scull_save, ffi.NULL, 0, size)
            buffer = ffi.new("char[]", size[0])
            self._call(lib.scull_save, buffer, len(buffer), size)
        return bytes(ffi.buffer(buffer))

    def load(self, saved: bytes) -> None:
        self._call(lib.scull_load, ffi.from_buffer(saved), len(saved))

    def save_weights(self, path: StrPath) -> None:
        self._call(lib.scull_save_weights, encoded(path))

    def load_weights(self, path: StrPath) -> None:
        self._call(lib.scull_load_weights, encoded(path))

    def export(self, path: StrPath, *, like: Onnx | None = None) -> None:
        """As ONNX: the graph's outputs, or else the file `like` again, with these weights."""
        if like is None:
            self._call(lib.scull_onnx_export, encoded(path), ffi.NULL)
        elif like.context is not self.context:
            raise Error("the ONNX file is of another context")
        else:
            self.context._call(lib.scull_onnx_save, like._handle, self._handle, encoded(path))
