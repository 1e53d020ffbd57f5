"""One build for every size."""

import numpy as np
import pytest

import tensorkiln
from tensorkiln.workbench.demo_model import demo_inputs, demo_model
from tests.random_graphs import softmax
from tests.support import (
    Net,
    assert_close,
    calls,
    compile_for,
    normal,
    on_every_target,
    run,
    under_every_executor,
)


def symbolic_inputs(net, *shapes):
    return [net.input(np.float32(0), shape=shape) for shape in shapes]


@on_every_target
def test_a_product_of_two_symbolic_inputs_is_one_dense_call(target):
    net = Net()
    model = compile_for(
        net.model(net.MatMul(*symbolic_inputs(net, ["b", "m", "k"], ["k", "n"]))), target
    )
    assert calls(model) == ([["dense"]] if target.vector_bytes else [["pack"], ["dense"]])
    sizes = [(1, m, k, n) for m in range(15) for k, n in [(1, 1), (5, 23), (8, 49), (19, 130)]]
    for b, m, k, n in [
        *sizes,
        (3, 100, 9, 7),
        (2, 3, 14001, 5),
        (2, 2, 0, 3),
        (0, 2, 2, 3),
        (1, 2, 3, 0),
    ]:
        a, w = normal(b, m, k), normal(k, n, seed=1)
        assert_close(run(model, {"x0": a, "x1": w}), [a.astype(np.float64) @ w])


@on_every_target
def test_attention_and_a_norm_at_every_length(target):
    net = Net()
    q, k, v = symbolic_inputs(net, ["b", "q", 12], ["b", "k", 12], ["b", "k", "d"])
    mixed = net.MatMul(net.Softmax(net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]))), v)
    model = compile_for(net.model(net.Sub(mixed, net.ReduceMean(mixed, [-1]))), target)
    for b, queries, keys, size in [
        (1, 1, 1, 2),
        (2, 7, 17, 33),
        (3, 13, 8, 16),
        (1, 500, 65, 3),
        (2, 0, 3, 3),
    ]:
        q, k, v = normal(b, queries, 12), normal(b, keys, 12, seed=1), normal(b, keys, size)
        mixed = softmax(q.astype(np.float64) @ k.swapaxes(1, 2), -1) @ v
        assert_close(
            run(model, {"x0": q, "x1": k, "x2": v}), [mixed - mixed.mean(-1, keepdims=True)]
        )


def test_shapes_that_the_graph_computes():
    net = Net()
    (x,) = symbolic_inputs(net, ["n", "s", 8])
    n, s = (net.Unsqueeze(net.Gather(net.Shape(x), np.int64(axis)), [0]) for axis in (0, 1))
    heads = net.Reshape(x, net.Concat(n, s, [2, 4], axis=0))
    best, _ = net.TopK(x, net.Min(s, [3]), axis=1, results=2)
    call = under_every_executor(net.model(heads, net.Range(0, net.Squeeze(s), 1), best))
    for length in (1, 2, 7):
        x = normal(2, length, 8)
        assert_close(call(x), [x.reshape(2, -1, 2, 4), np.arange(length), -np.sort(-x, 1)[:, :3]])


def test_a_size_that_turns_out_to_be_one_broadcasts():
    net = Net()
    call = under_every_executor(net.model(net.Sub(*symbolic_inputs(net, ["a", "b"], ["c", "d"]))))
    for first, second in [((1, 9), (3, 9)), ((3, 9), (3, 1)), ((3, 1), (1, 20)), ((0, 4), (1, 4))]:
        a, b = normal(*first), normal(*second, seed=1)
        assert_close(call(a, b), [a - b])
    with pytest.raises(
        tensorkiln.Error, match=r"Sub node .*cannot broadcast.*x0 \[2, 4\], x1 \[3, 4\]"
    ):
        call(normal(2, 4), normal(3, 4))


def test_only_a_real_name_ties_two_axes_together():
    net = Net()
    inputs = symbolic_inputs(net, ["None"], ["None"], [-1], [None], ["n"], ["n"])
    call = under_every_executor(net.model(*map(net.Neg, inputs)))
    arrays = [normal(size) for size in (2, 5, 3, 0, 4, 4)]
    assert_close(call(*arrays), [-x for x in arrays])
    with pytest.raises(
        tensorkiln.Error, match=r"'x5' must have shape .n., with the same n as axis 0 of 'x4'"
    ):
        call(*arrays[:5], normal(5))


@pytest.mark.thorough
def test_bounds_make_the_workspace_a_constant(tmp_path):
    free, bounded = (
        tensorkiln.compile(demo_model(), dims=dims) for dims in ({}, {"batch": (1, 3)})
    )
    largest = tensorkiln.compile(demo_model(), dims={"batch": 3})
    assert free.report.workspace_bytes is None and free.inputs[0].shape == ("batch", 64)
    assert bounded.report.workspace_bytes <= 1.1 * largest.report.workspace_bytes
    bounded.save(tmp_path)
    assert "#define MODEL_WORKSPACE_BYTES" in (tmp_path / "model.h").read_text()
    assert "malloc(" not in (tmp_path / "model.c").read_text()
    ids, mask = demo_inputs().values()
    feeds = {
        "input_ids": np.vstack([ids, ids + 1, ids + 2, ids]),
        "attention_mask": mask.repeat(4, 0),
    }
    (expected,) = run(largest, {name: x[:3] for name, x in feeds.items()})
    for batch in (1, 3, 2):
        for model in (free, bounded):
            assert_close(
                run(model, {name: x[:batch] for name, x in feeds.items()}), [expected[:batch]]
            )
    with pytest.raises(tensorkiln.Error, match="batch must be from 1 to 3"):
        bounded.run(feeds)


def test_a_count_with_a_limit_needs_no_allocator():
    net = Net()
    x = net.input(normal(40))
    model = net.check(
        net.ReduceSum(net.Softmax(net.CumSum(net.Compress(x, net.Greater(x, 0.0)), 0)))
    )
    assert model.report.workspace_bytes < 4096


def test_a_limit_is_not_planned_for_where_it_would_be_squared():
    net, x = Net(), np.zeros(1 << 22, "f")
    x[[5, 77, 900]] = [1, 2, 3]
    found = net.Unsqueeze(net.Compress(net.input(x), net.Greater("x0", 0.0)), [0])
    model = net.check(net.ReduceSum(net.CumSum(net.Mul(found, net.Transpose(found)), 0)))
    assert model.report.workspace_bytes is None


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([-2, 3], "negative"),
        ([2**60, 1], "too large"),
        ([2**40, 2**40], "too large"),
        ([2**24, 2**24], "not enough memory"),
    ],
)
def test_impossible_sizes_from_data_leave_the_model_usable(shape, message):
    net = Net()
    call = under_every_executor(net.model(net.ConstantOfShape(net.input([1, 1]))))
    with pytest.raises(tensorkiln.Error, match=message):
        call(shape)
    assert_close(call([2, 0]), [np.zeros((2, 0))])
    assert_close(call([2, 3]), [np.zeros((2, 3))])


def test_a_shape_from_data_has_to_fit():
    net = Net()
    call = under_every_executor(net.model(net.Reshape(net.input(normal(2, 6)), net.input([1, 1]))))
    assert call(normal(2, 6), [-1, 4])[0].shape == (3, 4)
    for shape in ([5, -1], [-1, -1], [-3, -4], [4, 4]):
        with pytest.raises(tensorkiln.Error, match="Reshape node"):
            call(normal(2, 6), shape)


def test_sparse_to_dense_with_counts():
    net = Net()
    values, _, _, counts = net.Unique(net.input([0], shape=["n"]), results=4)
    zeros = net.Cast(net.ConstantOfShape(net.input([1])), to=7)
    call = under_every_executor(net.model(net.ScatterND(zeros, net.Unsqueeze(values, [1]), counts)))
    for size in (0, 1, 5, 1000):
        data = np.random.default_rng(size).integers(50, size=size)
        assert_close(call(data, [60]), [np.bincount(data, minlength=60)])
    with pytest.raises(tensorkiln.Error, match=r"ScatterND node .* outside"):
        call([7], [7])


@pytest.mark.thorough
def test_all_three_executors_give_the_same_keys_and_bytes(tmp_path):
    call = under_every_executor(demo_model(), ("aot", "graph", "vm"), dims={"batch": 1})
    (expected,) = call(*demo_inputs().values())
    tensorkiln.compile(demo_model(), dims={"batch": 1}, executor="graph").save(tmp_path)
    loaded = tensorkiln.load(tmp_path)
    assert loaded.executor == "graph" and np.array_equal(
        loaded.run(demo_inputs())["hidden"], expected
    )


def test_the_graph_executor_says_what_is_dynamic_and_why():
    with pytest.raises(tensorkiln.Error) as caught:
        tensorkiln.compile(demo_model(), executor="graph")
    for part in (
        "Gather node 'Gather_0' has shape [batch, 64, 128]",
        "'batch' comes from input 'input_ids'",
        "--dim batch=1",
    ):
        assert part in str(caught.value)
    net = Net()
    with pytest.raises(tensorkiln.Error, match="depends on the data that reaches NonZero node"):
        tensorkiln.compile(net.model(net.NonZero(net.input(normal(4)))), executor="graph")
