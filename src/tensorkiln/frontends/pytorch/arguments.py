"""ATen's conventions for axes, indices and results."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import fx

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.frontends.conventions import wrap_axis
from tensorkiln.frontends.formula import Term, where
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim

T = TypeVar("T")


def along(x: Value, axis: int | None) -> tuple[Value, int]:
    """A scalar has an axis of size 1. Without an axis, a tensor is one list."""
    if axis is None or not x.rank:
        return ops.reshape(x, [x.type.size]), 0
    return x, wrap_axis(axis, x.rank)


def each_axis(numbers: Sequence[T], count: int) -> list[T]:
    """One number stands for all."""
    return list(numbers) * (count if len(numbers) == 1 else 1)


def not_negative(indices: Value, size: Dim) -> Value:
    """Most operators refuse a negative index, so it becomes one that is out of range."""
    given = Term(indices).to(INT64)
    return where(given < 0, size, given).value


def is_view(node: fx.Node) -> bool:
    """Whether its result shares the memory of its first argument."""
    source: Any = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def viewed_by(node: Any) -> Any:
    while is_view(node):
        node = node.args[0]
    return node


def used_results(node: fx.Node) -> set[Any]:
    return {user.args[1] for user in node.users if user.users}
