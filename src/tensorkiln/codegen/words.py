"""Quantised weights as devices store them: as many codes to a 32-bit word as fit."""

from dataclasses import dataclass

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT32, UINT8, Array
from tensorkiln.graph import Op, TensorType, Value, apply
from tensorkiln.symbolic import round_up


@dataclass(frozen=True)
class Words(Op):
    """Packs the last axis. A shift and a mask then give `at_once` neighbours, evenly spaced."""

    bits: int
    at_once: int = 1

    @property
    def codes(self) -> int:
        return 32 // self.bits

    @property
    def steps(self) -> int:
        return self.codes // self.at_once

    @property
    def mask(self) -> int:
        spread = sum((2**self.bits - 1) << shift for shift in self.shifts[: self.at_once])
        return int(np.uint32(spread).view(INT32))

    @property
    def shifts(self) -> list[int]:
        """Where each of a word's codes lies."""
        places = (divmod(at, self.at_once) for at in range(self.codes))
        return [step * self.bits + part * 32 // self.at_once for step, part in places]

    def infer(self, codes: TensorType) -> TensorType:
        return TensorType(INT32, (codes.shape[0], codes.shape[1] // self.codes))

    def evaluate(self, codes: Array) -> Array:
        per_byte = 8 // self.bits
        in_order = codes.reshape(len(codes), -1, self.codes)[..., np.argsort(self.shifts)]
        fields = in_order.reshape(len(codes), -1, per_byte)
        packed = sum(fields[..., at] << at * self.bits for at in range(per_byte))
        return np.ascontiguousarray(packed).view(INT32)

    def packed(self, codes: Value) -> Value:
        missing = round_up(codes.shape[1], self.codes) - codes.shape[1]
        return apply(self, ops.pad(codes, 1, 0, missing, ops.constant(0, UINT8)))

    def unpacked(self, words: Value) -> Value:
        """As floats, spelt so that it fuses with whatever reads it."""
        apart = (*words.shape, self.codes)
        repeated = ops.broadcast(ops.reshape(words, (*words.shape, 1)), apart)
        shifts = ops.broadcast(ops.constant(self.shifts, INT32), apart)
        codes = ops.compute(
            "bit_and", ops.compute("shift_within", repeated, shifts), 2**self.bits - 1
        )
        return ops.reshape(ops.cast(codes, FLOAT32), (*apart[:-2], apart[-2] * self.codes))


def dequantised(codes: Value, scales: Value, zeros: Value, block: int) -> Value:
    """Along the last axis. All three are float32."""
    last, depth = codes.rank - 1, codes.shape[-1]
    scales, zeros = (
        ops.slice_axis(ops.stretch(x, last, block), last, 0, depth) for x in (scales, zeros)
    )
    return ops.compute("mul", ops.compute("sub", codes, zeros), scales)


def common_zero(zeros: Array) -> int | None:
    """The one whole number that serves all blocks, if there is one."""
    first = float(zeros.flat[0])
    return int(first) if abs(first) < 2**16 and (zeros == int(first)).all() else None
