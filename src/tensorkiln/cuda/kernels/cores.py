"""What tensor cores multiply, for each precision."""

from dataclasses import dataclass

from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.cuda.ops import PIECE_BYTES

PIECES_IN_A_LINE = 8
"""Shared memory holds an operand as lines of 128 bytes, one for each of its rows."""


@dataclass(frozen=True)
class Cores:
    operands: str
    """The type's name in the functions of `device.h`."""
    element: DType
    """How an operand lies in memory."""
    rate: int
    """Roughly how many products a multiprocessor makes in a cycle."""
    is_exact: bool = False
    """Whether three products of TF32 stand for one of float32."""

    @staticmethod
    def of(precision: str, half: DType | None = None) -> "Cores":
        """Operands that are stored as float32 have at least the precision of TF32."""
        if half is not None:
            return Cores(half.name, narrow.storage(half), rate=1800)
        if precision == "float32":
            return Cores("tf32", FLOAT32, rate=190, is_exact=True)
        return Cores("tf32", FLOAT32, rate=900)

    @property
    def piece(self) -> int:
        return PIECE_BYTES // self.element.itemsize

    @property
    def line(self) -> int:
        return self.piece * PIECES_IN_A_LINE
