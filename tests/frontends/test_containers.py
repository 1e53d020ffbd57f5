"""Sequences and optionals, inside a model and at its edges."""

import numpy as np
import onnx
import pytest

import tensorkiln
from tests.support import Net, assert_close, calls, normal, onnx_runtime, under_every_executor


def parsed(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {text}')


def test_a_sequence_of_known_length_leaves_no_trace():
    net = Net()
    parts = net.SplitToSequence(net.input(normal(7, 3)), np.int64(3))
    edited = net.SequenceErase(net.SequenceInsert(parts, net.SequenceAt(parts, -1), 1), 0)
    proto = net.model(
        joined := net.ConcatFromSequence(edited, axis=0), length := net.SequenceLength(edited)
    )
    assert tensorkiln.from_onnx(proto).is_static
    assert calls(net.check(joined, length))[0] == ["concat"]


@pytest.mark.parametrize(("axis", "new_axis"), [(1, 0), (-1, 1)])
def test_a_sequence_grows_in_a_loop(axis, new_axis):
    net = Net()
    x, count = net.input(normal(2, 5, 3)), net.input(np.int64(4))

    def trip(number, going, held):
        width = net.Unsqueeze(net.Add(number, 1), [0]) if not new_axis else [2]
        piece = net.Mul(net.Slice(x, [0], width, [1]), net.Cast(number, to=1))
        return [going, net.SequenceInsert(held, piece, 0)]

    grown = net.Loop(count, None, net.SequenceEmpty(), body=net.subgraph(3, trip))
    call = under_every_executor(
        net.model(
            net.ConcatFromSequence(grown, axis=axis, new_axis=new_axis), net.SequenceAt(grown, -2)
        )
    )
    for trips in (2, 5):
        pieces = [
            normal(2, 5, 3)[:, : 2 if new_axis else n + 1] * n for n in reversed(range(trips))
        ]
        assert_close(
            call(normal(2, 5, 3), trips),
            [(np.stack if new_axis else np.concatenate)(pieces, axis), pieces[-2]],
        )
    for trips in (0, 1):
        with pytest.raises(tensorkiln.Error, match=r"sequence is empty|outside the sequence"):
            call(normal(2, 5, 3), trips)


def test_lists_go_in_and_out_of_a_saved_model(tmp_path):
    proto = parsed("""
        g (seq(float[n, 2]) xs, float[m, 2] y, int64[k] cuts, int64 at)
        => (seq(float[a, 2]) zs, seq(float[b, 2]) parts) {
            fewer = SequenceErase(xs, at)
            zs = SequenceMap <body = b (float[n, 2] x) => (float[n, 2] z) { z = Neg(x) }> (fewer)
            parts = SplitToSequence(y, cuts)
        }""")
    tensorkiln.compile(proto).save(tmp_path / "m")
    model = tensorkiln.load(tmp_path / "m")
    assert str(model.inputs[0]) == "xs: sequence of float32[?, ?]"
    feeds = {
        "xs": [normal(n, 2) for n in (3, 0, 1, 4)],
        "y": normal(6, 2),
        "cuts": np.int64([1, 3, 2]),
        "at": np.array(-2),
    }
    for ours, theirs in zip(model.run(feeds).values(), onnx_runtime(proto, feeds), strict=True):
        assert_close(ours, theirs)
    for change, message in [
        ({"xs": normal(3, 2)}, "Pass a list"),
        ({"xs": [normal(3, 3)] * 2}, "should have a size of 2"),
        ({"xs": [normal(3)] * 2}, "differ in rank"),
        ({"at": 4}, "outside the sequence"),
        ({"cuts": [1, 1]}, "does not add up"),
    ]:
        with pytest.raises(tensorkiln.Error, match=message):
            model.run(feeds | change)


def test_an_optional_may_be_left_out_and_may_come_back_as_none():
    model = tensorkiln.compile(
        parsed("""
        g (optional(float[2]) x) => (optional(float[2]) y) {
            has = OptionalHasElement(x)
            y = If (has) <
                then_branch = a () => (optional(float[2]) o) {
                    v = OptionalGetElement(x) n = Neg(v) o = Optional(n) },
                else_branch = b () => (optional(float[2]) o) {
                    o = Optional <type: type_proto = float[2]> () }>
        }""")
    )
    assert model(x=[1, 2])["y"].tolist() == [-1, -2]
    assert model(x=None) == model() == {"y": None}


def test_an_empty_optional_has_no_element_and_a_sequence_is_no_tensor():
    with pytest.raises(tensorkiln.Error, match="the optional is empty"):
        tensorkiln.compile(
            parsed("g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }")
        )()
    with pytest.raises(tensorkiln.Error, match="Neg node 'y': an input must be a tensor"):
        tensorkiln.compile(parsed("g (seq(float[2]) x) => (float[2] y) { y = Neg(x) }"))


def test_scan_at_opset_8_takes_rows_of_different_lengths():
    proto = parsed("""
        g (int64[3] lengths, float[3, 2] start, float[3, 4, 2] x)
        => (float[3, 2] last, float[3, 4, 2] all) {
            last, all = Scan <num_scan_inputs = 1, directions = [1],
                body = b (float[2] s, float[2] v) => (float[2] t, float[2] u) {
                t = Add(s, v) u = Neg(t) }> (lengths, start, x)
        }""")
    proto.opset_import[0].version = 8
    feeds = {"lengths": np.int64([4, 1, 2]), "start": normal(3, 2), "x": normal(3, 4, 2)}
    assert_close(tensorkiln.compile(proto).run(feeds).values(), onnx_runtime(proto, feeds))
