"""Kernels follow the distinct work, and not the number of steps, tables or inputs."""

from functools import reduce

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, normal

pytestmark = pytest.mark.thorough


def steps(net, count):
    x, state, states = net.input(normal(count, 3, 10)), net.input(normal(3, 10)), []
    for step in range(count):
        state = net.Tanh(net.Add(net.MatMul(state, normal(10, 10) / 4), net.Gather(x, step)))
        states.append(state)
    return net.Concat(*states, axis=0)


def tables(net, count):
    ids = net.input(np.arange(5 * count).reshape(5, count) % 7 - 3, shape=["batch", count])
    rows = (net.Gather(normal(4 + at, 8), net.Gather(ids, at, axis=1)) for at in range(count))
    return net.Concat(*rows, axis=1)


def inputs(net, count):
    given = (
        net.input(normal(1 if at % 3 else 4, 9, seed=at), shape=[f"b{at}", 9])
        for at in range(count)
    )
    return reduce(net.Add, map(net.Relu, given))


@pytest.mark.parametrize("write", [steps, tables, inputs])
def test_more_of_the_same_adds_no_kernel(write):
    models = [(net := Net()).check(write(net, count)) for count in (12, 30)]
    few, many = ({each.name for each in model.report.kernels} for model in models)
    assert len(few) == len(many) < 12


def test_each_table_keeps_its_own_bounds():
    net = Net()
    model = net.check(tables(net, 12))
    ids = np.zeros((1, 12), np.int64)
    ids[0, 10] = 13
    np.testing.assert_array_equal(
        *model(ids).values(), np.hstack([normal(4 + at, 8)[ids[:, at]] for at in range(12)])
    )
    with pytest.raises(tensorkiln.Error, match="an index is outside"):
        model(ids + 1)
