"""Products with quantised weights, in the form that their kernels take."""

from dataclasses import dataclass, field

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, INT8, INT32, Array, DType
from tensorkiln.codegen.panels import unpack
from tensorkiln.codegen.words import Words
from tensorkiln.graph import Op, TensorType
from tensorkiln.ops import Blocked
from tensorkiln.targets import MultiplyAdd


@dataclass(frozen=True)
class Rounding:
    """Each block of a row becomes a record: integers of type `to`, their scale and their sum.

    With two `planes`, the high bytes of 16-bit integers come first and then the low ones, both
    signed. The scale and the sum are float32, and the sum is scaled and negated.
    """

    block: int
    to: DType
    planes: int

    @property
    def per_word(self) -> int:
        return 4 // self.to.itemsize

    @property
    def size(self) -> int:
        return self.planes * self.block + 2 * self.per_word

    @property
    def largest(self) -> int:
        return 127 if (self.to, self.planes) == (INT8, 1) else 127 * 256

    def rounded(self, x: Array) -> Array:
        blocks = x.reshape(len(x), x.shape[1] // self.block, self.block)
        scale = np.maximum(np.abs(blocks).max(-1, keepdims=True), 1e-30) / self.largest
        whole = np.rint(blocks / scale)
        planes = [(whole + 128) // 256, whole][-self.planes :]
        floats = scale, -scale * whole.sum(-1, keepdims=True)
        parts = [
            *(x.astype(INT32).astype(self.to) for x in planes),
            *(x.view(self.to) for x in floats),
        ]
        return np.concatenate(parts, -1).reshape(len(x), blocks.shape[1] * self.size)

    def restored(self, rounded: Array) -> Array:
        records = rounded.reshape(len(rounded), rounded.shape[1] // self.size, self.size)
        *planes, floats = np.split(records, self.block * np.arange(1, self.planes + 1), -1)
        whole = sum(x.astype(FLOAT32) * 256**at for at, x in enumerate(reversed(planes)))
        real: Array = whole * floats.copy().view(FLOAT32)[..., :1]
        return real.reshape(len(real), records.shape[1] * self.block)


@dataclass(frozen=True)
class RoundRows(Op):
    rounding: Rounding

    def infer(self, x: TensorType) -> TensorType:
        records = x.shape[1] // self.rounding.block
        return TensorType(self.rounding.to, (x.shape[0], records * self.rounding.size))

    def evaluate(self, x: Array) -> Array:
        return self.rounding.rounded(x)


@dataclass(frozen=True)
class PackedBlocks(Blocked):
    """`BlockDense` in whole blocks. Its words, scales and zeros all went through `Pack`."""

    columns: int
    half: DType | None
    """The type whose bits the scales hold, if they are not float32."""
    zero: int | None
    """That of all blocks. The operand for the zeros is then left out."""
    rounding: Rounding | None
    """What the left operand went through."""
    instruction: MultiplyAdd = field(repr=False)

    @property
    def name(self) -> str:
        return "block_dense"

    @property
    def words(self) -> Words:
        return Words(self.bits, self.instruction.depth)

    def infer(self, left: TensorType, *_: TensorType) -> TensorType:
        return TensorType(FLOAT32, (left.shape[0], self.columns))

    def evaluate(self, left: Array, *panels: Array) -> Array:
        words, scales, *zeros = (unpack(each, self.columns).T for each in panels)
        codes = words[..., None] >> np.array(self.words.shifts) & 2**self.bits - 1
        scales = scales if self.half is None else scales.view(self.half).astype(FLOAT32)
        (shifts,) = zeros or [np.full(scales.shape, self.zero)]
        weights = self.real(codes.reshape(self.columns, -1), scales, shifts).astype(FLOAT32)
        return np.asarray((self.rounding.restored(left) if self.rounding else left) @ weights.T)
