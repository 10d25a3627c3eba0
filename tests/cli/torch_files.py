"""Small files as PyTorch's exporters and scull.from_torch write them, made without either."""

import json
from pathlib import Path

import numpy as np
from onnx_files import field, graph, node, tensor, value


def pairs(number, **entries):
    return field(number, [field(1, key) + field(2, text) for key, text in entries.items()])


def marked(text, **marks):
    return node(text) + pairs(9, **{f"scull.{key}": mark for key, mark in marks.items()})


def called(text, function, arguments, module="", trace="", name=None, **attributes):
    """A node of the newer exporter. Its call is named as its result, unless `name` is given."""
    call = f"%{name or text.split()[0]} : [num_users=1] = call_function[target=torch.ops.aten."
    call += f"{function}.default](args = ({arguments}), kwargs = {{}})"
    notes = {"fx_node": call, "name_scopes": str(["", module, function]), "stack_trace": trace}
    notes = {f"pkg.torch.onnx.{key}": note for key, note in notes.items()}
    return node(text, **attributes) + pairs(9, **notes)


def traced(module, text, **attributes):
    """A node of the older exporter."""
    return node(text, **attributes) + field(3, f"/{module}/{text.split()[2]}")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


def exported(nodes, arrays, shape=("n", 4), dtype="float32", *, kinds=None, rest=b""):
    """`kinds` are those of the module's tensors, which the newer exporter lists."""
    body = graph(nodes, [value("x", shape, dtype)], [tensor(*pair) for pair in arrays.items()])
    lines = []
    for name, kind in (kinds or {}).items():
        lines.append(f"{kind[0].lower()}_{name.replace('.', '_')}: {kind} target='{name}'")
        mark = pairs(4, **{"pkg.torch.export.graph_signature.InputSpec.kind": kind})
        body += field(13, field(1, name) + mark) if name in arrays else b""
    if lines:
        body += pairs(16, **{"pkg.torch.export.ExportedProgram.graph_signature": "\n".join(lines)})
    head = field(1, 10) + field(2, "pytorch") + field(8, field(2, 18))
    return head + field(7, body) + rest


def write(*arguments, **options):
    Path("net.onnx").write_bytes(exported(*arguments, **options))


def marks(roles, training_nodes=(), **updates):
    """What scull.from_torch adds to a model."""
    training = field(2, field(1, list(training_nodes))) + pairs(4, **updates)
    return pairs(14, **{"scull.roles": json.dumps(roles)}) + field(20, training)


def lossy_export(batch="n"):
    """From the newer exporter: a padding row, one weight in two layers, and a detach."""
    nodes = [called("embedding = Gather table.weight x", "embedding", "%p_table_weight, %x, 0")]
    nodes.append(
        called("linear = MatMul embedding val_0", "linear", "%embedding, %p_a_weight", "a")
    )
    nodes.append(called("linear_1 = MatMul linear val_1", "linear", "%linear, %p_a_weight", "b"))
    nodes.append(called("y = Add linear_1 embedding", "add", "%linear_1, %detach"))
    arrays = {"table.weight": normal(6, 5), "val_0": normal(5, 5) / 2}
    kinds = dict.fromkeys(("table.weight", "a.weight"), "PARAMETER")
    return exported(nodes, arrays | {"val_1": arrays["val_0"]}, (batch,), "int64", kinds=kinds)


def write_lossy_export(batch="n"):
    Path("net.onnx").write_bytes(lossy_export(batch))
    np.savez("ids.npz", x=np.arange(8) % 6, target=np.arange(8) % 5)


def older_pair(second, biases=()):
    """Two layers, whose folded weights are equal."""
    nodes = [node("onnx::MatMul_2 = Identity onnx::MatMul_1")]
    nodes += [
        traced("a", "g = MatMul x onnx::MatMul_1"),
        traced(second, "i = MatMul h onnx::MatMul_2"),
    ]
    arrays = {"onnx::MatMul_1": normal(4, 4)}
    for result, x, module, bias in zip("hy", "gi", ("a", second), biases, strict=False):
        nodes.append(traced(module, f"{result} = Add {module}.bias {x}"))
        arrays[f"{module}.bias"] = bias
    if not biases:
        nodes += [node("h = Relu g"), node("y = Neg i")]
    if biases and biases[0] is biases[1]:
        del arrays[f"{second}.bias"]
        nodes.append(node(f"{second}.bias = Identity a.bias"))
    return exported(nodes, arrays)


def two_modes(in_training="doubled", role="statistic"):
    nodes = [node("a = Mul x gain"), marked("b = Identity a", in_training=in_training)]
    training = [node("doubled = Add a a"), node("next = Add count gain")]
    arrays = {"gain": np.ones(4, "f4"), "count": np.zeros(4, "f4")}
    rest = marks({"gain": "parameter", "count": role}, training, count="next")
    return exported([*nodes, node("y = Add b count")], arrays, rest=rest)
