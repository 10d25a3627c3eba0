"""A graph with its weights. Each method is the C function of that name, which scull.h describes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Literal, TypeAlias

from ._graph import Graph
from ._native import (
    DType,
    Error,
    Pointer,
    StrPath,
    constant,
    decoded,
    dtype_name,
    dtype_number,
    encoded,
    ffi,
    lib,
    sized,
)
from ._onnx import Onnx
from ._tensor import Shared, Tensor, Views

Inputs: TypeAlias = Mapping[str, Shared] | None


@dataclass(frozen=True)
class Result:
    loss: float
    counted: int
    step: int
    updates: int
    rate: float
    grad_norm: float
    loss_scale: float
    skipped: bool


class Tensors(Mapping[str, Tensor]):
    """A model's tensors of one role. Reading and writing both copy."""

    def __init__(self, model: "Model", role: int) -> None:
        self.model, self.role = model, role

    def describe(self, index: int) -> Pointer:
        info = sized("scull_tensor_info")
        self.model.call(lib.scull_describe, self.role, index, info)
        return info

    def __len__(self) -> int:
        return int(lib.scull_count(self.model.handle, self.role))

    def __iter__(self) -> Iterator[str]:
        return (decoded(self.describe(index).name) for index in range(len(self)))

    def __getitem__(self, name: str) -> Tensor:
        with self.model.context.lock:
            index = lib.scull_find(self.model.handle, self.role, encoded(name))
            if index < 0:
                raise KeyError(name)
            info = self.describe(index)
            shape = [max(extent, 0) for extent in info.shape[0 : info.rank]]
            tensor = Tensor(shape, dtype_name(info.dtype), self.model.context)
            self.model.call(lib.scull_read, self.role, info.name, tensor.handle)
        return tensor

    def __setitem__(self, name: str, array: Shared) -> None:
        view = Views()
        self.model.call(lib.scull_write, self.role, encoded(name), view(array))


class Model:
    """Inputs are given by name: as keywords, or as a mapping where a name is no identifier."""

    def __init__(
        self,
        graph: Graph,
        optimizer: Literal["sgd", "adamw", "adagrad"] = "adamw",
        rate: float = 1e-3,
        *,
        seed: int = 0,
        precision: DType = "f32",
        schedule: Literal["constant", "cosine", "linear"] = "constant",
        total_steps: int = 0,
        warmup_steps: int = 0,
        momentum: float = 0,
        nesterov: bool = False,
        betas: tuple[float, float] | None = None,
        epsilon: float = 0,
        weight_decay: float = 0,
        clip_norm: float = 0,
        loss_scale: float = 0,
        loss_scale_every: int = 0,
        memory_limit: int = 0,
    ) -> None:
        pair = betas and ffi.new("double[2]", betas)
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
            betas=pair,
            epsilon=epsilon,
            weight_decay=weight_decay,
            clip_norm=clip_norm,
            loss_scale=loss_scale,
            loss_scale_every=loss_scale_every,
            memory_limit=memory_limit,
        )
        self.context = graph.context
        self.handle = self.context.make(self, "model", lib.scull_model_new, graph.handle, options)

    @property
    def outputs(self) -> Tensors:
        return Tensors(self, lib.SCULL_OUTPUT)

    @property
    def weights(self) -> Tensors:
        return Tensors(self, lib.SCULL_WEIGHT)

    @property
    def gradients(self) -> Tensors:
        return Tensors(self, lib.SCULL_GRADIENT)

    def call(self, function: Pointer, *arguments: object) -> None:
        self.context.call(function, self.handle, *arguments)

    def write(self, *groups: Inputs) -> None:
        for group in groups:
            for name, array in (group or {}).items():
                Tensors(self, lib.SCULL_INPUT)[name] = array

    def run(self, function: Pointer, *inputs: Inputs) -> Result:
        result = sized("scull_result")
        with self.context.lock:
            self.write(*inputs)
            self.call(function, result)
        return Result(*(getattr(result, field.name) for field in fields(Result)))

    def step(self, inputs: Inputs = None, /, **more: Shared) -> Result:
        return self.run(lib.scull_step, inputs, more)

    def evaluate(self, inputs: Inputs = None, /, **more: Shared) -> Result:
        return self.run(lib.scull_evaluate, inputs, more)

    def backward(self, inputs: Inputs = None, /, **more: Shared) -> Result:
        return self.run(lib.scull_backward, inputs, more)

    def accumulate(self, inputs: Inputs = None, /, **more: Shared) -> Result:
        return self.run(lib.scull_accumulate, inputs, more)

    def update(self) -> Result:
        return self.run(lib.scull_update)

    def forward(self, inputs: Inputs = None, /, **more: Shared) -> dict[str, Tensor]:
        with self.context.lock:
            self.write(inputs, more)
            self.call(lib.scull_forward)
            return dict(self.outputs)

    def set_rate(self, rate: float) -> None:
        self.call(lib.scull_set_rate, rate)

    def save(self) -> bytes:
        """The weights and all the state of training."""
        size = ffi.new("size_t *")
        with self.context.lock:
            self.call(lib.scull_save, ffi.NULL, 0, size)
            buffer = ffi.new("char[]", size[0])
            self.call(lib.scull_save, buffer, len(buffer), size)
        return bytes(ffi.buffer(buffer))

    def load(self, saved: bytes) -> None:
        self.call(lib.scull_load, ffi.from_buffer(saved), len(saved))

    def save_weights(self, path: StrPath) -> None:
        self.call(lib.scull_save_weights, encoded(path))

    def load_weights(self, path: StrPath) -> None:
        self.call(lib.scull_load_weights, encoded(path))

    def export(self, path: StrPath, *, like: Onnx | None = None) -> None:
        """As ONNX: the graph's outputs, or else the file `like` again, with these weights."""
        if like is None:
            self.call(lib.scull_onnx_export, encoded(path), ffi.NULL)
        elif like.context is not self.context:
            raise Error("the ONNX file is of another context")
        else:
            self.context.call(lib.scull_onnx_save, like.handle, self.handle, encoded(path))
