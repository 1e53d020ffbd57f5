"""Products with so few rows or columns that a tile would mostly multiply padding."""

from functools import partial, reduce

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.cpu.kernels.transposing import is_stored_by_columns
from tensorkiln.cpu.ops.packed import UnpackedDense
from tensorkiln.graph import GraphPass, Rule, Value, apply, rule_pass
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.symbolic import provably_le, typical
from tensorkiln.targets import Target

_FEW = 4
_LEAST_DEPTH = 64
_FEWEST_ELEMENTS = 4096


def thin_products(target: Target) -> GraphPass:
    rules = [
        Rule("spell_thin_product", (ops.Dense, ops.BatchMatmul), partial(_spelt, target), False)
    ]
    summary = "give products of a few rows or columns kernels that fit them"
    return rule_pass("thin_products", summary, [*rules, fold_constant], exact=False)


def _spelt(target: Target, value: Value) -> Value | None:
    (left, right), (*_, rows, columns) = value.operands, value.shape
    lanes, depth = target.lanes(value.dtype), left.shape[-1]
    if lanes == 1 or value.dtype.kind != "f" or type(value.op) not in (ops.Dense, ops.BatchMatmul):
        return None
    is_narrow = columns in range(1, min(_FEW, lanes // 2) + 1)
    is_large = not all(provably_le(x.type.size, _FEWEST_ELEMENTS) for x in value.operands)
    is_batched, is_deep = isinstance(value.op, ops.BatchMatmul), typical(depth) >= _LEAST_DEPTH
    if is_large and is_narrow and depth in range(1, _FEW + 1):
        return _by_adding_columns(left, right)
    if is_large and is_narrow and is_deep:
        if is_batched or provably_le(rows, _FEW) or value.dtype != FLOAT32:
            return _by_dots(left, right)
        turned = (ops.transpose(x, [1, 0]) for x in (right, left))
        return ops.transpose(apply(UnpackedDense(), *turned), [1, 0])
    if is_large and is_batched and rows == 1:
        return (_by_dots if is_stored_by_columns(right) else _by_adding_rows)(left, right)
    return None


def _by_dots(left: Value, right: Value) -> Value:
    (*batch, rows, depth), columns = left.shape, right.shape[-1]
    a = ops.reshape(left, (*batch, rows, 1, depth))
    b = ops.reshape(ops.move_axis(right, -1, -2), (*batch, 1, columns, depth))
    terms = ops.compute("mul", *(ops.broadcast(x, (*batch, rows, columns, depth)) for x in (a, b)))
    return ops.reshape(ops.reduce("add", terms, [terms.rank - 1]), (*batch, rows, columns))


def _by_adding_rows(row: Value, right: Value) -> Value:
    factors = ops.broadcast(ops.reshape(row, (*right.shape[:-1], 1)), right.shape)
    return ops.reduce("add", ops.compute("mul", factors, right), [right.rank - 2])


def _by_adding_columns(left: Value, right: Value) -> Value:
    shape = (*left.shape[:-1], right.shape[-1])
    parts = (
        (ops.slice_axis(left, left.rank - 1, at, 1), ops.slice_axis(right, right.rank - 2, at, 1))
        for at in range(typical(left.shape[-1]))
    )
    terms = (ops.compute("mul", *(ops.broadcast(x, shape) for x in pair)) for pair in parts)
    return reduce(partial(ops.compute, "add"), terms)
