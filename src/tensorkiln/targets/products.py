"""The instructions that multiply and add, on which all matrix products run."""

from dataclasses import dataclass

from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType
from tensorkiln.base.narrow import BFLOAT16, FLOAT16

_FEWEST_ROWS = 8


@dataclass(frozen=True)
class MultiplyAdd:
    """In each lane, it adds `depth` products of `data` and `weights` to one of the `sums`."""

    spelling: str
    """The operation's name in loop IR. With integer sums, a target spells it as `int_NAME`."""
    data: DType
    weights: DType
    sums: DType
    """With int16, a lane holds two, and `sum_pairs` adds those up, each times a factor."""
    depth: int = 1

    @staticmethod
    def plain(dtype: DType) -> "MultiplyAdd":
        """The one that every target has for every type."""
        return MultiplyAdd("add_product", dtype, dtype, dtype)


PAIRS = MultiplyAdd("dot_pairs", INT16, INT16, INT32, depth=2)
"""Every target with vectors has this, if only in plain C."""

HALVES = tuple(MultiplyAdd("add_product", FLOAT32, half, FLOAT32) for half in (BFLOAT16, FLOAT16))
"""For targets that spell `load_bfloat16` and `load_float16`, which widen the weights."""

BYTES = MultiplyAdd("dot_bytes", UINT8, INT8, INT32, depth=4)
SIGNED_BYTES = MultiplyAdd("dot_signed_bytes", INT8, INT8, INT32, depth=4)
BYTES_TO_PAIRS = MultiplyAdd("dot_bytes_to_pairs", UINT8, INT8, INT16, depth=4)
"""It is exact only for weights that keep each sum within int16."""
BFLOAT16_PAIRS = MultiplyAdd("dot_bfloat16", BFLOAT16, BFLOAT16, FLOAT32, depth=2)
"""It takes numbers below the normal range for zero."""


@dataclass(frozen=True)
class MatrixUnit:
    """Registers that each hold a block of a matrix, and instructions that multiply whole blocks.

    Its operands are made of the same 32-bit words as those of the vector instructions.
    """

    rows: int
    columns: int
    steps: int
    """How many words deep one instruction goes."""
    tile: tuple[int, int]
    """How many blocks of sums fit beside the operands, downwards and across."""
    gain: int
    """How many times as fast it multiplies bfloat16 as the vectors multiply float32."""
    products: tuple[MultiplyAdd, ...]
    macros: str = "matrices.h"
    """The file that spells its instructions. This one is the twin of all, in plain C."""
    keeping: str | None = None
    """The file that sets it up for a thread and puts the caller's state back, if it has any."""

    @property
    def height(self) -> int:
        return self.rows * self.tile[0]

    def suits(self, instruction: MultiplyAdd, rows: object, run: object) -> bool:
        """Whether it would not be mostly idle, given how many elements of a row lie together."""
        has_few_rows = isinstance(rows, int) and rows < _FEWEST_ROWS
        is_shallow = isinstance(run, int) and 4 * run <= self.steps * instruction.depth
        return instruction in self.products and not (has_few_rows or is_shallow)

    def panel_width(self, columns: object) -> int:
        is_narrow = isinstance(columns, int) and columns <= self.columns
        return self.columns * (1 if is_narrow else self.tile[1])
