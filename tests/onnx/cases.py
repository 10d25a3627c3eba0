"""One seeded generator for each family of ops. Each gives (op, opset, inputs, attributes), where
an input of None is left out, and the attribute `outputs` is how many there are. With `inputs`, the
node takes only that many. `then` is an op that follows, and its second input. A branch is one op
of the second input. They need only NumPy, for they are also the seeds of tests/fuzz."""

import numpy as np

MICROSOFT = "com.microsoft:"


class Draw:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def word(self, words):
        return self.pick(*words.split())

    def real(self, *shape, dtype="f4"):
        x = self.rng.normal(size=shape)
        return np.asarray(x if dtype[0] == "f" else 5 * x).astype(dtype)

    def shape(self, least_rank=1):
        return self.ints(2, 4, self.int(least_rank, 4))


def i64(*values):
    return np.array(values, "i8")


def plumbing(d):
    x = d.real(*d.shape(2), dtype=d.word("f4 f8 i4 i8"))
    rank, opset = x.ndim, d.pick(11, 13, 19, 21)
    axis = d.int(-rank, rank - 1)
    bounds = [i64(d.int(-5, 5)), i64(d.int(-5, 5)), i64(axis), i64(d.pick(-2, -1, 1, 2))]
    yield "Slice", opset, [x, *bounds], {}
    yield "Reshape", opset, [x, i64(0, -1)], {}
    yield "Flatten", opset, [x], {"axis": axis}
    yield "Transpose", opset, [x], {"perm": d.rng.permutation(rank).tolist()}
    yield "Concat", opset, [x, x + 1], {"axis": axis}
    yield "Tile", opset, [x, i64(*d.ints(1, 2, rank))], {}
    yield "Expand", opset, [x[:1], i64(2, 3, *[1] * (rank - 1))], {}
    yield "Unsqueeze", 11, [x], {"axes": [axis]}
    yield "Squeeze", 13, [x[:1], i64(0)], {}
    yield "Split", 13, [x, i64(1, x.shape[axis] - 1)], {"axis": axis, "outputs": 2}
    yield "Pad", 19, [x, i64(*d.ints(0, 1, 2 * rank))], {"mode": d.word("constant edge reflect")}
    yield "Trilu", 14, [x, np.array(d.int(-2, 2))], {"upper": d.int(0, 1)}
    yield "Where", 16, [x > 0, x, x[0] + 1], {}
    yield "Cast", opset, [x], {"to": d.pick(1, 6, 7, 9, 10, 11)}
    yield "CastLike", 15, [x, d.real(1, dtype=d.word("f4 f8 i4 i8"))], {}
    yield "Pad", 19, [x, i64(d.int(0, 2), d.int(0, 2)), None, i64(axis)], {"mode": "wrap"}
    yield "Pad", opset, [x, i64(*d.ints(-1, 1, 2 * rank)), x.ravel()[0]], {}
    yield "Identity", opset, [x], {}
    yield "Shape", 15, [x], d.pick({}, {"start": d.int(-5, 5), "end": d.int(-5, 5)})
    yield "Size", opset, [x], {}
    forms = {"value": x, "value_int": 3, "value_floats": [0.5], "value_ints": [1, 2]}
    yield "Constant", 13, [], dict([d.pick(*forms.items())])
    one = d.pick({}, {"value": x.ravel()[:1]})
    yield "ConstantOfShape", opset, [i64(*d.ints(0, 3, d.int(0, 3)))], one
    ends = [d.int(-5, 5), d.int(-5, 5), d.pick(-2, -1, 1, 3)]
    yield "Range", 11, [np.array(end, x.dtype) for end in ends], {}
    sizes = d.pick(None, np.array(2), i64(1, x.shape[axis] - 1))
    more = {"axis": axis, "keepdims": d.int(0, 1) if sizes is None else 1}
    yield "SplitToSequence", opset, [x, sizes], {**more, "then": ("SequenceAt", d.int(-1, 0))}
    branches = {"then_branch": "Neg", "else_branch": "Abs"}
    yield "If", opset, [np.array(d.pick(True, False)), x], {**branches, "inputs": 1}


def indexing(d):
    x = d.real(*d.shape(2), dtype=d.word("f4 f4 i8"))
    axis, reduction = d.int(-x.ndim, x.ndim - 1), d.word("add mul max min")
    ids = d.rng.integers(-x.shape[axis], x.shape[axis], x.shape)
    rows = d.rng.integers(-2, 2, (3, 1))
    new = d.real(3, *x.shape[1:]).astype(x.dtype)
    yield "Gather", 13, [x, rows], {"axis": axis}
    yield "GatherElements", 13, [x, ids], {"axis": axis}
    yield "GatherND", 13, [x, d.rng.integers(-2, 2, (len(x), 2, 1))], {"batch_dims": d.int(0, 1)}
    yield "ScatterElements", 18, [x, ids, 2 * x + 1], {"axis": axis, "reduction": reduction}
    yield "ScatterND", 18, [x, rows, new], {"reduction": reduction}
    yield "ScatterND", 11, [x, i64([1], [0]), new[:2]], {}
    yield "OneHot", 11, [rows, np.array(3), d.real(2)], {"axis": d.int(-3, 2)}
    yield "CumSum", 14, [x, np.array(axis)], {"exclusive": d.int(0, 1), "reverse": d.int(0, 1)}
    for op in ("ArgMax", "ArgMin"):
        more = {"keepdims": d.int(0, 1), "select_last_index": d.int(0, 1)}
        yield op, 13, [x.astype("i4")], {"axis": axis, **more}


def arithmetic(d):
    x, dtype = d.real(*d.shape()), d.word("f4 f8 i4 i8")
    a, b = d.real(2, 3, dtype=dtype), d.real(3, dtype=dtype)
    b[b == 0] = 3
    for op in [
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Less",
        "LessOrEqual",
        "Greater",
        "GreaterOrEqual",
        "Equal",
        "Min",
        "Max",
    ]:
        yield op, 16, [a, b], {}
    yield "Mod", 13, [a, b], {"fmod": 1 if dtype[0] == "f" else d.int(0, 1)}
    yield "Pow", 15, [abs(x) + 0.1, d.real()], {}
    yield "Clip", 13, [x, np.float32(-0.5), d.pick(None, np.float32(0.7))], {}
    for op in [
        "Neg",
        "Abs",
        "Sign",
        "Exp",
        "Sin",
        "Cos",
        "Erf",
        "Tanh",
        "Floor",
        "Ceil",
        "Round",
        "IsNaN",
        "IsInf",
    ]:
        yield op, 13, [x], {}
    for op in ["Sqrt", "Reciprocal", "Log"]:
        yield op, 13, [abs(x) + 0.1], {}
    for op in ("Sum", "Mean"):
        yield op, 13, [x, x[0], 2 * x], {}
    for op in ("And", "Or", "Xor"):
        yield op, 13, [x > 0, x[0] < 1], {}
    yield "Not", 13, [x > 0], {}
    for op in ["Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]:
        axes, keep = [d.int(-x.ndim, x.ndim - 1)], {"keepdims": d.int(0, 1)}
        y = abs(x) + 0.1 if op == "LogSum" else x
        old, new = (11, [y], {"axes": axes, **keep}), (18, [y, i64(*axes)], keep)
        yield f"Reduce{op}", *d.pick(old, new)


def activations(d):
    x = d.real(*d.shape(2), dtype=d.word("f4 f4 f2"))
    for op in ["Relu", "Sigmoid", "Softplus", "Softsign", "Mish", "HardSwish"]:
        yield op, 18, [x], {}
    for op in ["LeakyRelu", "Elu", "Selu", "HardSigmoid", "ThresholdedRelu"]:
        yield op, 16, [x], d.pick({}, {"alpha": 0.3})
    yield "Gelu", 20, [x], {"approximate": d.word("none tanh")}
    yield "Swish", 24, [x], d.pick({}, {"alpha": 0.3})
    yield "Dropout", 13, [x, np.float32(0.3)], {"outputs": d.int(1, 2)}
    yield "PRelu", 16, [x, x[0] / 2], {}
    for op in ("Softmax", "LogSoftmax"):
        yield op, d.pick(11, 13), [x], {"axis": d.int(-2, 1)}


def products(d):
    a, b = d.pick(((3,), (2, 3, 4)), ((2, 1, 4, 3), (5, 3, 2)), ((2, 3), (3,)))
    dtype, flips = d.word("f4 f8 i8"), d.ints(0, 1, 2)
    yield "MatMul", 13, [d.real(*a, dtype=dtype), d.real(*b, dtype=dtype)], {}
    more = {"transA": flips[0], "transB": flips[1], "alpha": 0.5, "beta": 2.0}
    yield "Gemm", 13, [d.real(3, 3), d.real(3, 3), d.pick(None, d.real(3), d.real(3, 1))], more
    equation = d.word("bij,bjk->bik ...ij,...kj iij,jkl->li abc,cde,aeb->d ijk->kj")
    yield "Einsum", 12, [d.real(3, 3, 3) for _ in equation.split(",")], {"equation": equation}


def windows(d):
    axes, groups = d.int(1, 2), d.int(1, 2)
    kernel, strides = d.ints(2, 3, axes), d.ints(1, 2, axes)
    x, dilations = d.real(2, 4, *d.ints(6, 8, axes)), d.ints(1, 2, axes)
    explicit = {"pads": d.ints(0, 1, 2 * axes), "dilations": dilations, "strides": strides}
    slide = d.pick(
        explicit, {"auto_pad": d.word("SAME_UPPER SAME_LOWER VALID"), "strides": strides}
    )
    yield "Conv", 11, [x, d.real(2, 4 // groups, *kernel), d.real(2)], {"group": groups, **slide}
    more = {"group": groups, "output_padding": [d.int(0, s - 1) for s in strides]}
    yield "ConvTranspose", 11, [x, d.real(4, 3, *kernel), d.real(3 * groups)], more | explicit
    yield "ConvTranspose", 11, [x, d.real(4, 3, *kernel)], slide
    pool = {"kernel_shape": kernel, "ceil_mode": d.int(0, 1) * ("pads" in slide), **slide}
    yield "MaxPool", 12, [x], {**pool, "storage_order": d.int(0, 1), "outputs": d.int(1, 2)}
    is_disputed = pool["ceil_mode"] and max(dilations) > 1
    yield "AveragePool", 19, [x], {**pool, "count_include_pad": d.int(0, not is_disputed)}
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        yield op, 13, [x], {}
    mapping = d.word("half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric")
    more = {"mode": d.word("nearest linear"), "coordinate_transformation_mode": mapping}
    more["nearest_mode"] = d.word("floor ceil round_prefer_floor round_prefer_ceil")
    scales = np.array([1, 1, d.pick(0.5, 2, 1.25), d.pick(0.75, 4)], "f4")
    yield "Resize", 19, [d.real(1, 2, 5, 9), None, scales], more


def norms(d):
    x, scale, bias = d.real(2, 4, 4), d.real(4), d.real(4)
    yield "BatchNormalization", d.pick(11, 15), [x, scale, bias, d.real(4), abs(d.real(4)) + 1], {}
    yield "InstanceNormalization", 13, [x, scale, bias], {"epsilon": 0.01}
    yield "GroupNormalization", 21, [x, scale, bias], {"num_groups": d.pick(1, 2, 4)}
    yield "LayerNormalization", 17, [x, x[0], x[1]], {"axis": 1, "outputs": d.pick(1, 3)}
    yield "RMSNormalization", 23, [x, scale], {}
    yield "SimplifiedLayerNormalization", 17, [x, scale], {"epsilon": 0.1}
    skip, epsilon = [x, d.real(2, 4, 4), scale, bias], {"epsilon": 1e-3}
    yield MICROSOFT + "SkipLayerNormalization", 17, [*skip, d.pick(None, d.real(4))], epsilon
    yield MICROSOFT + "SkipSimplifiedLayerNormalization", 17, skip, epsilon
    labels, more = d.rng.integers(0, 4, (2, 4)), {"reduction": d.word("none sum mean")}
    for op in ("SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"):
        yield op, 13, [x, labels, d.pick(None, abs(scale))], {"ignore_index": 1, **more}


def recurrent(d):
    way = d.word("forward reverse bidirectional")
    ways, lengths = 1 + (way == "bidirectional"), d.pick(None, np.array([10, 3], "i4"))
    for op, gates, flag in (("LSTM", 4, "input_forget"), ("GRU", 3, "linear_before_reset")):
        weights = [d.real(ways, gates * 2, 3), d.real(ways, gates * 2, 2), d.real(ways, gates * 4)]
        inputs = [d.real(10, 2, 3), *weights, lengths, d.real(ways, 2, 2)]
        inputs += [d.real(ways, 2, 2), d.pick(None, d.real(ways, 6))] * (op == "LSTM")
        more = {"hidden_size": 2, "direction": way, flag: d.int(0, 1), "outputs": gates - 1}
        yield op, 14, inputs, more | d.pick({}, {"clip": 1.5})


def attention(d):
    q, k, v = d.real(2, 3, 32), d.real(2, 3, 16), d.real(2, 3, 16)
    past, tables = [d.real(2, 1, 2, 16), d.real(2, 1, 2, 16)], [d.real(8, 8), d.real(8, 8)]
    positions, turn = d.rng.integers(0, 8, (2, 3)), {"interleaved": d.int(0, 1), "num_heads": 2}
    more = {"q_num_heads": 2, "kv_num_heads": 1, "is_causal": d.int(0, 1)}
    yield "Attention", 23, [q, k, v, d.pick(None, d.real(3, 3))], more
    yield "RotaryEmbedding", 23, [q, *tables, positions], turn
    yield MICROSOFT + "RotaryEmbedding", 17, [q, d.pick(positions, i64(2)), *tables], turn
    mask = d.pick(None, np.array([[1, 1, 0], [1, 1, 1]], "i4"), np.array([2, 3], "i4"))
    inputs = [q, q[::-1], d.real(2, 3, 32), d.pick(None, d.real(96)), mask]
    yield (
        MICROSOFT + "MultiHeadAttention",
        17,
        inputs,
        {"num_heads": 2, "unidirectional": d.int(0, 1)},
    )
    more = {"num_heads": 2, "kv_num_heads": 1, "do_rotary": d.int(0, 1), "outputs": 3}
    more |= d.pick({}, {"local_window_size": 2}, {"softcap": 2.0})
    prompt = [q, k, v, *[x[:, :, :0] for x in past], np.array([2, 2], "i4"), np.int32(3)]
    token = [q[:, :1], k[:, :1], v[:, :1], *past, np.array([2, 2], "i4"), np.int32(3)]
    yield MICROSOFT + "GroupQueryAttention", 17, [*d.pick(prompt, token), *tables], more


FAMILIES = [plumbing, indexing, arithmetic, activations, products, windows, norms, recurrent]
FAMILIES += [attention]
