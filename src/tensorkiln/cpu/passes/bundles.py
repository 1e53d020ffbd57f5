"""Sorts the steps of a product of bytes into bundles whose sums fit in 16 bits, for any data.

x86 without VNNI multiplies unsigned bytes by signed ones, and adds neighbours up into an int16.
That cannot overflow while the positive weights that meet in one int16 add up to 128 at most, and
the negative ones too. A step whose own weights do not is split into two that each have half. Steps
whose weights leave room are then paired, and so are pairs, since widening costs as much as a step.
"""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base.dtypes import INT8, INT16, INT32, UINT8, UINT64, Array
from tensorkiln.cpu.ops.words import BUNDLES

_ROOM = 128
_ROUNDS = 12
_HIGH_BITS = np.uint64(0x8080808080808080)
_COST_OF_STEP, _COST_OF_WIDENING, _COST_OF_STRIP = 3, 2, 6
"""Instructions, of which those that multiply count twice."""
COST_IN_INT16 = 6
"""Likewise, of a step whose operands were widened first."""


@dataclass(frozen=True)
class Lists:
    words: Array
    steps: Array
    """For each row of `words`, its place in the depth."""
    bounds: Array
    cost: int


@dataclass(frozen=True)
class _Bundles:
    """All of one size, in the order of their strips."""

    strips: Array
    entries: Array
    loads: Array
    """For each int16 and each sign, the sum of the weights as a byte."""

    def __getitem__(self, chosen: Array) -> "_Bundles":
        return _Bundles(self.strips[chosen], self.entries[chosen], self.loads[chosen])


def listed(words: Array) -> Lists:
    """`words` is [strips, steps, lanes]."""
    count, depth, lanes = words.shape
    origins, weights = _split(np.ascontiguousarray(words).reshape(-1, lanes).view(INT8))
    bundles = [_Bundles(origins // depth, np.arange(len(origins))[:, None], _loads(weights))]
    for _ in BUNDLES[1:]:
        bundles[:1] = _paired(bundles[0])
    kinds = np.concatenate(
        [(x.strips * len(BUNDLES) + at).repeat(BUNDLES[at]) for at, x in enumerate(bundles)]
    )
    order = np.concatenate([x.entries.ravel() for x in bundles])[np.argsort(kinds, kind="stable")]
    bounds = np.cumsum([0, *np.bincount(kinds, minlength=count * len(BUNDLES))], dtype=INT32)
    widenings = sum(len(x.strips) for x in bundles)
    cost = len(order) * _COST_OF_STEP + widenings * _COST_OF_WIDENING + count * _COST_OF_STRIP
    return Lists(weights[order].view(INT32), origins[order] % depth, bounds, cost)


def _loads(weights: Array) -> Array:
    """They saturate, and go in groups of eight."""
    signs = np.maximum(weights, 0).view(UINT8), (-np.minimum(weights, 0)).view(UINT8)
    sums = [
        x[:, ::2] + np.minimum(x[:, 1::2], _ROOM - 1 + (x[:, ::2] == 0).view(UINT8)) for x in signs
    ]
    return np.concatenate(sums, 1).view(UINT64)


def _split(weights: Array) -> tuple[Array, Array]:
    """The steps, each with the number of the one that it comes from. Those of zeros are dropped."""
    is_heavy = (np.abs(weights[:, ::2].astype(INT16) + weights[:, 1::2]) > _ROOM).any(1)
    origins = np.arange(len(weights)).repeat(weights.any(1).view(UINT8) + is_heavy)
    parts, firsts = weights[origins], np.flatnonzero(origins[1:] == origins[:-1])
    parts[firsts] >>= 1
    parts[firsts + 1] -= parts[firsts]
    return origins, parts


def _paired(bundles: _Bundles) -> tuple[_Bundles, _Bundles]:
    """The pairs and the rest. In each round those that are left try a farther neighbour."""
    waiting, pairs = np.arange(len(bundles.strips)), []
    for turn in range(_ROUNDS):
        first, second = waiting[::2], np.roll(waiting[1::2], -(turn // 2))
        first = first[: len(second)]
        a, b = bundles.loads[first], bundles.loads[second]
        fits = ~(((a + b) | a | b) & _HIGH_BITS).any(1)
        fits &= bundles.strips[first] == bundles.strips[second]
        pairs.append(np.stack([first[fits], second[fits]], 1))
        waiting = np.roll(np.setdiff1d(waiting, pairs[-1], assume_unique=True), 1)
    both = np.concatenate(pairs)
    left, right = (bundles[each] for each in both[np.argsort(both[:, 0])].T)
    joined = np.concatenate([left.entries, right.entries], 1)
    return _Bundles(left.strips, joined, left.loads + right.loads), bundles[np.sort(waiting)]
