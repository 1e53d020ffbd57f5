"""Common layers, spelt in primitives.

They need no nodes of their own: fusion turns any run of row reductions into one kernel, whether
it came from here or from an exporter that spelt the layer out.
"""

from collections.abc import Sequence

from tensorkiln.graph import Value
from tensorkiln.ops.movement import broadcast
from tensorkiln.ops.pointwise import cast, compute
from tensorkiln.ops.reductions import reduce
from tensorkiln.symbolic import product


def mean(x: Value, axes: Sequence[int]) -> Value:
    return compute("div", reduce("add", x, axes), product(x.shape[axis] for axis in axes))


def softmax(x: Value, axis: int) -> Value:
    weights = compute("exp", _below_peak(x, axis))
    scale = compute("div", 1, reduce("add", weights, [axis]))
    return compute("mul", weights, broadcast(scale, x.shape))


def log_softmax(x: Value, axis: int) -> Value:
    """The peak's own 1 is kept out of the sum, where it would swamp what is far below."""
    shifted = _below_peak(x, axis)
    is_peak = compute("equal", shifted, 0)
    others = reduce("add", compute("select", is_peak, 0, compute("exp", shifted)), [axis])
    ties = compute("sub", reduce("add", cast(is_peak, x.dtype), [axis]), 1)
    total = compute("log1p", compute("add", others, ties))
    return compute("sub", shifted, broadcast(total, x.shape))


def layer_norm(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value, Value]:
    """The normalised values, the mean and the inverse deviation.

    The variance takes a second pass, since the mean of squares less the squared mean cancels.
    """
    centre = mean(x, axes)
    centred = compute("sub", x, broadcast(centre, x.shape))
    variance = mean(compute("mul", centred, centred), axes)
    scale = compute("div", 1, compute("sqrt", compute("add", variance, epsilon)))
    return compute("mul", centred, broadcast(scale, x.shape)), centre, scale


def _below_peak(x: Value, axis: int) -> Value:
    """A NaN that the peak skips still reaches the whole row, through the sum."""
    return compute("sub", x, broadcast(reduce("greater_of", x, [axis]), x.shape))
