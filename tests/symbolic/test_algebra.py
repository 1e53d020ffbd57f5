"""Every simplification is held against plain integers, negative ones included."""

import itertools
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorkiln.symbolic import (
    Condition,
    broadcast_size,
    flatten,
    interval,
    maximum,
    minimum,
    provably_le,
    substitute,
    symbol,
    unflatten,
    upper_bound,
)

N = symbol("n", 1, 4)
VARIABLES = (N, symbol("i", 0, N - 1), symbol("j", 0, 7), symbol("s", -3, 3))
POINTS = [
    p for p in itertools.product(range(1, 5), range(4), (0, 3, 4, 7), (-3, -1, 0, 2)) if p[1] < p[0]
]
OPERATIONS = {
    "+": (operator.add, operator.add),
    "-": (operator.sub, operator.sub),
    "*": (operator.mul, operator.mul),
    "//": (operator.floordiv, operator.floordiv),
    "%": (operator.mod, operator.mod),
    "min": (minimum, min),
    "max": (maximum, max),
}

variables = st.sampled_from(range(len(VARIABLES))).map(lambda at: ("variable", at))
divisors = st.sampled_from(
    [2, 3, 4, 8, 16, -2, ("variable", 0), ("*", 2, ("variable", 0)), ("+", 1, ("variable", 0))]
)
trees = st.recursive(
    variables | st.sampled_from([-5, -1, 0, 1, 2, 4, 8]),
    lambda inner: (
        st.tuples(st.sampled_from(["+", "+", "-", "*", "*", "min", "max"]), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, divisors)
    ),
    max_leaves=10,
)


def build(tree, values):
    if isinstance(tree, int):
        return tree
    if tree[0] == "variable":
        return values[tree[1]]
    return OPERATIONS[tree[0]][values is not VARIABLES](
        build(tree[1], values), build(tree[2], values)
    )


@settings(max_examples=400)
@given(trees)
def test_normal_form_and_interval_agree_with_integers(tree):
    dim = build(tree, VARIABLES)
    low, high = interval(dim)
    for point in POINTS:
        expected = build(tree, point)
        assert substitute(dim, {x.atom: value for x, value in zip(VARIABLES, point)}) == expected
        assert low <= expected <= upper_bound(dim) <= high


@settings(max_examples=600)
@given(trees, trees)
def test_what_is_proved_is_true(a, b):
    if provably_le(build(a, VARIABLES), build(b, VARIABLES)):
        assert all(build(a, point) <= build(b, point) for point in POINTS)


def test_a_quotient_times_its_divisor_is_at_most_the_dividend():
    total, parts = symbol("total", 0, 100), symbol("parts", 1, 50)
    assert upper_bound(total // parts * parts * 4 + 1) == 401


def test_offsets_and_indices_cancel_with_symbolic_sizes():
    shape = (symbol("batch"), symbol("past") + symbol("seq"), 12, 64)
    index = tuple(symbol(f"i{axis}", 0, size - 1) for axis, size in enumerate(shape))
    assert unflatten(flatten(index, shape), shape) == index
    offset = symbol("offset")
    assert flatten(unflatten(offset, (7, 12, 64)), (7, 12, 64)) == offset


def test_exact_division_leaves_no_trace():
    batch, seq = symbol("batch"), symbol("seq")
    assert (batch * seq * 768) // (batch * seq * 64) == 12


def test_a_length_cut_to_a_limit_broadcasts_to_the_length():
    seq = symbol("seq")
    assert broadcast_size(minimum(seq, 512), seq, 1) == seq
    assert broadcast_size(seq, 5) == 5


def test_conditions_are_decided_only_where_bounds_allow():
    seq = symbol("seq", 1, 512)
    assert Condition.at_most(seq, 512).decide() is True
    assert Condition.equal(seq, 0).decide() is False
    assert Condition.equal(seq, 7).decide() is None


def test_a_symbol_has_no_truth_value():
    with pytest.raises(TypeError, match="provably"):
        bool(N)
