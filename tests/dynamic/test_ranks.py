"""What is checked when the model runs, and the advice where that is too late."""

import re

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, assert_close, normal, under_every_executor

f32 = np.float32


def positive(net, x):
    return net.Compress(x, net.Greater(x, 0.0))


def of_open_length(net, data):
    return net.input(data, shape=[f"length{len(net.inputs)}"])


def refusal(action, *arguments, **options):
    with pytest.raises(tensorkiln.Error) as caught:
        action(*arguments, **options)
    assert "#" not in str(caught.value)
    return str(caught.value)


def squeezed_if_single(net, x):
    is_single = net.Equal(net.Size(x), 1)
    return net.branch(is_single, lambda: [net.Squeeze(x, [0])], lambda: [x])


@pytest.mark.parametrize("squeeze", [lambda net, x: net.Squeeze(x), squeezed_if_single])
def test_a_squeezed_count_keeps_its_axis_and_may_not_be_one(squeeze):
    net = Net()
    call = under_every_executor(net.model(squeeze(net, positive(net, net.input(normal(3))))))
    assert_close(call(f32([1, -1, 2])), [[1.0, 2]])
    assert_close(call(f32([-1, -1, 0])), [f32([])])
    assert "would lose an axis" in refusal(call, f32([1, -1, 0]))


def test_a_squeezed_dimension_that_is_one_has_to_be_fixed():
    net = Net()
    proto = net.model(net.Squeeze(net.input(normal(2, 1, 3), shape=["n", 1, 3])))
    model = tensorkiln.compile(proto)
    assert_close(model(normal(2, 1, 3)).values(), [normal(2, 1, 3)[:, 0]])
    assert "dimension 'n'. Fix that with `dims`" in refusal(model, normal(1, 1, 3))
    assert tensorkiln.from_onnx(proto, dims={"n": 1}).outputs[0].shape == (3,)


def test_a_length_that_the_operator_implies_is_checked_when_it_runs():
    net = Net()
    x = net.input(normal(4, 6))
    two, pair, pads = (of_open_length(net, each) for each in ([2], [1, 3], [1, 0, 0, 2]))
    model = net.check(
        net.Tile(x, pair),
        net.Pad(x, pads, of_open_length(net, f32([7]))),
        net.Slice(x, two, of_open_length(net, [5]), [1]),
        *net.Split(x, pair, results=2),
        net.TopK(x, two, results=2)[0],
        net.Trilu(x, two),
        net.OneHot(pair, two, of_open_length(net, f32([0, 1]))),
        net.DequantizeLinear(net.input(np.int8(normal(4, 6) * 9)), of_open_length(net, f32([2]))),
        net.DFT(net.input(normal(1, 4, 2), shape=[1, 4, "parts"])),
    )
    assert net.run(net.Resize(x, None, None, pair))[0].shape == (1, 3)
    assert "must be 4 numbers" in refusal(model.run, net.feeds | {pads: np.int64([1, 1])})
    assert "must be one number" in refusal(model.run, net.feeds | {two: np.int64([2, 2])})


def test_a_filter_of_open_size_has_to_be_the_one_that_is_declared():
    net = Net()
    filters = net.input(normal(1, 1, 3), shape=[1, 1, "taps"])
    model = net.check(net.Conv(net.input(normal(1, 1, 8)), filters, kernel_shape=[3]))
    assert "kernel_shape" in refusal(model, normal(1, 1, 2), normal(1, 1, 8))


def test_parts_of_one_length_have_a_known_shape():
    """This is how PyTorch writes repeat_interleave."""
    net, x, counts = Net(), normal(4, 2), [2, 0, 1, 3]
    given = net.input(x, shape=["n", 2]), net.input(counts, shape=["n"])
    ones = net.Expand([1], net.Shape(given[1]))
    rows, repeats = (net.SplitToSequence(each, ones) for each in given)

    def trip(at, going, so_far):
        shape = net.Concat(net.SequenceAt(repeats, at), [2], axis=0)
        return [going, net.SequenceInsert(so_far, net.Expand(net.SequenceAt(rows, at), shape))]

    parts = net.Loop(net.Size(ones), None, net.SequenceEmpty(), body=net.subgraph(3, trip))
    assert_close(net.run(net.ConcatFromSequence(parts, axis=0)), [x.repeat(counts, 0)])


def by_a_length(net, x):
    return net.Reshape(x, net.Slice(net.Shape(x), [0], [2]))


def by_a_branch(net, x):
    return net.branch(net.Greater(2, 1), lambda: [net.Unsqueeze(x, [0])], lambda: [x])


def by_a_squeeze(net, x):
    return net.Squeeze(net.Reshape(x, [1, 6]))


def inside_a_loop(net, x):
    bounds = net.Abs([0]), net.Abs([2])
    body = net.subgraph(2, lambda _, c: [c, net.Reshape(x, net.Slice(net.Shape(x), *bounds))])
    return net.Loop(2, None, body=body)


@pytest.mark.parametrize(
    ("write", "shape"),
    [
        (by_a_length, (2, 3)),
        (by_a_branch, (1, 2, 3)),
        (by_a_squeeze, 6),
        (inside_a_loop, (2, 2, 3)),
    ],
)
def test_a_parameter_that_decides_a_rank_from_afar_is_frozen(write, shape):
    net = Net()
    weight = net.constant(normal(3))
    y = write(net, net.Add(net.input(normal(2, 3)), weight))
    graph = tensorkiln.from_onnx(net.model(y), freeze_params=False)
    assert weight in {each.label for each in graph.parameters()}
    (result,) = tensorkiln.compile(graph).run(net.feeds).values()
    assert_close([result], [np.resize(normal(2, 3) + normal(3), shape)])


def shape_from_data(net, x):
    return net.Reshape(x, net.Cast(positive(net, x), to=7))


def shape_from_a_size(net, x):
    return net.Reshape(x, net.Cast(net.Concat(x, x, axis=0), to=7))


def shape_from_a_trip(net, x):
    body = net.subgraph(2, lambda trip, c: [c, net.Size(net.Reshape(x, net.Range(0, trip, 1)))])
    return net.Loop(3, None, body=body)


def axis_from_a_size(net, x):
    return net.Unsqueeze(x, net.Shape(x))


@pytest.mark.parametrize(
    ("write", "advice"),
    [
        (shape_from_data, "input 'x0'. Give that a value with `constants`"),
        (shape_from_a_size, "dimension 'n'. Fix that with `dims`"),
        (axis_from_a_size, "dimension 'n'. Fix that with `dims`"),
        (shape_from_a_trip, "changes while the model runs"),
    ],
)
def test_advice_names_what_the_user_can_set(write, advice):
    net = Net()
    proto = net.model(write(net, net.input(normal(3), shape=["n"])))
    assert advice in refusal(tensorkiln.from_onnx, proto)


def test_no_message_names_a_size_that_the_compiler_made_up(tmp_path):
    net = Net()
    found = positive(net, net.input(normal(4)))
    proto = net.model(net.Add(found, normal(3)))
    assert "cannot broadcast [?] to [3]" in refusal(under_every_executor(proto), f32([1, 1, 0, 0]))
    assert "`constants`" in refusal(tensorkiln.compile, proto, executor="graph")
    wrong = net.model(net.Concat(found, normal(1, 1), axis=0))
    assert "cannot join [?]" in refusal(tensorkiln.compile, wrong)
    tensorkiln.compile(proto).save(tmp_path)
    assert not re.search(r'".*size#', (tmp_path / "model.c").read_text())
