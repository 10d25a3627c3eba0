"""The direct calls against PaddlePaddle's CPU kernels, on seeded random cases, in each type that
it has there. The last tests pin the places where the two are meant to differ.

SCULL_LIBRARY is the path of libscull.so.
"""

import os

import numpy as np
import paddle
import pytest
from direct_calls import DirectCalls
from libscull import ScullError, struct
from paddle import _C_ops as ops
from paddle.nn import functional

BF16 = "uint16"
EPSILON = {"float16": 2**-10, BF16: 2**-7, "float32": 2**-23, "float64": 2**-52}
MODES = ["upscale_in_train", "downscale_in_infer"]
CASES = 40


@pytest.fixture(scope="module")
def scull():
    paddle.set_device("cpu")
    opened = DirectCalls(os.environ["SCULL_LIBRARY"])
    yield opened
    opened.close()


@pytest.fixture
def rng():
    paddle.seed(1)
    return np.random.default_rng(1)


def theirs(array, needs_gradient=False):
    return paddle.to_tensor(array, stop_gradient=not needs_gradient)


def real(array):
    if array.dtype == BF16:
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float64)


def assert_close(ours, tensor, roundings=2, size=None):
    """Within that many roundings of a number of that size; by default, of the result's own."""
    wanted = tensor.numpy()
    assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
    size = np.abs(real(wanted)) if size is None else size
    slack = roundings * EPSILON.get(ours.dtype.name, 0) * size
    assert np.all(np.abs(real(ours) - real(wanted)) <= slack)


def any_shape(rng, most_rank=4):
    return tuple(rng.integers(1, 8, rng.integers(1, most_rank + 1)))


def draw(scull, rng, shape, dtype, low=-4, high=4):
    values = np.asarray(rng.uniform(low, high, shape))
    return values > 0 if dtype == "bool" else scull.converted(values, dtype)


def broadcastable(scull, rng, dtype, most_rank, fewest):
    whole = np.array(any_shape(rng, most_rank))
    tails = [whole[rng.integers(len(whole)) :] for _ in range(rng.integers(fewest, 5))]
    return [draw(scull, rng, np.where(rng.random(len(t)) < 0.4, 1, t), dtype) for t in tails]


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64", "float16", "float32", "float64"])
def test_broadcast(scull, rng, dtype):
    for _ in range(CASES):
        inputs = broadcastable(scull, rng, dtype, most_rank=6, fewest=1)
        outputs = [np.empty(scull.broadcast_shape(inputs), dtype) for _ in inputs]
        scull("broadcast", inputs, outputs)
        wanted = paddle.broadcast_tensors([theirs(x) for x in inputs])
        for ours, tensor in zip(outputs, wanted, strict=True):
            assert_close(ours, tensor, roundings=0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_broadcast_gradient(scull, rng, dtype):
    for _ in range(CASES):
        inputs = broadcastable(scull, rng, dtype, most_rank=5, fewest=2)  # Paddle's limits
        upstream = [draw(scull, rng, scull.broadcast_shape(inputs), dtype) for _ in inputs]
        if dtype == "float16":  # small whole numbers, so that no way of adding them rounds
            upstream = [np.round(dy / 3) for dy in upstream]
        gradients = [np.empty_like(x) for x in inputs]
        scull("broadcast_gradient", upstream, gradients)
        leaves = [theirs(x, needs_gradient=True) for x in inputs]
        outputs = paddle.broadcast_tensors(leaves)
        wanted = paddle.grad(outputs, leaves, [theirs(dy) for dy in upstream])
        for ours, tensor in zip(gradients, wanted, strict=True):
            terms = upstream[0].size // ours.size
            assert_close(ours, tensor, 0 if dtype == "float16" else 4, size=4 * terms)


def test_both_refuse_shapes_that_do_not_fit(scull):
    inputs = [np.ones((2, 3), "float32"), np.ones(2, "float32")]
    with pytest.raises(ScullError, match="broadcast"):
        scull.broadcast_shape(inputs)
    with pytest.raises((TypeError, ValueError), match="roadcast"):
        paddle.broadcast_tensors([theirs(x) for x in inputs])


def unscale_both(scull, arrays, scale):
    """Scull multiplies by the inverse, in place. Gives both flags, and Paddle's tensors."""
    tensors, found = ops.check_finite_and_unscale_([theirs(x) for x in arrays], theirs(scale))
    flag = np.ones(1, "bool")
    scull("check_and_scale", arrays, arrays, 1 / scale, flag)
    return flag.item(), found.item(), tensors


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_check_finite_and_unscale(scull, rng, dtype):
    for case in range(2 * CASES):
        arrays = [draw(scull, rng, any_shape(rng), dtype) for _ in range(rng.integers(1, 6))]
        first_bad = rng.integers(len(arrays)) if case % 2 else len(arrays)
        for bad in arrays[first_bad : first_bad + 1]:
            bad.flat[rng.integers(bad.size)] = rng.choice([np.inf, -np.inf, np.nan])
        flag, found, tensors = unscale_both(scull, arrays, draw(scull, rng, 1, dtype, 1, 65536))
        assert flag == found == bool(case % 2)
        for ours, tensor in zip(arrays[:first_bad], tensors, strict=False):
            assert_close(ours, tensor)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_update_loss_scaling(scull, rng, dtype):
    scales_seen = set()
    for _ in range(CASES):
        every = int(rng.integers(1, 6))
        # Paddle's ratios are f32.
        growth, backoff = rng.uniform([1.1, 0.1], [3, 0.9]).astype("float32").tolist()
        scale, good = draw(scull, rng, 1, dtype, 1, 4096), np.zeros(1, "int32")
        flag, state = np.zeros(1, "bool"), [theirs(scale), theirs(good), theirs(good)]
        schedule = {"every": every, "growth": growth, "backoff": backoff, "max": 1e38}
        call = struct("loss_scale_call", scale=scale, good_steps=good, flag=flag, **schedule)
        for _ in range(50):
            flag[0] = rng.random() < 0.25
            scull("update_loss_scale", call)
            gradients = [paddle.ones([1], dtype)]
            ops.update_loss_scaling_(
                gradients, theirs(flag), *state, every, 1, growth, backoff, False
            )
            assert (scale.item(), good.item()) == (state[0].item(), state[1].item())
            scales_seen.add(scale.item())
    assert 1 in scales_seen and len(scales_seen) > 10 * CASES


@pytest.mark.parametrize("dtype", [BF16, "float32", "float64"])
def test_dense_sgd(scull, rng, dtype):
    for _ in range(CASES):
        shape = any_shape(rng)
        parameter, gradient = draw(scull, rng, shape, dtype), draw(scull, rng, shape, dtype)
        rate = draw(scull, rng, 1, dtype, 0, 1)
        wanted, _ = ops.sgd_(theirs(parameter), theirs(rate), theirs(gradient), None, False)
        scull("sgd", struct("sgd_call", parameter=parameter, gradient=gradient, rate=rate))
        assert_close(parameter, wanted, size=4)


def selected_rows(table, ids, rows):
    """Paddle's table, and the row-sparse gradient that its embedding gives."""
    weight = theirs(table, needs_gradient=True)
    functional.embedding(theirs(ids), weight, sparse=True).backward(theirs(rows))
    assert weight.grad.is_selected_rows()
    return weight


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sparse_sgd(scull, rng, dtype):
    for _ in range(CASES):
        height, width, count = rng.integers(1, 40, 3).tolist()
        table, ids = draw(scull, rng, (height, width), dtype), rng.integers(0, height, count)
        rows, rate = draw(scull, rng, (count, width), dtype), draw(scull, rng, 1, dtype, 0, 1)
        weight = selected_rows(table, ids, rows)
        with paddle.no_grad():
            ops.sgd_(weight, theirs(rate), weight.grad, None, False)
        call = struct("sgd_call", parameter=table, gradient=rows, rate=rate, ids=ids, height=height)
        scull("sparse_sgd", call)
        assert_close(table, weight, size=4 * np.bincount(ids, minlength=height)[:, None])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", list(EPSILON))
def test_dropout_given_paddles_mask(scull, rng, dtype, mode):
    for case in range(CASES):
        shape = (3, *any_shape(rng))  # Paddle cannot downscale a vector
        p = [0.0, 1.0][case] if case < 2 else int(rng.integers(1, 30)) / 32
        x, dy = draw(scull, rng, shape, dtype, 1, 4), draw(scull, rng, shape, dtype, 1, 4)
        leaf = theirs(x, needs_gradient=True)
        y = ops.dropout(leaf, None, p, False, mode, case, True)
        (dx,) = paddle.grad(y, leaf, theirs(dy))
        # Dropout is its own gradient, so the call that takes a mask gives both.
        mask = real(y.numpy()) != 0
        assert_close(scull.dropout("dropout_gradient", x, mode, p=p, mask=mask), y)
        assert_close(scull.dropout("dropout_gradient", dy, mode, p=p, mask=mask), dx)
        evaluated = ops.dropout(leaf, None, p, True, mode, case, True)
        assert_close(scull.dropout("dropout", x, mode, p=p, evaluating=True), evaluated)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("p", [0.01, 0.1, 0.5, 0.9])
def test_dropout_in_distribution(scull, rng, p, mode):
    x = np.ones((1024, 512), "float32")
    ours = scull.dropout("dropout", x, mode, p=p, seed_tensor=rng.integers(2**62, size=1))
    wanted = functional.dropout(theirs(x), p, mode=mode).numpy()
    assert np.unique(ours) == pytest.approx(np.unique(wanted), rel=1e-6)

    def shares(y):
        """Of elements dropped, and of neighbours dropped together along each axis."""
        gone = y == 0
        return [gone.mean(), (gone[::2] & gone[1::2]).mean(), (gone[:, ::2] & gone[:, 1::2]).mean()]

    for a, b, q in zip(shares(ours), shares(wanted), [p, p * p, p * p], strict=True):
        assert abs(a - b) < 4 * np.sqrt(2 * q * (1 - q) / (x.size / 2))


@pytest.mark.parametrize("axes", [[0], [1], [0, 2]])
def test_dropout_along_axes(scull, rng, axes):
    x = np.ones((20, 21, 22), "float32")
    ours = scull.dropout("dropout", x, MODES[0], axes, p=0.5, seed_tensor=rng.integers(9, size=1))
    for y in ours, functional.dropout(theirs(x), 0.5, axis=axes).numpy():
        assert [axis for axis in range(3) if np.ptp(y, axis).any()] == axes


def test_only_scull_sees_an_overflow_by_scaling(scull):
    arrays = [np.array([3e38], "float32")]
    flag, found, tensors = unscale_both(scull, arrays, np.array([0.5], "float32"))
    assert flag and not found and tensors[0].item() == arrays[0].item() == np.inf


def test_only_scull_scales_what_follows_a_bad_tensor(scull):
    arrays = [np.array([value], "float32") for value in (1, np.inf, 3)]
    flag, found, tensors = unscale_both(scull, arrays, np.array([0.5], "float32"))
    assert flag and found and arrays[2].item() == 6 != tensors[2].item()


def test_only_scull_uses_a_master_on_the_cpu(scull):
    parameter, one = np.ones(1, "float32"), np.ones(1, "float32")
    master = np.full(1, 5, "float32")
    wanted = ops.sgd_(theirs(parameter), theirs(one), theirs(one), theirs(master), True)
    scull("sgd", struct("sgd_call", parameter=parameter, master=master, gradient=one, rate=one))
    assert (parameter.item(), master.item()) == (4, 4)
    assert [tensor.item() for tensor in wanted] == [0, 5]


def test_only_scull_sums_a_list_of_one(scull):
    x, dx = np.ones(2, "float32"), np.zeros(2, "float32")
    scull("broadcast_gradient", [x], [dx])
    assert dx.tolist() == [1, 1]
    leaves = [theirs(x, needs_gradient=True)]
    outputs = paddle.broadcast_tensors(leaves)
    with pytest.raises(ValueError, match="at least 2"):
        paddle.grad(outputs, leaves)


def test_only_scull_broadcasts_rank_7_and_sums_rank_6(scull):
    one, wide = np.ones(1, "float32"), np.empty([2] * 7, "float32")
    scull("broadcast", [one, wide], [wide, np.empty_like(wide)])
    scull("broadcast_gradient", [wide[0]], [one])
    assert one.item() == 2**6
    with pytest.raises(ValueError, match="rank"):
        paddle.broadcast_tensors([theirs(one), theirs(wide)])
    leaves = [theirs(x, needs_gradient=True) for x in (one, wide[0])]
    outputs = paddle.broadcast_tensors(leaves)
    with pytest.raises(ValueError, match="less than or equal to 5"):
        paddle.grad(outputs, leaves)
