"""Looking through views, for rules that match what lies behind them."""

from collections.abc import Iterable

from tensorkiln.graph import Value, apply
from tensorkiln.ops.bits import Reinterpret
from tensorkiln.ops.movement import Reshape, View


def behind_views(value: Value) -> tuple[Value, list[View]]:
    """The views come in the order in which they apply."""
    views: list[View] = []
    while isinstance(value.op, View) and not isinstance(value.op, Reinterpret):
        views.insert(0, value.op)
        (value,) = value.operands
    return value, views


def through_views(value: Value, views: Iterable[View]) -> Value:
    for view in views:
        value = apply(view, value)
    return value


def unreshaped(value: Value) -> Value:
    while isinstance(value.op, Reshape):
        (value,) = value.operands
    return value
