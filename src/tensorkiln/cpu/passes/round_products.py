"""Multiplies in bfloat16 where `precision` allows it and the target gains by it.

For `tf32` and `float16`, which have more bits, each operand is split into two parts, and three
products stand for one. Only a matrix unit is fast enough for that.
"""

from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.base.narrow import BFLOAT16
from tensorkiln.cpu.ops.words import RoundedMatmul
from tensorkiln.cpu.passes.pack_words import WordPacker
from tensorkiln.graph import Graph, GraphPass, Pass, PassContext, Rule, Value, apply, rewrite
from tensorkiln.portable.products import as_convolution, is_deep, is_depthwise, rows_of
from tensorkiln.portable.round_once import lowered, round_once
from tensorkiln.symbolic import provably_le
from tensorkiln.targets import Target
from tensorkiln.targets.products import BFLOAT16_PAIRS

_PARTS = {"bfloat16": 1, "float16": 3, "tf32": 3}
_GAIN_OF_VECTORS = 2
_FEW_ROWS = 4
"""Memory sets their pace, so they gain as much from narrow weights alone."""
_ROWS_WORTH_PARTS = 32


@dataclass(frozen=True)
class Rounder:
    target: Target
    precision: str

    @property
    def gain(self) -> float:
        """How many times as fast as in float32 a large product is. 1 if none is rounded."""
        unit, parts = self.target.matrix_unit, _PARTS.get(self.precision)
        if not parts or BFLOAT16_PAIRS not in self.target.products:
            return 1
        return max((unit.gain if unit else _GAIN_OF_VECTORS) / parts, 1)

    @property
    def as_pass(self) -> GraphPass:
        summary = "multiply in bfloat16, if the precision allows that"
        return Pass("round_products", self._run, summary, exact=False)

    def _run(self, graph: Graph, _: PassContext) -> Graph:
        if self.gain == 1:
            return graph
        if self.precision == "bfloat16":
            graph = round_once(graph, BFLOAT16, self._stored_operands)
        kinds = ops.Dense, ops.Conv, ops.BatchMatmul
        return rewrite(graph, [Rule("round_product", kinds, self._rounded)])

    def _stored_operands(self, value: Value) -> tuple[Value, ...]:
        """Attention takes its heads through views, and its weights never go to memory."""
        if not self._is_rounded(value):
            return ()
        if isinstance(value.op, ops.BatchMatmul):
            return tuple(x for x in value.operands if isinstance(x.op, ops.View))
        return value.operands[:1]

    def _is_rounded(self, value: Value) -> bool:
        if type(value.op) not in (ops.Dense, ops.Conv, ops.BatchMatmul) or value.dtype != FLOAT32:
            return False
        if not is_deep(value) or provably_le(rows_of(value), _FEW_ROWS):
            return False
        if isinstance(value.op, ops.BatchMatmul):
            return self.precision == "bfloat16"
        if not (ops.is_known(ops.deferred(value.operands[1])) and value.operands[1].type.size):
            return False
        axes, x, weight = as_convolution(value)
        packer = WordPacker(self.target, axes, x, weight)
        if self.precision == "bfloat16":
            has_words = bool(packer.unit(BFLOAT16_PAIRS)) or packer.run % 2 == 0
            return has_words and not is_depthwise(value)
        is_large = provably_le(_ROWS_WORTH_PARTS, rows_of(value)) or self._is_open(value)
        return weight.shape[-2] == 1 and is_large and bool(packer.unit(BFLOAT16_PAIRS))

    def _is_open(self, value: Value) -> bool:
        """Rows that may be few are left to float16 weights, which have a third of the bytes."""
        may_halve = self.precision == "float16" and isinstance(value.op, ops.Dense)
        return not (isinstance(rows_of(value), int) or may_halve)

    def _rounded(self, value: Value) -> Value | None:
        if not self._is_rounded(value):
            return None
        if isinstance(value.op, ops.BatchMatmul):
            return apply(RoundedMatmul(), *map(_widened_last, value.operands))
        axes, x, weight = as_convolution(value)
        if self.precision != "bfloat16":
            x = ops.concat([_upper(x), _upper(x), _lower(x)], x.rank - 1)
            weight = ops.concat([_upper(weight), _lower(weight), _upper(weight)], weight.rank - 3)
        packer = WordPacker(self.target, axes, x, weight)
        return ops.reshape(packer.product(BFLOAT16_PAIRS, lowered(x, BFLOAT16)), value.shape)


def _widened_last(x: Value) -> Value:
    """Before the views, one widening would serve several operands, and so be stored."""
    half = lowered(x, BFLOAT16)
    return x if isinstance(half.op, ops.Lower) else ops.cast(half, FLOAT32)


def _upper(x: Value) -> Value:
    """It is cut off, since rounding could overflow."""
    return ops.compute("from_bits", ops.compute("bit_and", ops.compute("to_bits", x), ~0xFFFF))


def _lower(x: Value) -> Value:
    return ops.compute("sub", x, _upper(x))
