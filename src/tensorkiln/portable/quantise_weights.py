"""Lowers the precision of products, as far as the options `quantize` and `activations` ask."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, UINT8, Array
from tensorkiln.base.narrow import BFLOAT16
from tensorkiln.errors import OptionError
from tensorkiln.graph import Graph, Op, Rule, TensorType, Value, apply, rewrite
from tensorkiln.portable.block_weights import are_equal
from tensorkiln.symbolic import provably_le

WEIGHTS = {"int4-weights": 4, "int8-weights": 8}
ACTIVATIONS = {"float32": FLOAT32, "int16": INT16, "int8": INT8}
_BLOCK = 32


def with_quantised_weights(graph: Graph, bits: int) -> Graph:
    """An embedding is quantised only where it is tied to a product, whose copy it then reads."""
    matrix_of = cache(lambda weight: _quantised(ops.transpose(weight, [1, 0]), bits))
    products = (x for x in graph.all_nodes() if isinstance(x.op, ops.Dense))
    weights = dict.fromkeys(x.operands[1] for x in products if is_worth_quantising(x.operands[1]))
    if not weights:
        raise OptionError(
            f"the model has no product with frozen float32 weights that is {_BLOCK} deep or more. "
            "Leave `quantize` out."
        )

    def replaced(value: Value) -> Value | None:
        match value:
            case Value(ops.Dense(), [x, weight]) if weight in weights:
                return apply(ops.BlockDense(bits, _BLOCK), x, *matrix_of(weight))
            case Value(ops.Gather(0), [table, indices]) if table.rank == 2 and ops.is_known(table):
                turned = ops.deferred(ops.transpose(table, [1, 0]))
                for weight in (each for each in weights if are_equal(turned, each)):
                    return apply(ops.BlockRows(bits, _BLOCK), indices, *matrix_of(weight))
        return None

    return rewrite(graph, [Rule("quantise", (ops.Dense, ops.Gather), replaced)])


def in_blocks(weight: Value, bits: int, x: Value) -> Value:
    """The product of `x` with that one weight."""
    return apply(ops.BlockDense(bits, _BLOCK), x, *_quantised(ops.transpose(weight, [1, 0]), bits))


def with_activations(graph: Graph, name: str) -> Graph:
    def changed(op: Op) -> Op:
        if isinstance(op, ops.BlockDense):
            return replace(op, activations=ACTIVATIONS[name])
        return op.with_regions(lambda region: region.with_ops(changed))

    return graph.with_ops(changed)


def is_worth_quantising(weight: Value) -> bool:
    is_float = weight.dtype == FLOAT32 and ops.is_known(weight) and weight.type.size != 0
    is_deep = is_float and provably_le(_BLOCK, weight.shape[0])
    return is_deep and bool(np.isfinite(ops.contents(weight)).all())


def _quantised(rows: Value, bits: int) -> tuple[Value, ...]:
    scales = ops.constant(_scales(ops.contents(rows), bits))
    zeros = ops.full(scales.shape, 2 ** (bits - 1), FLOAT32)
    return ops.deferred(apply(_Codes(bits), rows, scales)), scales, ops.deferred(zeros)


def _scales(rows: Array, bits: int) -> Array:
    """A block's largest weight gets the lowest code, which is the one without a mirror image."""
    starts = np.arange(0, rows.shape[1], _BLOCK)
    low, high = np.minimum.reduceat(rows, starts, 1), np.maximum.reduceat(rows, starts, 1)
    exact = np.where(high > -low, high, low) / -(2 ** (bits - 1))
    return np.asarray(exact.astype(BFLOAT16), FLOAT32)


@dataclass(frozen=True)
class _Codes(Op):
    bits: int

    def infer(self, rows: TensorType, scales: TensorType) -> TensorType:
        return TensorType(UINT8, rows.shape)

    def evaluate(self, rows: Array, scales: Array) -> Array:
        steps = np.where(scales == 0, 1, scales).repeat(_BLOCK, 1)[:, : rows.shape[1]]
        codes: Array = np.rint(rows / steps) + 2 ** (self.bits - 1)
        return codes.clip(0, 2**self.bits - 1).astype(UINT8)
