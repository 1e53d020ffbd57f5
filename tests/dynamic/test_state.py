"""Random operators, and parameters that can be replaced."""

import copy
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, assert_close, calls, normal, under_every_executor

COUNT = 100_000


def test_random_operators_have_their_distributions():
    net = Net()
    like = net.input(np.full(COUNT, 0.2, "f"), shape=["n"])
    logits = net.input(np.log(np.float32([[1, 3, 6]])))
    outputs = [
        net.RandomNormal(shape=[COUNT], mean=3.0, scale=2.0),
        net.RandomNormalLike(like, dtype=11),
    ]
    outputs += [net.RandomUniform(shape=[COUNT], low=-1.0, high=3.0), net.RandomUniformLike(like)]
    outputs += [net.Bernoulli(like), net.Multinomial(logits, sample_size=COUNT)]
    wide, standard, flat, unit, coin, classes = under_every_executor(net.model(*outputs))(
        *net.feeds.values()
    )
    assert_close(
        [np.array([wide.mean(), wide.std(), flat.mean(), flat.std()])],
        [[3, 2, 1, 4 / 12**0.5]],
        0.01,
    )
    assert standard.dtype == np.float64 and abs(np.mean(np.abs(standard) < 1) - 0.6827) < 0.01
    assert unit.min() >= 0 and unit.max() < 1 and abs(coin.mean() - 0.2) < 0.01
    assert_close([np.bincount(classes[0]) / COUNT], [[0.1, 0.3, 0.6]], 0.01)
    correlations = np.corrcoef([wide, np.roll(wide, 1), standard, flat, unit, coin]) - np.eye(6)
    assert np.abs(correlations).max() < 0.02


@pytest.mark.parametrize("executor", ["aot", "graph", "vm"])
def test_a_seed_gives_a_sequence_that_reset_starts_again(executor):
    def model_with(seed):
        net = Net()
        body = net.subgraph(2, lambda _, going: [going, net.RandomUniform(shape=[4], seed=seed)])
        return tensorkiln.compile(net.model(net.Loop(3, None, body=body)), executor=executor)

    def rows(model):
        return [row.tobytes() for row in next(iter(model().values()))]

    model = model_with(1.0)
    first = [rows(model) for _ in range(16)]
    assert len({row for result in [*first, rows(model_with(2.0))] for row in result}) == 17 * 3
    model.reset()
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(rows, [model] * 16)) == sorted(first)


def noise(**options):
    """One result has no seed, and one has the file's own."""
    net = Net()
    proto = net.model(net.RandomUniform(shape=[4]), net.RandomUniform(shape=[4], seed=5.0))
    return tensorkiln.compile(proto, **options)


def drawn(model):
    return tuple(x.tobytes() for x in model().values())


@pytest.mark.parametrize("options", [{}, {"executor": "vm"}, {"target": "generic"}], ids=str)
def test_each_loaded_model_and_each_forked_child_draws_other_numbers(tmp_path, options):
    (model := noise(**options)).save(tmp_path)
    draws = [drawn(x) for x in (model, tensorkiln.load(tmp_path), copy.deepcopy(model))]
    model.reset()
    assert drawn(model) == draws[0]
    model.reset()
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.write(writer, b"".join(drawn(model)))
        os._exit(0)
    os.waitpid(child, 0)
    draws.append((os.read(reader, 16), os.read(reader, 16)))
    assert [len(set(each)) for each in zip(*draws)] == [4, 1]


def test_a_seed_repeats_the_numbers_wherever_it_is_given(tmp_path):
    noise().save(tmp_path / "free")
    noise(seed=7).save(tmp_path / "seeded")
    models = [noise(seed=7, executor="vm"), noise(seed=7, target="generic")]
    models += [tensorkiln.load(tmp_path / "seeded"), tensorkiln.load(tmp_path / "free", seed=7)]
    (sequence,) = {(drawn(x), drawn(x)) for x in (*models, copy.deepcopy(models[-1]))}
    other = tensorkiln.load(tmp_path / "seeded", seed=8)
    assert len({free for free, _ in (*sequence, drawn(other), drawn(other))}) == 4


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_a_refused_run_leaves_the_state_and_the_buffers_alone(executor):
    net = Net()
    numbers = net.RandomUniform(shape=[4], seed=1.0)
    picked = net.Gather(numbers, net.input(0))
    places = net.NonZero(numbers)
    model = tensorkiln.compile(net.model(numbers, picked, places), executor=executor)
    first, untouched = model(0)[numbers], np.zeros(4, "f")
    model.reset()
    for at, out in [(9, None), (0, {picked: np.zeros(2, "f")}), (0, {places: np.zeros(1, int)})]:
        with pytest.raises(tensorkiln.Error):
            model.run(
                {"x0": at}, out and out | {numbers: untouched if picked in out else first * 0}
            )
    assert not untouched.any() and np.array_equal(model(0)[numbers], first)


@pytest.fixture(scope="module")
def proto():
    net = Net()
    y = net.Add(
        net.MatMul(net.input(normal(3, 8), shape=["n", 8]), net.Transpose(normal(6, 8))),
        net.Exp(normal(6)),
    )
    return net.model(net.Reshape(net.ReduceSum(y, net.Neg([0])), [2, 3]))


def expected(weight, bias, shape):
    return [(normal(3, 8) @ weight.T + np.exp(bias)).sum(0).reshape(shape)]


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_parameters_are_replaced_without_compiling_again(proto, executor, tmp_path, monkeypatch):
    model = tensorkiln.compile(proto, freeze_params=False, executor=executor)
    assert {info.name for info in model.parameters} == {"c0", "c1", "c3"}
    assert not any("pack" in ops or "exp" in ops for ops in calls(model))
    assert_close(model(normal(3, 8)).values(), expected(normal(6, 8), normal(6), (2, 3)))
    monkeypatch.setenv("CC", "false")
    weight, bias = normal(6, 8, seed=1), normal(6, seed=1)
    model.set_params({"c0": weight, "c3": [-1, 2]})
    model.set_params({"c1": bias})
    model.save(tmp_path)
    loaded = tensorkiln.load(tmp_path)
    for each in (model, loaded):
        assert_close(each(normal(3, 8)).values(), expected(weight, bias, (3, 2)))
    loaded.set_params({"c1": -bias})
    assert_close(loaded(normal(3, 8)).values(), expected(weight, -bias, (3, 2)))
    assert_close(tensorkiln.load(tmp_path)(normal(3, 8)).values(), expected(weight, bias, (3, 2)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"c2": [1]}, "decide a rank or an axis"),
        ({"c0": normal(8, 6)}, "must have shape"),
        ({"c0": np.ones((6, 8))}, "must be float32"),
    ],
)
def test_a_wrong_parameter_changes_nothing(proto, values, message):
    model = tensorkiln.compile(proto, freeze_params=False)
    with pytest.raises(tensorkiln.Error, match=message):
        model.set_params({"c1": np.zeros(6, "f"), **values})
    assert_close(model(normal(3, 8)).values(), expected(normal(6, 8), normal(6), (2, 3)))


def test_freezing_a_parameter_makes_the_graph_static(proto):
    graph = tensorkiln.from_onnx(proto, dims={"n": 3}, freeze_params=False)
    frozen = tensorkiln.passes.dynamic_to_static(graph.freeze({"c3": [6, 1]}))
    assert not graph.is_static and frozen.is_static and frozen.outputs[0].shape == (6, 1)
