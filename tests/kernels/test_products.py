"""Sizes around every boundary of the tile, on every target that this machine runs."""

import numpy as np
import pytest

from tensorkiln.targets import TARGETS
from tests.random_graphs import softmax
from tests.support import (
    RUNNABLE,
    Net,
    assert_close,
    calls,
    compile_for,
    normal,
    on_every_target,
    run,
    sparingly,
)


def dense_sweep(target, given=lambda net, weight: weight):
    width = target.panel_width(np.dtype("float32"), None)
    columns = [1, width // 2 + 1, width - 1, width, width + 1, 2 * width + 3, 33 * width + 1]
    rows, depths = [1, 2, 3, 4, 5, 6, 7, 9, 13, 17], [1, 3, 4, 5, 18]
    shapes = [(m, depths[at % 5], max(columns[at % 7], 1)) for at, m in enumerate(rows)]
    net, outputs, expected = Net(), [], []
    for m, k, n in [*shapes, (9, 1101, width + 1), (1, 1101, 5), (263, 521, 9)]:
        x, weight, bias, residual = normal(m, k), normal(k, n), normal(n), normal(m, n, seed=1)
        y = net.Add(net.MatMul(net.input(x), given(net, weight)), bias)
        outputs.append(net.Add(y, net.input(residual)))
        expected.append(x.astype(np.float64) @ weight + bias + residual)
    return net, outputs, expected


def attention_sweep():
    net, outputs, expected = Net(), [], []
    for queries, keys, size in [(1, 1, 1), (1, 33, 8), (7, 17, 5), (13, 8, 33), (400, 9, 4)]:
        q, k, v = (normal(2, n, 3, size, seed=at) for at, n in enumerate([queries, keys, keys]))
        mask = normal(2, 1, 1, keys)
        orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
        heads = [net.Transpose(net.input(x), perm=order) for x, order in zip((q, k, v), orders)]
        weights = net.Softmax(net.Add(net.MatMul(*heads[:2]), net.input(mask)))
        outputs.append(net.Transpose(net.MatMul(weights, heads[2]), perm=[0, 2, 1, 3]))
        scores = np.einsum("bqhd,bkhd->bhqk", q.astype(np.float64), k) + mask
        expected.append(np.einsum("bhqk,bkhd->bqhd", softmax(scores, -1), v))
    return net, outputs, expected


@on_every_target
def test_dense(target):
    net, outputs, expected = dense_sweep(target)
    assert_close(net.run(*outputs, target=target), expected)


@on_every_target
def test_attention(target):
    net, outputs, expected = attention_sweep()
    assert_close(net.run(*outputs, target=target), expected)


def test_generic_cuts_a_long_depth_too():
    net, (x, weight) = Net(), (normal(7, 7001), normal(7001, 3))
    results = net.run(net.MatMul(net.input(x), weight), target=TARGETS["generic"])
    assert_close(results, [x.astype(np.float64) @ weight])


AS_INPUTS = {
    "by rows": lambda net, weight: net.input(weight),
    "by columns": lambda net, weight: net.Transpose(net.input(weight.T)),
}


@pytest.mark.parametrize("layout", AS_INPUTS)
@pytest.mark.parametrize(
    "target", sparingly(RUNNABLE, lambda x: x is RUNNABLE[0], lambda x: x.name)
)
def test_weights_that_are_inputs(layout, target):
    net, outputs, expected = dense_sweep(target, AS_INPUTS[layout])
    assert_close(net.run(*outputs, target=target), expected)


@pytest.mark.parametrize("layout", AS_INPUTS)
def test_a_weight_that_is_an_input_is_read_where_it_lies_at_any_size(layout):
    net = Net()
    y = net.MatMul(
        net.input(normal(2, 19)), net.Cast(AS_INPUTS[layout](net, np.float16(normal(19, 53))), to=1)
    )
    net.make_symbolic()
    model = compile_for(net.model(y))
    assert len(calls(model)) == 1
    for m, k, n in [(1, 1, 1), (2, 19, 153), (30, 1900, 70), (3, 0, 2)]:
        x, weight = normal(m, k), np.float16(normal(k, n))
        assert_close(
            model(x, weight.T if "columns" in layout else weight).values(), [x @ np.float64(weight)]
        )


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.int64])
def test_products_of_other_types(dtype):
    net = Net()
    a, b, c = ((normal(*shape) * 9).astype(dtype) for shape in [(2, 7, 5), (5, 3), (2, 5, 9)])
    results = net.run(net.MatMul(net.input(a), b), net.MatMul("x0", net.input(c)))
    assert_close(results, [a @ b, a @ c], 1e-14)


def test_a_fully_masked_row_follows_the_exported_guard():
    net, (q, k, v) = Net(), (normal(1, 1, 3, 4, seed=seed) for seed in range(3))
    scores = net.MatMul(net.input(q), net.Transpose(net.input(k), perm=[0, 1, 3, 2]))
    mask, values = net.input(np.array([[1, 1, 0], [0, 0, 0], [1, 0, 0]], bool)), net.input(v)
    outputs = []
    for fill in (-np.inf, float(np.finfo(np.float32).min)):
        weights = net.Softmax(net.Add(scores, net.Where(mask, 0.0, fill)))
        outputs.append(net.MatMul(net.Where(net.IsNaN(weights), 0.0, weights), values))
    infinite, finite = run(net.check(*outputs), net.feeds)
    assert not infinite[0, 0, 1].any()
    np.testing.assert_allclose(finite[0, 0, 1], v[0, 0].mean(0), atol=1e-6)


@pytest.mark.thorough
def test_results_do_not_depend_on_the_thread_count():
    net = Net()
    x = net.MatMul(net.input(normal(4, 150, 96)), normal(96, 200))
    proto = net.model(
        net.LayerNormalization(net.MatMul(net.Softmax(x), normal(4, 200, 40)), normal(40))
    )
    results = {run(compile_for(proto, threads=n), net.feeds)[0].tobytes() for n in (1, 2, 3, 7)}
    assert len(results) == 1
