"""Reading along one axis, at positions that need not be whole numbers."""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, INT64
from tensorkiln.frontends.formula import Term, call, positions, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute
from tensorkiln.symbolic import Condition


def filtered(
    x: Value,
    axis: int,
    scale: Term,
    at: Value,
    cubic: float | None,
    exclude_outside: int,
    scope: Scope,
) -> Value:
    """Where an axis shrinks, the filter is stretched by as much."""
    (size,), length, radius = at.shape, x.shape[axis], 1 if cubic is None else 2
    scale = call("min", scale, 1)
    reach = call("min", call("ceil", call("div", radius, scale)), radius * length).to(INT64)
    (half,) = scope.sizes(reach.value, "the filter's length")
    centre = Term(at).reshape(size, 1)
    places = call("floor", centre) + positions(2 * half, 0, FLOAT64) - (half - 1)
    distance = call("abs", places - centre) * scale
    counts = (distance < radius) & ((places >= 0) & (places < length) if exclude_outside else True)
    weights = where(counts, tap_weight(distance.value, cubic), 0)
    weights = (weights / weights.reduce("add", 1)).to(x.dtype)
    terms = Term(take_nearest(x, axis, places.value)) * weights.reshape(
        *weights.shape, *[1] * (x.rank - axis - 1)
    )
    return terms.reduce("add", axis + 1).reshape(*x.type.with_axis(axis, size).shape).value


def take_nearest(x: Value, axis: int, places: Value) -> Value:
    inside = compute("min", compute("max", ops.cast(places, INT64), 0), x.shape[axis] - 1)
    has_source = Condition.at_most(1, x.shape[axis]) | Condition.equal(places.type.size, 0)
    x = ops.assume(x, has_source, "an empty axis cannot grow")
    return apply(ops.Gather(axis, is_inside=True), x, inside)


def interpolate(x: Value, axis: int, at: Value, cubic: float | None, exclude_outside: int) -> Value:
    taps = [
        compute("add", compute("floor", at), n)
        for n in (range(2) if cubic is None else range(-1, 3))
    ]
    weights = [tap_weight(compute("abs", compute("sub", at, tap)), cubic) for tap in taps]
    if exclude_outside:
        inside = (
            compute("and", compute("less_equal", 0, tap), compute("less", tap, x.shape[axis]))
            for tap in taps
        )
        weights = [compute("select", kept, weight, 0) for kept, weight in zip(inside, weights)]
        total = reduce(partial(compute, "add"), weights)
        weights = [compute("div", weight, total) for weight in weights]
    terms = []
    for tap, weight in zip(taps, weights):
        along = ops.reshape(ops.cast(weight, x.dtype), (*at.shape, *[1] * (x.rank - axis - 1)))
        taken = take_nearest(x, axis, tap)
        terms.append(compute("mul", taken, ops.broadcast(along, taken.shape)))
    return reduce(partial(compute, "add"), terms)


def tap_weight(distance: Value, a: float | None) -> Value:
    """The tent, or Keys' cubic kernel with parameter `a`."""
    if a is None:
        return compute("sub", 1, distance)

    def polynomial(*coefficients: float) -> Value:
        total = ops.full(distance.shape, coefficients[0], distance.dtype)
        for coefficient in coefficients[1:]:
            total = compute("add", compute("mul", total, distance), coefficient)
        return total

    near, far = polynomial(a + 2, -a - 3, 0, 1), polynomial(a, -5 * a, 8 * a, -4 * a)
    return compute("select", compute("less_equal", distance, 1), near, far)
