"""The instructions that multiply and add, on which all matrix products run."""

from dataclasses import dataclass

from tensorkiln.base.dtypes import FLOAT32, INT16, INT32, DType
from tensorkiln.base.narrow import BFLOAT16, FLOAT16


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
    largest_pair: int | None = None
    """If set, it saturates where two neighbouring weights add up to more than this."""

    @staticmethod
    def plain(dtype: DType) -> "MultiplyAdd":
        """The one that every target has for every type."""
        return MultiplyAdd("add_product", dtype, dtype, dtype)


PAIRS = MultiplyAdd("dot_pairs", INT16, INT16, INT32, depth=2)
"""Every target with vectors has this, if only in plain C."""

HALVES = tuple(MultiplyAdd("add_product", FLOAT32, half, FLOAT32) for half in (BFLOAT16, FLOAT16))
"""For targets that spell `load_bfloat16` and `load_float16`, which widen the weights."""
