"""From what calibration saw of a tensor to its coding.

A few channels of a transformer's tensors are far larger than the rest, and one scale for all would
leave those few steps. So each channel gets a scale of its own, which the weights take over. That
makes the weights uneven instead, and a model of the rounding noise finds the best balance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64, Array
from tensorkiln.graph import Value
from tensorkiln.quantising.codes import LARGEST_WEIGHT, STEPS, Coding, by_group, filters_of
from tensorkiln.symbolic import provably_le

_POWERS = (0.0, 0.25, 0.5, 0.75)
"""Of a channel's share of the widest range."""
_HEADROOM = 2
"""Other data reaches further in a single channel than calibration saw, and clipping costs most."""
_USUAL_CHANNELS = 0.99
_MOST_UNEVEN = 4
_MANY_ROWS, _DEVIATIONS = 1000, 4
_NARROWEST = 1 / 256
_TINIEST = 1e-20


@dataclass(frozen=True)
class Seen:
    """For each channel. The ranges include 0."""

    low: Array
    high: Array
    total: Array
    squares: Array
    nonzero: Array
    count: int
    row_peaks: float
    """The sum of each row's largest magnitude."""

    @staticmethod
    def of(tensor: Array) -> "Seen":
        rows = tensor.reshape(-1, tensor.shape[-1])
        sums = (
            rows.sum(0, FLOAT64),
            np.square(rows, dtype=FLOAT64).sum(0),
            np.count_nonzero(rows, 0),
        )
        return Seen(
            rows.min(0, initial=0),
            rows.max(0, initial=0),
            *sums,
            len(rows),
            float(np.abs(rows).max(1).sum(dtype=FLOAT64)),
        )

    def __add__(self, other: "Seen") -> "Seen":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        sums = self.total + other.total, self.squares + other.squares, self.nonzero + other.nonzero
        return Seen(low, high, *sums, self.count + other.count, self.row_peaks + other.row_peaks)

    @property
    def has_range(self) -> bool:
        return bool(_TINIEST < (self.high.astype(FLOAT64) - self.low).max() < 1 / _TINIEST)

    @property
    def means(self) -> Array:
        return self.total / self.count

    @property
    def variances(self) -> Array:
        return np.asarray(np.maximum(self.squares / self.count - self.means**2, 0))

    @property
    def unevenness(self) -> float:
        """How many times as large as a usual row the largest is."""
        return float(max(self.high.max(), -self.low.min())) * self.count / self.row_peaks

    @property
    def is_one_sided(self) -> bool:
        """As after an activation. An idle channel then needs all its room above 0."""
        return bool(self.high.max() > -_DEVIATIONS * self.low.min())

    def has_one_range(self, runs: int) -> bool:
        """Not if its rows differ too much. Nor if each of a few runs has shown only one."""
        return self.unevenness <= _MOST_UNEVEN and (self.count > runs or self.count >= _MANY_ROWS)

    def widened(self) -> "Seen":
        """Few rows do not show how far a channel goes, but its deviation does."""
        reach = _DEVIATIONS * np.sqrt(self.variances)
        low = np.minimum(self.low, self.means - reach) if self.low.any() else self.low
        return replace(self, low=low, high=np.maximum(self.high, self.means + reach))


def best_coding(seen: Seen, layers: Sequence[Value]) -> tuple[Coding, dict[Value, float]]:
    """With each layer's noise, as a share of the power in a usual row of its result."""
    seen = seen.widened() if seen.count < _MANY_ROWS else seen
    codings = [_coding(seen, power, layers) for power in _POWERS]
    noises = np.array([_noises(seen, codings, each) for each in layers]).reshape(-1, len(codings))
    best = int(noises.sum(0).argmin()) if layers else len(codings) // 2
    return codings[best], dict(zip(layers, (noises[:, best] * seen.unevenness**2).tolist()))


def _pads(layer: Value) -> bool:
    axes, sizes = (
        layer.op.axes if isinstance(layer.op, ops.Conv) else (),
        layer.operands[0].shape[1:],
    )
    return not all(x.before == 0 and provably_le(x.extent, size) for x, size in zip(axes, sizes))


def _coding(seen: Seen, power: float, layers: Sequence[Value]) -> Coding:
    """Padding is one byte for all channels, so they must then agree on it.

    The features of a dense layer answer to particular things, which calibration may not have shown.
    So any of them is expected to go as far as the largest do, apart from the outliers.
    """
    is_shared = any(map(_pads, layers)) or not seen.low.any()
    sizes = np.maximum(seen.high, -seen.low) if is_shared else seen.high - seen.low
    if any(isinstance(each.op, ops.Dense) for each in layers):
        sizes = np.maximum(sizes, np.quantile(sizes, _USUAL_CHANNELS))
        is_shared = is_shared or seen.is_one_sided
    shares = np.clip(_HEADROOM * sizes / sizes.max(), _NARROWEST, 1) ** power
    low, high = seen.low / shares, seen.high / shares
    if is_shared:
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    step = (high - low).max() / STEPS
    zeros = np.rint((STEPS - (high + low) / step) / 2).clip(0, STEPS)
    return Coding(np.asarray(shares * step, FLOAT32), zeros, seen.means)


def _noises(seen: Seen, codings: Sequence[Coding], layer: Value) -> list[float]:
    """It takes the channels for independent, and each rounding but that of 0 for uniform noise."""
    filters = filters_of(layer)
    peaks, gains = np.abs(filters).max(0), np.einsum("tigo,tigo->gi", filters, filters).ravel()
    variances = seen.variances

    def noise(scales: Array) -> float:
        steps = (peaks * by_group(scales, filters)).max(0).astype(FLOAT64) / LARGEST_WEIGHT
        powers = (variances / np.square(scales, dtype=FLOAT64)).reshape(len(steps), -1).sum(1)
        of_weights = len(filters) * np.square(steps).sum(1) @ powers
        return (
            float(
                np.square(scales, dtype=FLOAT64) @ (gains * seen.nonzero / seen.count) + of_weights
            )
            / 12
        )

    return [noise(each.scales) / (float(variances @ gains) or 1) for each in codings]
