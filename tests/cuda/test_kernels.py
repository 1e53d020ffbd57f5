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
    depth = 64 * chosen.slices * chosen.stages + 72
    x, matrix = normal(chosen.rows + 3, depth), normal(depth, chosen.columns + 5)
    net = Net()
    model = compile_for(net.model(net.MatMul(net.input(x), matrix)), precision="float16")
    expected = np.float64(np.float16(x)) @ np.float64(np.float16(matrix))
    assert_close(in_both_orders(model, net.feeds), [expected])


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
    assert sum(x.count("batch_matmul") == 2 for x in calls(model)) >= len(outputs) - 1


def test_attention_over_any_length_keeps_its_scores_in_limited_scratch(in_both_orders):
    net, target = Net(), find_target("cuda")
    q, k, v = (net.input(normal(3, 5, 8), shape=[3, length, 8]) for length in "qkk")
    y = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v)
    model = compile_for(net.model(y), replace(target, gpu=replace(target.gpu, multiprocessors=1)))
    assert len(calls(model)) == 1
    for queries, keys in [(1, 1), (70, 131), (3, 64)]:
        q, k, v = (normal(3, n, 8, seed=at) for at, n in enumerate([queries, keys, keys]))
        expected = softmax(np.float64(q) @ k.swapaxes(1, 2), -1) @ v
        assert_close(in_both_orders(model, {"x0": q, "x1": k, "x2": v}), [expected])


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
