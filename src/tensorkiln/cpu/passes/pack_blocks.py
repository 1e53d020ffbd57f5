"""Gives quantised weights one layout, which serves one row, many rows and an embedding."""

from functools import cache

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, DType
from tensorkiln.codegen.panels import pack
from tensorkiln.codegen.words import common_zero, dequantised
from tensorkiln.cpu.ops.blocks import PackedBlocks, Rounding, RoundRows
from tensorkiln.cpu.passes.halves import exact_half, halved
from tensorkiln.graph import Graph, Op, Rule, Value, apply
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div, round_up
from tensorkiln.targets import MultiplyAdd, Target
from tensorkiln.targets.products import PAIRS

_LONGEST_BLOCK = 128
"""Longer ones are cut. Their sums could overflow, and their activations would lose more."""


class BlockPacker:
    def __init__(self, graph: Graph, target: Target) -> None:
        self._target = target
        self._products = {
            x.operands[1].op: x.op for x in graph.all_nodes() if isinstance(x.op, ops.BlockDense)
        }
        self._matrix, self._left = cache(self._packed), cache(_left_operand)
        self.rules = (
            Rule("pack_block_dense", (ops.BlockDense,), self._dense),
            Rule("pack_block_rows", (ops.BlockRows,), self._rows),
        )

    def _dense(self, value: Value) -> Value:
        assert isinstance(value.op, ops.BlockDense)
        x, *matrix = value.operands
        op, panels = self._matrix(value.op, *(each.op for each in matrix))
        return apply(op, self._left(x, value.op.block, op.block, op.rounding), *panels)

    def _rows(self, value: Value) -> Value:
        assert isinstance(value.op, ops.BlockRows)
        (indices, *matrix), block = value.operands, value.op.block
        product = self._products.get(matrix[0].op, ops.BlockDense(value.op.bits, block))
        op, panels = self._matrix(product, *(each.op for each in matrix))
        listed = ops.reshape(indices, [indices.type.size])
        words, scales, *zeros = (ops.gather(_columns(x, op.columns), [listed]) for x in panels)
        scales = scales if op.half is None else ops.cast(ops.bitcast(scales, op.half), FLOAT32)
        shifts = (
            ops.cast(zeros[0], FLOAT32) if zeros else ops.full(scales.shape, op.zero or 0, FLOAT32)
        )
        rows = dequantised(op.words.unpacked(words), scales, shifts, op.block)
        return ops.reshape(_without_padding(rows, block, op.block, value.shape[-1]), value.shape)

    def _packed(self, op: ops.BlockDense, *constants: Op) -> tuple[PackedBlocks, list[Value]]:
        codes, scales, zeros = map(apply, constants)
        target, (columns,) = self._target, concrete(codes.shape[:1])
        instruction, pieces = _instruction(target, op), ceil_div(op.block, _LONGEST_BLOCK)
        block = round_up(ceil_div(op.block, pieces), 32 // op.bits)
        pieces, numbers = ceil_div(op.block, block), ops.contents(zeros)
        half = exact_half(ops.contents(scales))
        half = half if half is not None and target.product(FLOAT32, half) else None
        rounding = _rounding(instruction, op.activations, block)
        packed = PackedBlocks(
            op.bits, block, columns, half, common_zero(numbers), rounding, instruction
        )
        per_block = [scales if half is None else halved(scales, half)]
        if packed.zero is None:
            are_bytes = (numbers.clip(0, 255).round() == numbers).all()
            per_block.append(ops.cast(zeros, UINT8) if are_bytes else zeros)
        words = packed.words.packed(_in_whole_blocks(codes, op.block, block))
        width = target.panel_width(FLOAT32, columns)
        if rounding:
            width = min(width, target.registers // 8 * target.lanes(INT32))
        parts = words, *(ops.stretch(x, 1, pieces) for x in per_block)
        return packed, [ops.deferred(pack(ops.transpose(x, [1, 0]), width)) for x in parts]


def _instruction(target: Target, op: ops.BlockDense) -> MultiplyAdd:
    """Sums of 16 bits hold the products of small codes, and take the fewest instructions."""
    if op.activations == FLOAT32 or not target.vector_bytes:
        return MultiplyAdd.plain(FLOAT32)
    on_bytes = (x for x in target.products if x.depth == 4)
    return next((x for x in on_bytes if x.sums == INT32 or op.bits <= 4), PAIRS)


def _rounding(instruction: MultiplyAdd, activations: DType, block: int) -> Rounding | None:
    if instruction.depth == 1:
        return None
    if instruction == PAIRS:
        return Rounding(block, INT16, planes=1)
    return Rounding(block, INT8, planes=activations.itemsize)


def _left_operand(x: Value, given: int, block: int, rounding: Rounding | None) -> Value:
    padded = _in_whole_blocks(x, given, block)
    return apply(RoundRows(rounding), padded) if rounding else padded


def _in_whole_blocks(x: Value, given: int, block: int) -> Value:
    """Zeros fill each of the `given` blocks of a row up to a multiple of `block`."""
    (rows, depth), zero = x.shape, ops.constant(0, x.dtype)
    count, padded = ceil_div(depth, given), round_up(given, block)
    x = ops.pad(x, 1, 0, count * given - depth, zero)
    if padded == given:
        return x
    by_block = ops.pad(ops.reshape(x, (rows, count, given)), 2, 0, padded - given, zero)
    return ops.reshape(by_block, (rows, count * padded))


def _without_padding(x: Value, given: int, block: int, depth: Dim) -> Value:
    rows, count = x.shape[0], ceil_div(depth, given)
    by_block = ops.slice_axis(ops.reshape(x, (rows, count, round_up(given, block))), 2, 0, given)
    return ops.slice_axis(ops.reshape(by_block, (rows, count * given)), 1, 0, depth)


def _columns(panels: Value, count: int) -> Value:
    """As rows."""
    shape = panels.shape[0] * panels.shape[2], panels.shape[1]
    return ops.slice_axis(ops.reshape(ops.move_axis(panels, 2, 1), shape), 0, 0, count)
