"""Sizes around every boundary of tiles, pieces and teams."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

import tensorkiln
from tensorkiln import ops
from tensorkiln.base.scalars import SCALARS
from tensorkiln.cuda.kernels import ANCHORS, tiling
from tensorkiln.graph import Graph, Input, TensorType, apply, interpret
from tensorkiln.targets import find_target
from tests.cuda.networks import conv, dense_layers
from tests.kernels.test_products import attention_sweep
from tests.random_graphs import softmax
from tests.support import Net, assert_close, calls, compile_for, normal, onnx_runtime

ROUNDED = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


def with_tiling(monkeypatch, chosen):
    monkeypatch.setattr(tiling, "chosen", lambda *_: chosen)


def test_dense(in_both_orders):
    few = [(1, 1, 1), (1, 1101, 5), (3, 70, 130), (4, 8, 3)]
    net, outputs, expected = dense_layers([*few, (5, 3, 7), (17, 36, 33), (70, 131, 67)])
    model = compile_for(net.model(*outputs))
    assert_close(in_both_orders(model, net.feeds), expected, 1e-6)
    assert len(calls(model)) == len(outputs)


@pytest.mark.parametrize("chosen", [*tiling.TILINGS, *tiling.BY_WARPGROUPS], ids=lambda x: x.name)
def test_each_tiling_of_half_floats(chosen, monkeypatch, in_both_orders):
    if chosen.by_warpgroups and find_target("cuda").name != "cuda-sm_90":
        pytest.skip("only Hopper has warpgroups")
    with_tiling(monkeypatch, chosen)
    depth = max(64 * chosen.slices * chosen.stages, 512) + 72
    x, matrix = normal(chosen.rows + 3, depth), normal(depth, chosen.columns + 5)
    net = Net()
    model = compile_for(net.model(net.MatMul(net.input(x), matrix)), precision="float16")
    expected = np.float64(np.float16(x)) @ np.float64(np.float16(matrix))
    assert_close(in_both_orders(model, net.feeds), [expected])


def test_the_copy_engine_takes_slices_of_any_number_of_rows(monkeypatch, in_both_orders):
    if find_target("cuda").name != "cuda-sm_90":
        pytest.skip("only Hopper has it")
    with_tiling(monkeypatch, tiling.BY_WARPGROUPS[3])
    net, (first, second) = Net(), (np.sign(normal(*x)) for x in [(8, 1056), (520, 9)])
    wide = net.MatMul(net.input(normal(2, 8), shape=["n", 8]), first)
    halves = (net.Slice(wide, [start], [start + 520], [1]) for start in (8, 536))
    model = compile_for(net.model(*(net.MatMul(x, second) for x in halves)), precision="float16")
    for rows in (5, 130):
        x = np.sign(normal(rows, 8))
        expected = [(x @ first)[:, start : start + 520] @ second for start in (8, 536)]
        assert_close(in_both_orders(model, {"x0": x}), expected, 0)


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16", "bfloat16"])
def test_a_precision_is_what_it_says(precision):
    net, (x, matrix) = Net(), (normal(21, 1024), normal(1024, 19))
    products = net.MatMul(net.input(x), matrix), net.MatMul(net.input(x[:2]), matrix)
    model = compile_for(net.model(*products), precision=precision)
    results, exact = list(model.run(net.feeds).values()), np.float64(x) @ matrix
    error = np.abs(results[0] - exact).max() / np.abs(exact).max()
    low, high = {"float32": (0, 6e-7), "bfloat16": (1e-3, 6e-3)}.get(precision, (1e-4, 8e-4))
    assert low < error < high and model.report.precision == precision
    if narrow := ROUNDED.get(precision):
        rounded = np.float64(x.astype(narrow)) @ np.float64(matrix.astype(narrow))
        assert_close(results, [rounded, rounded[:2]])


def test_the_default_precision_keeps_extreme_numbers():
    x, matrix = np.abs(normal(9, 40)), np.abs(normal(40, 9))
    x[0, 3], x[1, 5], x[2, 39], x[3], x[4] = np.inf, -np.inf, np.nan, 0, x[4] * 1e-30
    x[5], x[6] = 0, x[6] * 1e30
    x[5, 0], matrix[0] = np.finfo(np.float32).max, 1
    net = Net()
    (result,) = net.run(net.MatMul(net.input(x), matrix))
    np.testing.assert_allclose(result, np.float64(x) @ matrix, 1e-6)


def test_one_build_takes_any_number_of_rows():
    net, matrix = Net(), normal(12, 9)
    model = compile_for(net.model(net.MatMul(net.input(normal(2, 12), shape=["n", 12]), matrix)))
    for rows in (0, 1, 4, 5, 256, 257, 2048, 2049):
        assert_close(model(x := normal(rows, 12)).values(), [np.float64(x) @ matrix])


def test_a_product_whose_every_size_is_symbolic():
    net = Net()
    y = net.MatMul(net.input(normal(2, 3, 4)), net.input(normal(2, 4, 5)))
    net.make_symbolic()
    model = compile_for(net.model(y))
    for batch, m, k, n in [(1, 1, 1, 1), (3, 19, 70, 35), (2, 3, 0, 4), (2, 0, 3, 4)]:
        a, b = normal(batch, m, k), normal(batch, k, n, seed=1)
        assert_close(model(a, b).values(), [np.float64(a) @ b])


def test_attention(in_both_orders):
    net, outputs, expected = attention_sweep()
    model = compile_for(net.model(*outputs))
    assert_close(in_both_orders(model, net.feeds), expected)
    assert sum("attention" in x for x in calls(model)) >= len(outputs) - 1


def with_multiprocessors(count):
    target = find_target("cuda")
    return replace(target, gpu=replace(target.gpu, multiprocessors=count))


@pytest.mark.parametrize("multiprocessors", [1, 1000], ids=["whole keys", "sliced keys"])
@pytest.mark.parametrize(
    ("precision", "depth", "width", "tolerance"),
    [
        ("float32", 8, 40, 2e-6),
        ("float32", 128, 128, 5e-6),
        ("tf32", 36, 5, 3e-3),
        ("float16", 72, 80, 3e-3),
        ("bfloat16", 20, 16, 3e-2),
    ],
)
def test_attention_of_any_length(
    multiprocessors, precision, depth, width, tolerance, in_both_orders
):
    net, sizes = Net(), {"q": ("q", depth), "k": ("k", depth), "v": ("k", width)}
    q, k, v = (net.input(normal(2, 5, x[1]), name, [2, *x]) for name, x in sizes.items())
    scores = net.MatMul(net.Mul(q, np.float32(0.25)), net.Transpose(k, perm=[0, 2, 1]))
    proto = net.model(net.MatMul(net.Softmax(scores), v))
    model = compile_for(proto, with_multiprocessors(multiprocessors), precision=precision)
    assert len(calls(model)) == (4 if precision in ROUNDED else 1)
    for queries, keys in [(1, 1), (70, 261), (3, 64), (2, 0)]:
        q, k = normal(2, queries, depth), normal(2, keys, depth, seed=1)
        v = normal(2, keys, width, seed=2)
        scores = np.float64(q) @ k.swapaxes(1, 2) / 4
        expected = (softmax(scores, -1) if keys else scores) @ v
        assert_close(in_both_orders(model, {"q": q, "k": k, "v": v}), [expected], tolerance)


@pytest.mark.parametrize("multiprocessors", [1, 1000], ids=["whole keys", "sliced keys"])
@pytest.mark.parametrize("is_guarded", [False, True])
def test_attention_with_capped_and_hidden_scores(multiprocessors, is_guarded):
    """The last query sees no key, others only late or early ones, and none the key that is NaN."""
    net, (q, k, v) = Net(), (normal(2, n, 16, seed=n) for n in (20, 200, 200))
    seen = np.ones((20, 200), bool)
    seen[0, :150] = seen[1, 3:] = seen[-1] = seen[:, 7] = False
    k[:, 7] = np.nan
    scores = net.MatMul(net.input(q), net.Transpose(net.input(k), perm=[0, 2, 1]))
    capped = net.Mul(net.Tanh(net.Div(scores, np.float32(30))), np.float32(300))
    weights = net.Softmax(net.Where(net.input(seen), capped, np.float32(-np.inf)))
    if is_guarded:
        weights = net.Where(net.IsNaN(weights), np.float32(0), weights)
    proto = net.model(net.MatMul(weights, net.input(v)))
    model = compile_for(proto, with_multiprocessors(multiprocessors))
    (result,), (expected,) = model.run(net.feeds).values(), onnx_runtime(proto, net.feeds)
    assert len(calls(model)) == 1 and np.isnan(expected[:, -1]).all() != is_guarded
    np.testing.assert_allclose(result, expected, atol=1e-4)


def test_what_is_rounded_for_a_product_is_stored_once_unless_more_is_asked_of_it():
    def built(other):
        net = Net()
        x = net.Relu(net.MatMul(net.input(data), matrix))
        return net.model(getattr(net, other)(net.MatMul(x, matrix), x))

    def rounded(x):
        return np.float64(np.float16(x))

    data, matrix = np.float32(np.arange(320).reshape(20, 16) % 7), np.eye(16, dtype="f") * 1023
    matrix[0, 1], data[:, 1:] = 1, data[:, 1:] + 3
    x = np.float64(data) @ matrix
    for other, count, expected in [("Add", 3, rounded(x)), ("Sub", 4, -x)]:
        model = compile_for(built(other), precision="float16")
        assert len(calls(model)) == count and np.any(x != rounded(x))
        assert_close(model(data).values(), [np.float32(rounded(x) @ matrix + expected)], 1e-7)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
def test_convolutions(precision, tolerance, in_both_orders):
    net, outputs = Net(), []
    for inputs, width, size, stride, group in [(3, 9, 7, 2, 1), (8, 33, 3, 1, 1), (16, 6, 1, 2, 2)]:
        x = net.input(normal(2, inputs, 11, 9))
        outputs.append(net.Relu(conv(net, x, inputs, width, size, stride, group)))
    outputs.append(conv(net, x, 16, 32, 3, 2, group=16))
    outputs.append(
        net.Conv(net.input(normal(1, 4, 30)), normal(5, 4, 3), dilations=[4], pads=[4, 5])
    )
    proto = net.model(*outputs)
    model = compile_for(proto, precision=precision)
    assert_close(in_both_orders(model, net.feeds), onnx_runtime(proto, net.feeds), tolerance)


def test_rows_of_every_length_and_columns(in_both_orders):
    net, outputs = Net(), []
    for rows, width in [(300, 3), (9, 33), (3, 700), (1, 140_000)]:
        x = net.input(normal(rows, width))
        outputs += [net.Softmax(x), net.LayerNormalization(x, normal(width)), net.ReduceMax(x, [0])]
    outputs.append(net.ReduceMean(net.input(normal(2, 600, 35) + 1), [1]))
    proto = net.model(*outputs)
    assert_close(in_both_orders(compile_for(proto), net.feeds), onnx_runtime(proto, net.feeds))


def test_kernels_whose_elements_depend_on_each_other(in_both_orders):
    net = Net()
    x, indices = net.input(normal(3, 700).round(1)), net.input(np.arange(40)[:, None] % 3)
    scattered = net.ScatterND(x, indices, net.input(normal(40, 700)), reduction="add")
    outputs = [*net.TopK(x, [650], results=2), net.NonZero(net.Relu(x)), net.CumSum(x, 1)]
    proto = net.model(*outputs, scattered, net.ArgMax(x, axis=1))
    assert_close(in_both_orders(compile_for(proto), net.feeds), onnx_runtime(proto, net.feeds))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i4", "i8", "u2", "u8", "?"])
def test_every_scalar_operation_is_also_cuda(dtype):
    """The spellings were written for C, and C++ is stricter."""
    dtype, names = np.dtype(dtype), list(SCALARS)
    general = [*names[: names.index("to_bits")], "shift_left", "shift_right"]
    numbers = np.float32([[-7.5, 0.25, 100, 0, 3, -0.5], [2, 1.5, 3, 7, -2, 5]])
    data = numbers.astype(dtype if dtype.kind == "f" else np.int64).astype(dtype)
    inputs = tuple(apply(Input(name, TensorType(dtype, (6,)))) for name in "ab")
    outputs = {
        name: ops.compute(name, *inputs[: SCALARS[name].arity])
        for name in general
        if dtype.kind in SCALARS[name].kinds
    }
    graph = Graph(inputs, tuple(outputs.values()), output_names=tuple(outputs))
    assert_close(tensorkiln.compile(graph)(*data).values(), interpret(graph, list(data)))


def test_a_model_in_half_floats():
    net, (x, matrix) = Net(), (normal(n, 64, dtype=np.float16) for n in (9, 64))
    proto = net.model(net.Tanh(net.MatMul(net.input(x), matrix / 8)))
    for precision in ("float32", "float16"):
        (result,) = compile_for(proto, precision=precision)(x).values()
        assert result.dtype == np.float16
        assert_close([result], [np.tanh(np.float64(x) @ (matrix / 8))], 6e-4)


def test_an_index_has_64_bits_where_it_needs_them(tmp_path):
    for rows, is_wide in [(2**15, False), (2**17, True)]:
        net = Net()
        y = net.Relu(net.input(normal(1, 1), shape=[rows, 2**15]))
        compile_for(net.model(y), library="source").save(tmp_path / str(rows))
        assert ("(int64_t)task" in (tmp_path / f"{rows}/model.cu").read_text()) == is_wide


def test_what_has_no_kernel_is_refused_by_name(monkeypatch):
    net = Net()
    y = net.Concat(*(net.input(normal(2)) for _ in range(501)), axis=0, name="joining")
    with pytest.raises(tensorkiln.Error, match=r"joining.*501 operands"):
        compile_for(net.model(y))
    monkeypatch.delitem(ANCHORS._by_kind, ops.Cumulate)
    with pytest.raises(tensorkiln.Error, match=r"adding.*cuda-sm_\d+ has no kernel for cumulate"):
        net = Net()
        net.run(net.CumSum(net.input(normal(5)), 0, name="adding"))


def test_options_for_cpus_are_refused():
    net = Net()
    y = net.Sum(*(net.input(normal(2)) for _ in range(3)))
    for option in ({"goal": "memory"}, {"io_in_workspace": True}, {"flush_denormals": True}):
        with pytest.raises(tensorkiln.Error, match=next(iter(option)).split("_")[0]):
            compile_for(net.model(y), **option)


def test_a_value_beyond_float16_is_an_error_and_no_infinity():
    net, weight = Net(), normal(16, 8)
    y = net.Relu(net.MatMul(net.input(normal(9, 16)), weight))
    model, x = compile_for(net.model(y), precision="float16"), normal(9, 16)
    x[3, 5] = -65520
    with pytest.raises(tensorkiln.Error, match="beyond the range of float16"):
        model(x)
    x[3, 5] = -65519
    assert_close(model(x).values(), [np.maximum(x @ weight, 0)], 2e-3)
    with pytest.raises(tensorkiln.Error, match="beyond the range of float16"):
        compile_for(net.model(net.MatMul("x0", weight * 1e5)), precision="float16")
