"""An LSTM's step on int8 data with an int16 cell. The two references differ in most of it."""

import math
from dataclasses import dataclass

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, INT16, INT32
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.tflite.fixed_point import FixedPoint, shifted
from tensorkiln.frontends.tflite.lstm import Gate, LstmWeights
from tensorkiln.frontends.tflite.operators.products import biased, centred_weights, integer_dense
from tensorkiln.frontends.tflite.quantisation import (
    TANH,
    Format,
    Quantisation,
    Tensor,
    clamped,
    rescale,
)
from tensorkiln.frontends.tflite.shorts import SHORT, logistic_of_thirds, tanh_of_thirds
from tensorkiln.graph import Value
from tensorkiln.ops import compute


@dataclass(frozen=True)
class IntegerCell:
    x: Tensor
    weights: LstmWeights
    clip: int
    out: Format
    is_micro: bool

    @staticmethod
    def of(
        x: Tensor,
        weights: LstmWeights,
        activation: int,
        clip: float,
        intermediates: list[Quantisation | None],
        rounding: str,
    ) -> "IntegerCell":
        gates = (weights.input, weights.forget, weights.candidate, weights.output)
        is_plain = all(gate and gate.is_plain for gate in gates)
        types = (x.dtype, weights.hidden.dtype, weights.cell.dtype)
        if not is_plain or weights.projection or activation != TANH or types != (INT8, INT8, INT16):
            raise UnsupportedError(
                "an integer LSTM must be int8, with four plain gates, tanh and no projection."
            )
        is_micro = rounding == "tflite-micro"
        require(is_micro or len(intermediates) == 5, "it lacks the scales of its intermediates")
        out = weights.hidden if is_micro else Format(INT8, intermediates[4])
        steps = int(min(clip / float(weights.cell.scale), SHORT[1])) if clip > 0 else 0
        return IntegerCell(x, weights, steps, out, is_micro)

    def __call__(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        weights, unit = self.weights, float(self.weights.cell.scale)
        power = round(math.log2(unit))
        require(-15 <= power <= -9, f"the cell's scale is {unit}")
        assert weights.input
        gates = (weights.input, weights.forget, weights.output)
        let_in, kept, let_out = (self._logistic(self._gate(each, x, hidden)) for each in gates)
        candidate = self._tanh(self._gate(weights.candidate, x, hidden), 3)
        old, new = compute("mul", kept, ops.cast(cell, INT32)), compute("mul", let_in, candidate)
        if self.is_micro:
            parts = [
                clamped(rescale(old, 2.0**-15), SHORT),
                clamped(rescale(new, 2.0**-30 / unit), SHORT),
            ]
        else:
            parts = [shifted(old, 15), shifted(new, 30 + power)]
        cell = clamped(compute("add", *parts), (-self.clip, self.clip) if self.clip else SHORT)
        factor = 2.0**-30 / float(self.out.scale)
        shown = compute("mul", let_out, self._tanh(cell, 15 + power))
        result = self.out.finished(rescale(shown, factor if self.is_micro else np.float32(factor)))
        return [result, ops.cast(cell, INT16)]

    def _gate(self, gate: Gate, x: Value, hidden: Value) -> Value:
        """With three bits before the point."""
        sides = [
            (self.x, x, gate.weight, gate.bias),
            (self.weights.hidden, hidden, gate.recurrent, None),
        ]
        first, second = (
            rescale(
                biased(integer_dense(format_, rows, centred_weights(weight, 0)), bias),
                float(format_.scale * weight.scale) * 2**12,
            )
            for format_, rows, weight, bias in sides
        )
        second = clamped(second, SHORT) if self.is_micro else second
        return clamped(compute("add", clamped(first, SHORT), second), SHORT)

    def _logistic(self, x: Value) -> Value:
        if not self.is_micro:
            return FixedPoint(16).logistic(x, 3)
        return logistic_of_thirds(compute("mul", x, 3))

    def _tanh(self, x: Value, whole: int) -> Value:
        if not self.is_micro:
            return FixedPoint(16).tanh(x, whole)
        x, places = compute("mul", x, 3 << max(whole - 3, 0)), max(3 - whole, 0)
        x = compute("shift_right", compute("add", x, 1 << places >> 1), places)
        return tanh_of_thirds(x)
