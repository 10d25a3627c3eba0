"""A module's graphs for evaluation and for training, as one ONNX model.

The main graph is that for evaluation. A node that both have is there once. The nodes that training
alone has are in the model's training_info, and a marked Identity says where one takes over.
Which nodes are paired changes the file's size, but not what either mode computes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import onnx

from ._torch_trace import Trace

PREFIX = "training/"  # of the names that training alone has


@dataclass
class Merged:
    model: Any  # a ModelProto, with no initializers
    tensors: dict[str, Any]  # those, as onnx_ir's tensors


def subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def names_read(node: Any) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        yield from (output.name for output in graph.output)
        for inner in graph.node:
            yield from names_read(inner)


def needed_by(names: Iterable[str], nodes: Iterable[Any]) -> tuple[list[Any], set[str]]:
    """The nodes that those values come from, in order, and all the names that they read."""
    needed, kept = set(names), []
    for node in reversed(list(nodes)):
        if any(name and name in needed for name in node.output):
            needed.update(names_read(node))
            kept.append(node)
    return kept[::-1], needed


def training_nodes(training: Trace, evaluated: set[str]) -> tuple[list[Any], dict[str, str]]:
    """Those for its outputs, and for the updates of what either mode reads."""
    outputs = [value.name for value in training.outputs.values()]
    updates: dict[str, str] = {}
    while True:
        nodes, needed = needed_by([*outputs, *updates.values()], training.model.graph.node)
        needed |= evaluated
        read = {name: value for name, value in training.updates.items() if name in needed}
        if read == updates:
            return nodes, updates
        updates = read


def node_key(node: Any, tensors: dict[str, Any]) -> tuple[Any, ...]:
    """Equal for two nodes that may be one."""
    if subgraphs(node):
        return (id(node),)
    details = [part.SerializeToString() for part in (*node.attribute, *node.metadata_props)]
    inputs = [name if name in tensors else bool(name) for name in node.input]
    return node.domain, node.op_type, len(node.output), *details, *inputs


class Merger:
    def __init__(self, evaluation: Trace, training: Trace) -> None:
        self.tensors = dict(evaluation.tensors)
        self.main: list[Any] = []
        self.training_only: list[Any] = []
        self.constants: dict[tuple[Any, ...], str] = {}
        self.first_constants: dict[str, str] = {}  # of the main graph, for those that repeat one
        self.switches: dict[tuple[str, str], str] = {}
        # What each value of training is called in the model, unless it just gains the prefix.
        self.names: dict[str, str] = {
            "": "",
            **{x.name: x.name for x in training.model.graph.input},
        }
        for name, tensor in training.tensors.items():
            twin = self.tensors.get(name, tensor)
            is_same = name in training.roles or (
                twin.shape == tensor.shape and twin.tobytes() == tensor.tobytes()
            )
            self.names[name] = name if is_same else PREFIX + name
            self.tensors[self.names[name]] = tensor

    def name_of(self, training_name: str) -> str:
        return self.names.get(training_name, PREFIX + training_name)

    def switch(self, evaluating: str, training_name: str) -> str:
        """A value that is the one or the other, by the mode."""
        training = self.name_of(training_name)
        if training == self.first_constants.get(evaluating, evaluating):
            return evaluating
        if (evaluating, training) not in self.switches:
            name = self.switches[evaluating, training] = (
                f"{evaluating}/by_mode_{len(self.switches)}"
            )
            self.main.append(onnx.helper.make_node("Identity", [evaluating], [name], name))
            self.main[-1].metadata_props.add(key="scull.in_training", value=training)
        return self.switches[evaluating, training]

    def add_training_only(self, node: Any) -> None:
        self.rename(node)
        self.training_only.append(node)

    def rename(self, node: Any) -> None:
        node.name = PREFIX + node.name
        node.input[:] = [self.name_of(name) for name in node.input]
        node.output[:] = [self.name_of(name) for name in node.output]
        for graph in subgraphs(node):
            for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
                value.name = self.name_of(value.name)
            for inner in graph.node:
                self.rename(inner)

    def add_constants(self, evaluation: list[Any], training: list[Any]) -> None:
        def value_of(node: Any) -> tuple[Any, ...]:
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    attribute.t.name = ""
            return tuple(attribute.SerializeToString() for attribute in node.attribute)

        for node in evaluation:
            first = self.constants.setdefault(value_of(node), node.output[0])
            self.first_constants[node.output[0]] = first
            self.main.append(node)
        for node in training:
            if value_of(node) in self.constants:
                self.names[node.output[0]] = self.constants[value_of(node)]
            else:
                self.add_training_only(node)

    def add_computed(self, evaluation: list[Any], training: list[Any]) -> None:
        """Pairs keep the order of both lists, so that no cycle can arise."""
        keys = ([node_key(node, self.tensors) for node in each] for each in (evaluation, training))
        matcher = SequenceMatcher(None, next(keys), next(keys), autojunk=False)
        for change, start, end, training_start, training_end in matcher.get_opcodes():
            nodes, twins = evaluation[start:end], training[training_start:training_end]
            if change != "equal":
                self.main += nodes
                for twin in twins:
                    self.add_training_only(twin)
                continue
            for node, twin in zip(nodes, twins, strict=True):
                node.input[:] = list(map(self.switch, node.input, twin.input))
                self.names.update(zip(twin.output, node.output, strict=True))
                self.main.append(node)


def constants_and_others(nodes: list[Any]) -> tuple[list[Any], list[Any]]:
    constants = [node for node in nodes if node.op_type == "Constant"]
    return constants, [node for node in nodes if node.op_type != "Constant"]


def merged_inputs(evaluation: Trace, training: Trace) -> Iterator[Any]:
    """An extent is free only if both modes leave it so."""
    for value, twin in zip(evaluation.model.graph.input, training.model.graph.input, strict=True):
        extents = (x.type.tensor_type.shape.dim for x in (value, twin))
        for axis, (extent, other) in enumerate(zip(*extents, strict=True)):
            if other.HasField("dim_value"):
                extent.dim_value = other.dim_value
            elif extent.dim_param:
                extent.dim_param = f"{value.name}_{axis}" if axis else "batch"
        yield onnx.ValueInfoProto(name=value.name, type=value.type)


def merge(evaluation: Trace, training: Trace) -> Merged:
    """The traces are used up. The outputs are those that both modes have."""
    pairs = list(zip(evaluation.outputs.items(), training.outputs.items(), strict=False))
    training.outputs = dict(twin for _, twin in pairs)
    nodes, evaluated = needed_by(
        [value.name for (_, value), _ in pairs], evaluation.model.graph.node
    )
    twins, updates = training_nodes(training, evaluated)
    merger = Merger(evaluation, training)
    constants, computed = zip(constants_and_others(nodes), constants_and_others(twins), strict=True)
    merger.add_constants(*constants)
    merger.add_computed(*computed)

    inputs = list(merged_inputs(evaluation, training))
    taken = {x.name for x in inputs} | {name for node in merger.main for name in node.output}
    outputs = []
    for (name, value), (_, twin) in pairs:
        while name in taken or name in merger.tensors:
            name += "_"
        result = merger.switch(value.name, twin.name)
        merger.main.append(onnx.helper.make_node("Identity", [result], [name]))
        outputs.append(onnx.ValueInfoProto(name=name, type=value.type))

    read = {name for node in (*merger.main, *merger.training_only) for name in names_read(node)}
    read |= {name for _, name in merger.switches}
    tensors = {name: x for name, x in merger.tensors.items() if name in read}
    opsets = {x.domain: x for trace in (training, evaluation) for x in trace.model.opset_import}
    model = onnx.helper.make_model(
        onnx.helper.make_graph(merger.main, "module", inputs, outputs),
        producer_name=evaluation.model.producer_name,
        producer_version=evaluation.model.producer_version,
        ir_version=evaluation.model.ir_version,
        opset_imports=opsets.values(),
    )
    roles = {name: role for name, role in training.roles.items() if name in tensors}
    model.metadata_props.add(key="scull.roles", value=json.dumps(roles, sort_keys=True))
    if merger.switches or updates:
        results = {name: merger.name_of(value) for name, value in updates.items()}
        info = model.training_info.add()
        info.algorithm.name = "training"
        info.algorithm.node.extend(merger.training_only)
        for name, value in results.items():
            info.algorithm.output.add(name=value)
            info.update_binding.add(key=name, value=value)
    return Merged(model, tensors)
