"""One mode of a torch.nn.Module as an ONNX graph, with what PyTorch's exporter would drop."""

import inspect
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import onnx

from ._native import Error
from ._torch_limits import (
    CheckedCalls,
    refusal,
    refuse_custom_gradients,
    refuse_unsupported_modules,
)

OPSET = 20
aten = torch.ops.aten


@dataclass
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    input_names: list[str]  # of the tensors among them
    dynamic_shapes: Any


@dataclass
class Trace:
    model: Any  # a ModelProto, with no initializers or outputs
    tensors: dict[str, Any]  # the initializers, as onnx_ir's tensors
    roles: dict[str, str]  # of those that are no constants
    outputs: dict[str, Any]  # for each output's name, the ValueInfoProto that gives it
    updates: dict[str, str]  # for each tensor that the module changes, its new value


def example_call(module: Any, example: Any, dynamic_shapes: Any) -> Call:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch needs a torch.nn.Module, but got {type(module).__name__}")
    refuse_unsupported_modules(module)
    is_keywords = isinstance(example, Mapping)
    given = () if is_keywords else example if isinstance(example, tuple | list) else (example,)
    args = tuple(map(traceable, given))
    kwargs = {key: traceable(x) for key, x in example.items()} if is_keywords else {}
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind < p.VAR_POSITIONAL]
    names += [f"input_{i}" if i else "input" for i in range(len(names), len(args))]
    named = dict(zip(names, args, strict=False)) | kwargs
    tensors = {name: x for name, x in named.items() if torch.is_tensor(x)}
    if not tensors:
        raise TypeError(
            "from_torch: the example has no tensor; give a batch of the module's inputs"
        )
    if dynamic_shapes is None:
        dynamic_shapes = torch.export.ShapesCollection()
        for x in tensors.values():
            free_axes = min(x.dim(), 1 if x.is_floating_point() else 2)
            dynamic_shapes[x] = dict.fromkeys(range(free_axes), torch.export.Dim.AUTO)
    return Call(args, kwargs, list(tensors), dynamic_shapes)


def traceable(x: Any) -> Any:
    """A copy: tracing takes one tensor that is given twice as one input, and fixes a size of 1."""
    if isinstance(x, Mapping | list | tuple):
        raise TypeError("from_torch: an argument is a collection; give each tensor as its own")
    if not torch.is_tensor(x):
        return x
    return torch.cat([x.detach()] * 2) if x.dim() and len(x) == 1 else x.detach().clone()


def named_results(result: Any, name: str = "output") -> Iterator[tuple[str, Any]]:
    """Its tensors, in order. Others, such as a decoder's cache, are left out."""
    if torch.is_tensor(result):
        yield name, result
    elif isinstance(result, Mapping):
        for key, part in result.items():
            yield from named_results(part, str(key) if name == "output" else f"{name}.{key}")
    elif isinstance(result, tuple | list):
        for i, part in enumerate(result):
            yield from named_results(part, f"{name}_{i}" if i else name)


def state_of(module: Any, *, remove_duplicate: bool = True) -> dict[str, Any]:
    parameters = module.named_parameters(remove_duplicate=remove_duplicate)
    return dict(parameters) | dict(module.named_buffers(remove_duplicate=remove_duplicate))


def exported_with_state(module: Any, call: Call) -> tuple[Any, list[str]]:
    """A program that gives the module's results, and then each of its tensors as it leaves them."""
    output_names: list[str] = []
    state_names = list(state_of(module))

    def add_state(_: Any, __: Any, result: Any) -> tuple[Any, ...]:
        results = dict(named_results(result))
        if not results:
            raise Error("from_torch: the module gives no tensor")
        if module.training:
            refuse_custom_gradients(results.values())
        output_names[:] = results
        state = state_of(module, remove_duplicate=False)
        return (*results.values(), *(state[name].clone() for name in state_names))

    with module.register_forward_hook(add_state), torch.enable_grad(), CheckedCalls():
        program = torch.export.export(
            module, call.args, call.kwargs, dynamic_shapes=call.dynamic_shapes, strict=False
        )
    return program, output_names


# ---- Before the program is translated ----


def detach_blocks_without_gradient(program: Any) -> None:
    """A block of torch.no_grad is a call of a graph of its own, which translation inlines."""
    buffers = program.graph_signature.inputs_to_buffers
    set_grad_enabled = torch.ops.higher_order.wrap_with_set_grad_enabled
    for part in program.graph_module.modules():
        for block in part.graph.find_nodes(op="call_function", target=set_grad_enabled):
            for x in () if block.args[0] else block.all_input_nodes:
                value = x.meta.get("val")
                if torch.is_tensor(value) and value.is_floating_point() and x.name not in buffers:
                    with part.graph.inserting_before(block):
                        detached = part.graph.call_function(aten.detach.default, (x,))
                    detached.meta = dict(x.meta)
                    block.replace_input_with(x, detached)
        part.recompile()


def keep_batch_norms_whole(program: Any) -> set[str]:
    """Scull's own layer takes the batch's statistics and moves the running ones, whose names this
    gives. In the program it then evaluates, so that it is translated as one node."""
    buffers = program.graph_signature.inputs_to_buffers  # a block's inputs keep their names
    statistics = set()
    for part in program.graph_module.modules():
        for node in part.graph.find_nodes(op="call_function", target=aten.batch_norm.default):
            mean, variance, is_training = node.args[3:6]
            if is_training and mean and variance and {mean.name, variance.name} <= buffers.keys():
                statistics |= {buffers[mean.name], buffers[variance.name]}
                node.update_arg(5, False)
        part.recompile()
    return statistics


# ---- After it ----


def mark_nodes(graph: Any, program: Any) -> None:
    """Scull's marks take the place of PyTorch's, which hold the source's paths and lines."""
    calls = {f"%{node.name}": node for node in program.graph.nodes}
    for node in graph.node:
        notes = {pair.key: pair.value for pair in node.metadata_props}
        call = calls.get(notes.get("pkg.torch.onnx.fx_node", "").split(" ")[0])
        marks = {"scull.module": ".".join(module_of(call))}
        target = call and call.target
        if target is aten.detach.default and node.op_type == "Identity":
            marks["scull.detach"] = "true"
        if call and target is aten.embedding.default and node.op_type == "Gather":
            marks["scull.padding_row"] = str(call.args[2]) if len(call.args) > 2 else ""
        del node.metadata_props[:]
        for key, value in marks.items():
            if value and value != "-1":
                node.metadata_props.add(key=key, value=value)


def module_of(call: Any) -> list[str]:
    stack = call.meta.get("nn_module_stack", {}) if call else {}
    return [path for path, _ in stack.values()][-1:]


def switch_dropout_on(graph: Any) -> None:
    """The exporter leaves that of attention in evaluation mode."""
    true = onnx.helper.make_tensor("", onnx.TensorProto.BOOL, [], [True])
    graph.node.insert(0, onnx.helper.make_node("Constant", [], ["scull/true"], value=true))
    for node in graph.node:
        if node.op_type == "Dropout" and len(node.input) == 2:
            node.input.append("scull/true")


def rename_inputs(graph: Any, names: dict[str, str]) -> None:
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename_inputs(attribute.g, names)


def updates_in(graph: Any, final_values: dict[str, str]) -> dict[str, str]:
    copied = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Identity"}

    def original(name: str) -> str:
        while name in copied:
            name = copied[name]
        return name

    return {name: final for name, final in final_values.items() if original(final) != name}


def roles_of(module: Any, statistics: set[str]) -> dict[str, str]:
    roles = dict.fromkeys(statistics, "statistic")
    for name, parameter in module.named_parameters():
        if name in statistics and parameter.requires_grad:
            raise refusal(f"the module changes '{name}', which is trained too", "make it a buffer")
        if parameter.is_floating_point():
            roles.setdefault(name, "parameter" if parameter.requires_grad else "frozen")
    return roles


def trace(module: Any, call: Call) -> Trace:
    # Tracing and translation must agree on how attention lays out its result.
    with warnings.catch_warnings(), sdpa_kernel(SDPBackend.MATH):
        warnings.simplefilter("ignore", FutureWarning)
        program, output_names = exported_with_state(module, call)
        detach_blocks_without_gradient(program)
        norm_statistics = keep_batch_norms_whole(program) if module.training else set()
        translated = torch.onnx.export(
            program,
            input_names=call.input_names,
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
    initializers = translated.model.graph.initializers
    tensors = {name: value.const_value for name, value in initializers.items()}
    initializers.clear()
    model = translated.model_proto
    graph = model.graph
    mark_nodes(graph, translated.exported_program)
    switch_dropout_on(graph)

    # A shared tensor goes by its first name, as in named_parameters.
    state = state_of(module)
    first_names = {id(x): name for name, x in state.items()}
    names = {n: first_names[id(x)] for n, x in state_of(module, remove_duplicate=False).items()}
    rename_inputs(graph, names)

    results = list(graph.output)
    final_values = [value.name for value in results[len(output_names) :]]
    updates = updates_in(graph, dict(zip(state, final_values, strict=True)))
    statistics = {names[name] for name in norm_statistics}
    for name in statistics & updates.keys():
        raise refusal(f"both a batch norm and other code change '{name}'", "leave one change out")
    statistics |= updates.keys()
    return Trace(
        model,
        {names.get(name, name): x for name, x in tensors.items()},
        roles_of(module, statistics) if module.training else {},
        dict(zip(output_names, results, strict=False)),
        updates,
    )
