"""Writes ONNX's messages with no library, so that they can also be ones that it would refuse."""

import struct

import numpy as np

TYPES = {"float32": 1, "int8": 3, "int32": 6, "int64": 7, "bool": 9, "float16": 10, "float64": 11}


def varint(value):
    value &= 2**64 - 1
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, value):
    if isinstance(value, (list, tuple)):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def tensor(name, array, shape=None, **external):
    head = field(1, shape or array.shape) + field(2, TYPES[array.dtype.name]) + field(8, name)
    pairs = [field(1, key) + field(2, str(value)) for key, value in external.items()]
    return head + (field(13, pairs) + field(14, 1) if pairs else field(9, array.tobytes()))


def attribute(name, value):
    """Bytes are a graph, and a text that starts with @ refers to the function's attribute."""
    if isinstance(value, str) and value.startswith("@"):
        return field(1, name) + field(21, value[1:])
    if isinstance(value, np.ndarray):
        return field(1, name) + field(5, tensor("", value)) + field(20, 4)
    kinds = {float: (2, 1), int: (3, 2), str: (4, 3), bytes: (6, 5), list: (8, 7)}
    number, kind = kinds[type(value)]
    return field(1, name) + field(number, value) + field(20, kind)


def node(text, **attributes):
    """Such as "y = Add a b"."""
    output, _, op, *inputs = text.split()
    settings = [attribute(*pair) for pair in attributes.items()]
    return field(1, inputs) + field(2, output) + field(4, op) + field(5, settings)


def value(name, shape=(), dtype="float32"):
    extents = [field(2 if isinstance(extent, str) else 1, extent) for extent in shape]
    return field(1, name) + field(2, field(1, field(1, TYPES[dtype]) + field(2, field(1, extents))))


def graph(nodes, inputs=(), tensors=(), output="y"):
    """The output is a name, or a whole value."""
    output = field(1, output) if isinstance(output, str) else output
    return (
        field(1, nodes) + field(2, "g") + field(5, tensors) + field(11, inputs) + field(12, output)
    )


def function(name, nodes):
    """From a to b."""
    return field(1, name) + field(4, "a") + field(5, "b") + field(7, nodes)


def model(nodes, inputs=None, tensors=(), functions=(), opset=18, output="y"):
    body = graph(nodes, inputs or [value("x", ["n", 4])], tensors, output)
    return field(1, 10) + field(7, body) + field(8, field(2, opset)) + field(25, functions)


def classifier(features, **external):
    """Three classes, with a batch norm, and a reshape to a shape that the graph computes."""
    rng = np.random.default_rng(0)
    arrays = {"w": rng.normal(size=(3, features)), "scale": np.ones(3), "bias": np.zeros(3)}
    arrays |= {"mean": np.zeros(3), "var": np.ones(3)}
    arrays = {name: x.astype("f4") for name, x in arrays.items()}
    tensors = [tensor(name, x, **(external if name == "w" else {})) for name, x in arrays.items()]
    nodes = [
        node("n = Shape x", end=1),
        node("shape = Concat n rest", axis=0),
        node("rows = Reshape x shape"),
        node("h = Gemm rows w", transB=1),
        node("y = BatchNormalization h scale bias mean var"),
    ]
    inputs = [value("x", ["n", features])]
    return model(nodes, inputs, [*tensors, tensor("rest", np.array([-1]))]), arrays["w"]
