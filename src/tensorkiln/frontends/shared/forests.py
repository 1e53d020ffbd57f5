"""From decision trees as files list them to a `Forest`."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import product

import numpy as np

from tensorkiln import ops
from tensorkiln.base import scalars
from tensorkiln.base.dtypes import INT32, Array, limits
from tensorkiln.errors import require
from tensorkiln.frontends.formula import Term, joined, where
from tensorkiln.graph import Graph, Value, apply, interpret
from tensorkiln.ops.trees import COLUMN, FIELDS, LEAF, LIMIT, NEXT
from tensorkiln.symbolic import Condition, ceil_div, even_part, typical

_TREES_PER_BUNDLE, _COST_OF_GATHERING = 8, 6
_DEEPEST = 20_000
_MOST_LEAF_NUMBERS = 2**30


class Mode(IntEnum):
    LEQ, LT, GTE, GT, EQ, NEQ = range(6)


@dataclass(frozen=True)
class Tests:
    """Each compares a feature with its split. Nodes are numbered: first these, then the leaves."""

    features: Array
    modes: Array
    splits: Array
    if_true: Array
    if_false: Array
    is_true_for_nan: Array


@dataclass(frozen=True)
class Votes:
    """Each is a weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Trees:
    roots: Array
    tests: Tests
    leaf_count: int
    votes: Votes

    def scores(self, x: Value, targets: int, combine: str) -> Value:
        """[rows, targets], in the type of the weights. A target without votes gets 0."""
        given = self.votes.targets
        require(((given >= 0) & (given < targets)).all(), f"a target is not one of its {targets}")
        keys, columns, limits_ = _as_keys(x, self.tests)
        groups, leaves = self._grouped(targets, combine)
        roots, depths = self._bundled(groups, targets if leaves.shape[1] == 1 else 1)
        nodes = self._nodes(roots.ravel(), columns, limits_)
        tables = map(ops.constant, (nodes, depths, leaves))
        found = Term(apply(ops.Forest(combine, roots.shape[2]), keys, *tables))
        if combine != "add":
            found = where(found.equals(scalars.identity_of(combine, leaves.dtype)), 0, found)
        return found.reshape(x.shape[0], targets).value

    @cached_property
    def _reach(self) -> tuple[Array, Array, Array]:
        """Each tree's depth, and then all pairs of a tree and a leaf of its, as two arrays."""
        tests, count = self.tests, len(self.tests.features)
        depths, ends = np.zeros(len(self.roots), INT32), list[Array]()
        trees, nodes, size = np.arange(len(self.roots)), self.roots, count + self.leaf_count
        while nodes.size:
            is_shallow = len(ends) <= min(count, _DEEPEST)
            require(is_shallow, f"a tree has a cycle, or is over {_DEEPEST:,} deep")
            depths[trees], is_test = len(ends), nodes < count
            ends.append(np.stack([trees, nodes - count])[:, ~is_test])
            trees, nodes = np.tile(trees[is_test], 2), nodes[is_test]
            children = np.concatenate([tests.if_true[nodes], tests.if_false[nodes]])
            trees, nodes = np.divmod(np.unique(trees * size + children), size)
        trees, leaves = np.concatenate(ends, 1)
        return depths, trees, leaves

    def _grouped(self, targets: int, combine: str) -> tuple[Array, Array]:
        """Each tree's group, and the table of leaves, which ends with a neutral one.

        Where no tree serves two targets, as in boosting, each target has a group. Otherwise there
        is one group, and a leaf has a number for each target.
        """
        votes, (_, trees, leaves) = self.votes, self._reach
        lowest, highest = (
            _combined(each, trees, of_leaves[leaves], len(self.roots))
            for each in ("min", "max")
            for of_leaves in [_combined(each, votes.leaves, votes.targets, self.leaf_count)]
        )
        width = targets if (lowest < highest).any() else 1
        size = (self.leaf_count + 1) * width
        require(size <= _MOST_LEAF_NUMBERS, f"its leaves would hold {size:,} numbers")
        table = _combined(
            combine, votes.leaves * width + votes.targets % width, votes.weights, size
        )
        return np.maximum(highest, 0) * (width == 1), table.reshape(-1, width)

    def _bundled(self, groups: Array, count: int) -> tuple[Array, Array]:
        """The roots as [groups, bundles, trees], alike in depth, and each bundle's depth."""
        depths, sizes = self._reach[0], np.bincount(groups, minlength=count)
        trees = even_part(most := int(sizes.max()), _TREES_PER_BUNDLE)
        order = np.lexsort([depths, groups])
        places = groups[order], np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        shape = count, ceil_div(most, trees) * trees
        roots = np.full(shape, len(self.tests.features) + self.leaf_count)
        deepest = np.zeros(shape, INT32)
        roots[places], deepest[places] = self.roots[order], depths[order]
        return roots.reshape(count, -1, trees), deepest.reshape(count, -1, trees).max(2)

    def _nodes(self, roots: Array, columns: Array, limits_: Array) -> Array:
        """After the roots, each test has copies of its two children side by side."""
        tests, count = self.tests, len(columns)
        children = np.stack([tests.if_true, tests.if_false], 1)
        children = np.where(_is_true_above(tests)[:, None], children[:, ::-1], children)
        held = np.concatenate([roots, children.ravel()])
        inner, nodes = held[held < count], np.zeros((len(held), FIELDS), limits_.dtype)
        nodes[:, LIMIT], nodes[:, LEAF] = limits(nodes.dtype)[1], held - count
        nodes[:, NEXT] = (
            np.where(held < count, len(roots) + 2 * held, np.arange(len(held))) * FIELDS
        )
        nodes[held < count, COLUMN], nodes[held < count, LIMIT] = columns[inner], limits_[inner]
        return nodes


def _combined(combine: str, places: Array, values: Array, size: int) -> Array:
    result = np.full(size, scalars.identity_of(combine, values.dtype), values.dtype)
    scalars.REDUCTIONS[combine].at(result, places, values)
    return result


def _is_true_above(tests: Tests) -> Array:
    return np.isin(tests.modes, [Mode.GTE, Mode.GT, Mode.NEQ])


def _as_keys(x: Value, tests: Tests) -> tuple[Value, Array, Array]:
    """Makes each test ask if an integer is above a limit. Gives those, and each test's column.

    A column is a feature's rank, or whether that differs from a split. NaN goes to either end.
    """
    require(tests.features.min(initial=0) >= 0, "a tree asks for a negative feature")
    needed = int(tests.features.max(initial=0)) + 1
    x = ops.assume(x, Condition.at_most(needed, x.shape[1]), f"the trees need {needed} features")
    dtype = np.promote_types(x.dtype, tests.splits.dtype)
    ranks = ops.ranks(ops.cast(x, dtype))
    (splits,) = interpret(Graph((), (ops.ranks(ops.constant(tests.splits, dtype)),)), [])
    (low, high), is_true_above = limits(splits.dtype), _is_true_above(tests)
    is_nan_above = (tests.is_true_for_nan | (tests.modes == Mode.NEQ)) == is_true_above
    is_equality, columns, parts = (
        tests.modes >= Mode.EQ,
        np.zeros_like(tests.features),
        list[Term](),
    )
    for equals, end in product((False, True), (high, low)):
        if (chosen := (is_equality == equals) & (is_nan_above == (end == high))).any():
            features = tests.features[chosen]
            own, keys, at = (
                _equalities(ranks, features, splits[chosen]) if equals else _ranks(ranks, features)
            )
            columns[chosen] = at + sum(typical(each.shape[1]) for each in parts)
            parts.append(where(own.equals(high), end, keys) if equals or end == low else keys)
    limits_ = splits - np.isin(tests.modes, [Mode.LT, Mode.GTE])
    limits_ = np.where(np.isnan(tests.splits), np.where(is_true_above, high - 1, low), limits_)
    limits_ = np.where(is_equality, 0, limits_).astype(splits.dtype)
    return joined(parts or [Term(ranks)], 1).value, columns, limits_


def _ranks(ranks: Value, features: Array) -> tuple[Term, Term, Array]:
    """The features' ranks, their keys, and the column of each. Unused ones beat a gather."""
    used, columns = np.unique(features, return_inverse=True)
    if (span := int(used[-1] - used[0]) + 1) <= _COST_OF_GATHERING * len(used):
        keys, columns = Term(ranks).part(1, int(used[0]), span), features - used[0]
    else:
        keys = Term(ops.gather(ranks, [ops.constant(used)], 1))
    return keys, keys, columns


def _equalities(ranks: Value, features: Array, splits: Array) -> tuple[Term, Term, Array]:
    (used, compared), columns = np.unique([features, splits], axis=1, return_inverse=True)
    own = Term(ops.gather(ranks, [ops.constant(used)], 1))
    return own, (~own.equals(ops.constant(compared, ranks.dtype))).to(ranks.dtype), columns.ravel()
