"""The tree ensembles of `ai.onnx.ml`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64, Array, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.formula import Term, joined
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.operators.scores import Transform, labelled, rows_of, transformed
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.forests import Mode, Tests, Trees, Votes
from tensorkiln.frontends.shared.reductions import arg_reduce
from tensorkiln.graph import Value

_AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
_TRANSFORMS: list[Transform] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
_ABSENT = "it refers to a node that it does not have"
_LEAF = _MEMBER = len(Mode)
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode.value for mode in Mode}


@converts("ai.onnx.ml.TreeEnsembleRegressor")
def regressor(
    x: Value,
    *,
    aggregate_function: Literal["AVERAGE", "SUM", "MIN", "MAX"] = "SUM",
    n_targets: int = 1,
    post_transform: Transform = "NONE",
    **listed: Any,
) -> Value:
    scores = _aggregated(x, _trees(listed, "target"), n_targets, aggregate_function)
    scores = _with_base(scores, _reals(listed, "base_values"))
    return ops.cast(transformed(scores.value, post_transform), FLOAT32)


@converts("ai.onnx.ml.TreeEnsembleClassifier")
def classifier(
    x: Value,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: Transform = "NONE",
    scope: Scope,
    **listed: Any,
) -> tuple[Item, Value]:
    """One score for two classes is the second's: a probability if it can be, or a margin."""
    trees, labels = _trees(listed, "class"), classlabels_strings or classlabels_int64s
    base, votes = _reals(listed, "base_values"), trees.votes
    if len(labels) == 2 and len(np.unique(votes.targets)) == 1:
        trees = replace(trees, votes=replace(votes, targets=0 * votes.targets))
        second = _with_base(_aggregated(x, trees, 1, "SUM"), base[-1:])
        is_probability = post_transform == "NONE" and (votes.weights >= 0).all()
        scores = joined([1 - second if is_probability else -second, second], 1)
    else:
        scores = _with_base(_aggregated(x, trees, len(labels), "SUM"), base)
    best = arg_reduce("max", scores.value, axis=1, keepdims=0)
    return labelled(best, labels, scope), ops.cast(
        transformed(scores.value, post_transform), FLOAT32
    )


@converts("ai.onnx.ml.TreeEnsemble", since=5)
def tree_ensemble(
    x: Value,
    *,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    membership_values: Array | None = None,
    n_targets: int = 1,
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
    tree_roots: Sequence[int],
    **listed: Any,
) -> Value:
    splits, count = _widened(listed.get("nodes_splits", ())), len(leaf_targetids)
    modes, features, *sides = _columns(
        listed, "nodes_", "modes featureids truenodeids trueleafs falsenodeids falseleafs"
    )
    require(len(splits) == len(modes) and len(leaf_weights) == count, "its lists differ in length")
    require(np.isin(modes, range(_MEMBER + 1)).all(), "a node has an unknown mode")
    sets = _sets(membership_values, int((modes == _MEMBER).sum()))
    first_leaf = len(modes) + sum(map(len, sets))

    def numbered(ids: Array, are_leaves: Array) -> Array:
        require(((ids >= 0) & (ids < np.where(are_leaves, count, len(modes)))).all(), _ABSENT)
        return np.asarray(ids + (are_leaves != 0) * first_leaf)

    ways = numbered(*sides[:2]), numbered(*sides[2:])
    tests = _chained(Tests(features, modes, splits, *ways, _nan_flags(listed, len(modes))), sets)
    votes = Votes(np.arange(count), np.array(leaf_targetids, INT64), _widened(leaf_weights))
    trees = Trees(numbered(np.array(tree_roots, INT64), np.array(0)), tests, count, votes)
    scores = _aggregated(x, trees, n_targets, list(_AGGREGATES)[aggregate_function])
    return ops.cast(transformed(scores.value, _TRANSFORMS[post_transform]), x.dtype)


def _aggregated(x: Value, trees: Trees, targets: int, aggregate: str) -> Term:
    require(len(trees.roots) and targets > 0, "it needs a tree and a target")
    rows = rows_of(x, x.dtype if is_float(x.dtype) else FLOAT32)
    scores = Term(trees.scores(rows, targets, _AGGREGATES[aggregate]))
    return scores / len(trees.roots) if aggregate == "AVERAGE" else scores


def _with_base(scores: Term, base: Array) -> Term:
    require(len(base) in (0, scores.shape[1]), f"it has {len(base)} base values")
    return scores + ops.constant(base, scores.value.dtype) if len(base) else scores


def _trees(listed: dict[str, Any], voting: str) -> Trees:
    """Nodes go by their tree and an id. A tree's root is the node that no other leads to."""
    owners, ids, features, if_true, if_false = _columns(
        listed, "nodes_", "treeids nodeids featureids truenodeids falsenodeids"
    )
    modes = np.array([_MODES.get(each, -1) for each in listed.get("nodes_modes", ())], INT64)
    splits, weights = _reals(listed, "nodes_values"), _reals(listed, f"{voting}_weights")
    voters, voter_ids, targets = _columns(listed, f"{voting}_", "treeids nodeids ids")
    is_even = len(modes) == len(splits) == len(ids) and len(weights) == len(targets)
    require(is_even, "its lists differ in length")
    require((modes >= 0).all(), "a node has an unknown mode")
    inner = modes != _LEAF
    number, count = _numbering(owners, ids, inner), int(inner.sum())
    ways = [number(owners[inner], each[inner]) for each in (if_true, if_false)]
    nan_flags = _nan_flags(listed, len(ids))[inner]
    tests = Tests(features[inner], modes[inner], splits[inner], ways[0], ways[1], nan_flags)
    is_root = ~np.isin(own := number(owners, ids), np.concatenate(ways))
    is_root &= inner | ~np.isin(owners, owners[inner])
    found, first = np.unique(owners[is_root], return_index=True)
    require(len(found) == len(np.unique(owners)), "a tree has a cycle")
    is_leaf = (leaves := number(voters, voter_ids) - count) >= 0
    votes = Votes(leaves[is_leaf], targets[is_leaf], weights[is_leaf])
    return Trees(own[is_root][first], tests, len(ids) - count, votes)


def _numbering(owners: Array, ids: Array, inner: Array) -> Callable[[Array, Array], Array]:
    """From trees and ids to the numbers of `Tests`."""
    known = (owners << 32) + ids
    order, numbers = np.argsort(known), np.argsort(np.argsort(~inner, kind="stable"))
    require(len(known) and np.diff(known[order]).all(), "it has no nodes, or one twice")

    def number(trees: Array, wanted: Array) -> Array:
        keys = (trees << 32) + wanted
        found = order[np.searchsorted(known, keys, sorter=order) % len(order)]
        require((known[found] == keys).all(), _ABSENT)
        return np.asarray(numbers[found])

    return number


def _sets(members: Array | None, count: int) -> list[Array]:
    """A NaN ends each."""
    numbers = _widened(() if members is None else members)
    sets = [x[~np.isnan(x)] for x in np.split(numbers, np.flatnonzero(np.isnan(numbers)))]
    require(len(sets) >= count, "it has too few sets of members")
    return sets[:count]


def _chained(tests: Tests, sets: list[Array]) -> Tests:
    """A test of membership leads to further tests, one of equality for each member."""
    heads, sizes = np.flatnonzero(tests.modes == _MEMBER), np.array(list(map(len, sets)), INT64)
    count = len(tests.modes)
    copied = np.concatenate([np.arange(count), np.repeat(heads, sizes)])
    longer = Tests(*(each[copied] for each in vars(tests).values()))
    longer.modes[longer.modes == _MEMBER] = Mode.EQ
    for head, members, start in zip(heads, sets, count + np.cumsum(sizes) - sizes):
        chain = np.r_[head, start + np.arange(len(members))]
        longer.splits[chain], longer.if_false[chain[:-1]] = np.r_[np.nan, members], chain[1:]
    return longer


def _columns(listed: dict[str, Any], prefix: str, names: str) -> list[Array]:
    columns = [np.array(listed.get(prefix + name, ()), INT64) for name in names.split()]
    require(len({each.shape for each in columns}) == 1, "its lists differ in length")
    return columns


def _reals(listed: dict[str, Any], name: str) -> Array:
    return _widened(listed.get(f"{name}_as_tensor", listed.get(name, ())))


def _widened(numbers: Any) -> Array:
    return np.ravel(
        np.array(numbers, np.promote_types(getattr(numbers, "dtype", FLOAT32), FLOAT32))
    )


def _nan_flags(listed: dict[str, Any], count: int) -> Array:
    flags = np.array(listed.get("nodes_missing_value_tracks_true") or np.zeros(count), bool)
    require(len(flags) == count, "its lists differ in length")
    return flags
