"""From decision trees as files list them to a `Forest`."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from tensorkiln import ops
from tensorkiln.base import scalars
from tensorkiln.base.dtypes import INT32, INT64, Array, limits
from tensorkiln.errors import require
from tensorkiln.frontends.formula import Term, where
from tensorkiln.graph import Graph, Value, apply, interpret
from tensorkiln.ops.trees import COLUMN, FIELDS, LEAF, LIMIT, NEXT
from tensorkiln.symbolic import Condition, ceil_div, even_part

_TREES_PER_BUNDLE = 8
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
    dtype = np.promote_types(x.dtype, tests.splits.dtype)
    (splits,) = interpret(Graph((), (ops.ranks(ops.constant(tests.splits, dtype)),)), [])
    (low, high), is_true_above = limits(splits.dtype), _is_true_above(tests)
    is_equality = tests.modes >= Mode.EQ
    limits_ = splits - np.isin(tests.modes, [Mode.LT, Mode.GTE])
    limits_ = np.where(np.isnan(tests.splits), np.where(is_true_above, high - 1, low), limits_)
    is_true_for_nan = tests.is_true_for_nan | (tests.modes == Mode.NEQ)
    kinds = np.stack([tests.features, is_true_for_nan == is_true_above, is_equality], 1)
    kinds = (
        np.column_stack([kinds, splits * is_equality]) if len(kinds) else np.zeros((1, 4), INT64)
    )
    kinds, columns = _distinct_rows(kinds)
    features, is_nan_above, are_equalities, compared = kinds.T
    needed = Condition.at_most(int(features.max()) + 1, x.shape[1])
    require(features.min() >= 0, "a tree asks for a negative feature")
    x = ops.assume(x, needed, f"the trees need {features.max() + 1} features")
    keys = ranks = Term(ops.gather(ops.ranks(ops.cast(x, dtype)), [ops.constant(features)], 1))
    if are_equalities.any():
        differs = ~ranks.equals(ops.constant(compared, splits.dtype))
        keys = where(Term(ops.constant(are_equalities != 0)), differs.to(splits.dtype), ranks)
    if not is_nan_above.all() or are_equalities.any():
        ends = ops.constant(np.where(is_nan_above, high, low), splits.dtype)
        keys = where(ranks.equals(high), ends, keys)
    limits_ = np.where(is_equality, 0, limits_).astype(splits.dtype)
    return keys.value, columns[: len(limits_)], limits_


def _distinct_rows(rows: Array) -> tuple[Array, Array]:
    """With the number of each row among them. `np.unique` would take seconds."""
    order = np.lexsort(rows.T[::-1])
    is_new = np.r_[True, (rows[order][1:] != rows[order][:-1]).any(1)]
    return rows[order][is_new], (np.cumsum(is_new) - 1)[np.argsort(order)]
