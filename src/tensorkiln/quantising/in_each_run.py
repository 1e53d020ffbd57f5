"""Products whose data gets its range while the model runs: for each row, or for each image.

No row therefore changes another's result, and the outliers of one token cost the others nothing.
"""

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute
from tensorkiln.ops.movement import concrete
from tensorkiln.portable import tails
from tensorkiln.quantising.codes import STEPS, Weights, along_channels, to_bytes
from tensorkiln.symbolic import product

_MIDDLE = 128
_TINIEST = 1e-37
_SPREAD = 3
"""How many deviations of normalised numbers to expect."""


def product_in_each_run(layer: Value, x: Value, shares: Array | None = None) -> Value:
    """`shares` are the channels' scales, relative to each other."""
    shares = _expected_shares(layer.operands[0]) if shares is None else shares
    weights = Weights.of(layer, shares)
    x = compute("mul", x, along_channels(1 / shares, x)) if (shares != 1).any() else x
    if isinstance(layer.op, ops.Dense):
        return _by_row(weights, x)
    return _by_image(weights, x, 0 if _is_rectified(layer.operands[0]) else _MIDDLE)


def _by_row(weights: Weights, x: Value) -> Value:
    """0 gets a code of its own. Much of the data is near it, and would all err the same way."""
    low, high = (compute(each, apply(ops.Reduce(each, 1), x), 0) for each in ("min", "max"))
    step = compute("max", compute("mul", compute("sub", high, low), 1 / STEPS), _TINIEST)
    lowest = compute("round", compute("div", low, step))
    steps = compute("sub", _in_steps(x, step), ops.broadcast(lowest, x.shape))
    real = weights.product(to_bytes(steps), 0)
    ones = along_channels(weights.times(np.ones(weights.codes.shape[1])), real)
    whole = compute("add", real, compute("mul", ops.broadcast(lowest, real.shape), ones))
    return compute("mul", whole, ops.broadcast(step, real.shape))


def _by_image(weights: Weights, x: Value, zero: int) -> Value:
    """Padding needs a zero point that is known."""
    sizes = ops.reshape(compute("abs", x), (x.shape[0], product(x.shape[1:])))
    peak = ops.reshape(apply(ops.Reduce("max", 1), sizes), (x.shape[0], *[1] * (x.rank - 1)))
    step = compute("max", compute("mul", peak, 1 / (STEPS - zero)), _TINIEST)
    steps = _in_steps(x, step)
    real = weights.product(to_bytes(compute("add", steps, zero) if zero else steps), zero)
    return compute("mul", real, ops.broadcast(step, real.shape))


def _in_steps(x: Value, step: Value) -> Value:
    return compute("mul", x, ops.broadcast(compute("div", 1, step), x.shape))


def _is_rectified(x: Value) -> bool:
    while isinstance(x.op, ops.View | ops.Pool):
        x = x.operands[0]
    return x.op == ops.Map("max") and ops.literal(x.operands[1]) == 0


def _expected_shares(x: Value) -> Array:
    """Without data, the gain and the bias of a norm show which channels will be large."""
    (channels,) = concrete(x.shape[-1:])
    while isinstance(x.op, ops.Reshape) and tails.keeps_channels(x):
        (x,) = x.operands
    x, bias = _split(x, "add")
    if (gain := _split(x, "mul")[1]) is None:
        return np.ones(channels)
    sizes = np.broadcast_to(_SPREAD * np.abs(gain) + np.abs(0 if bias is None else bias), channels)
    is_usable = np.isfinite(sizes).all() and np.median(sizes) > 0
    return np.sqrt(np.maximum(sizes / np.median(sizes), 1)) if is_usable else np.ones(channels)


def _split(x: Value, function: str) -> tuple[Value, Array | None]:
    """What the function combines with a number for each channel, and those numbers."""
    for rest, other in (x.operands, x.operands[::-1]) if x.op == ops.Map(function) else ():
        if (numbers := tails.along_channels(other)) and ops.is_known(numbers):
            return rest, ops.contents(numbers)
    return x, None
