"""Attention, with all that formats add to it."""

from dataclasses import dataclass, field

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64
from tensorkiln.frontends.conventions import conform, with_shape
from tensorkiln.frontends.formula import Operand, Term, call, number, positions, where
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, maximum


@dataclass
class Attending:
    """All operands broadcast to the scores, which are [batch, heads, queries, keys]."""

    scale: float | None = None
    softcap: float = 0
    biases: list[Term] = field(default_factory=list)
    allowed: list[Term] = field(default_factory=list)
    sink: Term | None = None
    """A further score for each head, which takes its share of the weights and has no value."""
    in_doubles: bool = False

    def within(self, place: Term, keys: Dim, left: int, right: int) -> None:
        """Each query sees this many keys on either side of its `place`, or all if it is -1."""
        self.allowed += [positions(keys) >= place - left] if left >= 0 else []
        self.allowed += [positions(keys) <= place + right] if right >= 0 else []

    def __call__(self, q: Value, k: Value, v: Value) -> tuple[Value, list[Value]]:
        """The result, and the scores at each stage. The heads that share keys are one product."""
        batch, heads, queries, depth = q.shape
        k = with_shape(k, (batch, None, None, depth), "the keys")
        v = with_shape(v, (*k.shape[:3], None), "the values")
        (_, groups, keys, _), problem = k.shape, "the key heads do not divide the query heads"
        shared = heads // maximum(groups, 1)
        rows = ops.reshape(
            conform(q, 1, groups * shared, problem), (batch, groups, shared * queries, depth)
        )
        products = Term(matmul(rows, ops.move_axis(k, 2, 3))).reshape(batch, heads, queries, keys)
        stages = self._stages(products * self._scale(depth, q))
        weights = stages[-1].to(v.dtype).reshape(batch, groups, shared * queries, keys)
        result = Term(matmul(weights.value, v)).reshape(batch, heads, queries, v.shape[3])
        return result.to(q.dtype).value, [each.to(q.dtype).value for each in stages]

    def _scale(self, depth: Dim, like: Value) -> Operand:
        default = call("div", 1, call("sqrt", number(depth, like.dtype)))
        return default if self.scale is None else self.scale

    def _stages(self, raw: Term) -> list[Term]:
        capped = call("tanh", raw / self.softcap) * self.softcap if self.softcap > 0 else raw
        biased = capped
        for bias in self.biases:
            biased += bias.to(raw.value.dtype).spread(raw.shape)
        if self.allowed:
            allowed = self.allowed[0]
            for each in self.allowed[1:]:
                allowed &= each
            biased += where(allowed, number(0, raw.value.dtype), -np.inf).spread(raw.shape)
        return [
            raw,
            capped,
            biased,
            self._weights(biased.to(FLOAT64) if self.in_doubles else biased),
        ]

    def _weights(self, scores: Term) -> Term:
        """A row with nothing to attend to is zeros."""
        floor = self.sink or float(np.finfo(scores.value.dtype).min)
        peak = call("max", scores.reduce("greater_of", -1), floor)
        weights = call("exp", scores - peak)
        sums = weights.reduce("add", -1)
        sums = sums + call("exp", self.sink - peak) if self.sink else sums
        return weights * where(sums.equals(0), 0, call("div", 1, sums))
