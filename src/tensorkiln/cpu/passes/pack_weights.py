"""Give each product its weights in the panels that the target's tile reads."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT16, INT32, Array, limits
from tensorkiln.codegen.panels import pack
from tensorkiln.cpu.ops.packed import (
    DepthwiseConv,
    DirectConv,
    DirectPool,
    DotConv,
    PackedConv,
    PackedDense,
    UnpackedConv,
    UnpackedDense,
)
from tensorkiln.cpu.passes.halves import half_type, halved
from tensorkiln.cpu.passes.pack_blocks import BlockPacker
from tensorkiln.graph import Graph, GraphPass, Pass, PassContext, Rule, Value, apply, rewrite, rule
from tensorkiln.graph.rewrite import Replacement
from tensorkiln.ops.movement import concrete
from tensorkiln.portable.integer_products import keep_bytes_narrow
from tensorkiln.portable.rules.algebra import merge_integer_shifts
from tensorkiln.symbolic import Dim, product, round_up
from tensorkiln.targets import MultiplyAdd, Target


def pack_weights(target: Target, first: Sequence[Rule] = ()) -> GraphPass:
    """The rules in `first` can give a convolution or a pool another form than the usual one."""

    def run(graph: Graph, _: PassContext) -> Graph:
        packer = _Packer(target, set(graph.inputs))
        packing = (
            Rule("pack_dense", (ops.Dense,), packer.dense),
            Rule("pack_conv", (ops.Conv, ops.IntegerConv), packer.conv),
            *BlockPacker(graph, target).rules,
        )
        return rewrite(graph, [keep_bytes_narrow, *first, *packing, merge_integer_shifts])

    return Pass("pack_weights", run, "lay weights out as the kernels read them", optional=False)


@rule(ops.Conv, ops.IntegerConv)
def convolve_directly(value: Value) -> Value:
    assert isinstance(value.op, ops.Windowed)
    x, weight = value.operands
    filters = ops.reshape(weight, (product(weight.shape[:-3]), *weight.shape[-3:]))
    op = DirectConv(value.op.axes, _zero_point(value))
    return apply(op, x, ops.deferred(ops.transpose(filters, [2, 3, 0, 1])))


@rule(ops.Pool)
def pool_directly(value: Value) -> Value | None:
    assert isinstance(value.op, ops.Pool)
    if isinstance(value.op, DirectPool):
        return None
    return apply(DirectPool(value.op.axes, value.op.combine), *value.operands)


class _Packer:
    """A weight that several products share is packed once."""

    def __init__(self, target: Target, inputs: set[Value]) -> None:
        self._target, self._inputs = target, inputs
        self._panels, self._halved = cache(self._packed), cache(halved)

    def dense(self, value: Value) -> Value:
        left, right = value.operands
        if self._is_read_in_place(right):
            return apply(UnpackedDense(), left, right)
        depth, columns = right.shape
        panels, half = self._panels(right, depth, 1, columns), half_type(value)
        if half is None or not self._target.product(left.dtype, half):
            return apply(PackedDense(columns), left, panels)
        return apply(PackedDense(columns, half), left, self._halved(panels, half))

    def conv(self, value: Value) -> Replacement:
        assert isinstance(value.op, ops.Windowed)
        (x, weight), axes = value.operands, value.op.axes
        *_, inputs, groups, outputs = weight.shape
        depth, is_integer = product(weight.shape[:-2]), isinstance(value.op, ops.IntegerConv)
        if is_integer and not (
            self._target.vector_bytes and ops.is_known(weight) and weight.type.size
        ):
            return convolve_directly.replace(value)
        if inputs == 1 and groups != 1 and isinstance(outputs, int):
            x, weight = ops.stretch(x, x.rank - 1, outputs), ops.cast(weight, value.dtype)
            panels = self._panels(weight, depth, 1, groups * outputs)
            return apply(DepthwiseConv(axes, _zero_point(value)), x, panels)
        if is_integer:
            return self._as_dot_products(value)
        if groups == 1 and weight.type.is_static and self._is_read_in_place(weight):
            filters = ops.reshape(ops.move_axis(weight, -1, 0), (outputs, depth))
            return apply(UnpackedConv(axes), x, ops.transpose(filters, [1, 0]))
        panels = self._panels(weight, depth, groups, outputs)
        return apply(PackedConv(axes, groups, outputs), x, panels)

    def _is_read_in_place(self, weight: Value) -> bool:
        """An input of the model would have to be packed in every run."""
        source = weight
        while isinstance(source.op, ops.Transpose | ops.Reshape | ops.Cast):
            (source,) = source.operands
        is_given = source in self._inputs and source.type.size != 0
        return is_given and weight.dtype == FLOAT32 and bool(self._target.vector_bytes)

    def _packed(self, weight: Value, depth: Dim, groups: Dim, columns: Dim) -> Value:
        """Each group starts a panel."""
        width = self._target.panel_width(weight.dtype, columns)
        if groups != 1:
            padded = round_up(columns, width)
            by_group = ops.reshape(weight, (depth, groups, columns))
            weight, columns = apply(ops.Extend(2, 0, padded, "edge"), by_group), groups * padded
        return ops.deferred(pack(ops.reshape(weight, (depth, columns)), width))

    def _as_dot_products(self, value: Value) -> Value:
        """The data moves into the instruction's range, and a constant makes up for that."""
        assert isinstance(value.op, ops.IntegerConv)
        (x, weight), axes = value.operands, value.op.axes
        *taps, inputs, groups, outputs = concrete(weight.shape)
        run = inputs * (taps[-1] if axes[-1].dilation == 1 else 1)
        runs = ops.contents(weight).reshape(-1, run, groups * outputs)
        instruction = next(each for each in self._target.products if _is_exact(each, runs))
        fits = np.can_cast(x.dtype, instruction.data)
        shift = 0 if fits else int(limits(instruction.data)[0] - limits(x.dtype)[0])
        data = ops.compute("add", ops.cast(x, INT32), shift) if shift else x
        numbers = runs.astype(instruction.weights)
        padded = np.pad(numbers, [(0, 0), (0, -run % instruction.depth), (0, 0)])
        words = np.ascontiguousarray(padded.reshape(-1, groups * outputs).T).view(INT32).T
        op = DotConv(axes, groups, outputs, value.op.zero + shift, run, instruction)
        panels = self._panels(ops.constant(words), len(words), groups, outputs)
        sums = apply(op, ops.cast(data, instruction.data), panels)
        excess = ops.constant(-op.fill * numbers.sum((0, 1), INT32), INT32)
        return ops.compute("add", sums, ops.broadcast(excess, sums.shape))


def _zero_point(conv: Value) -> int:
    return conv.op.zero if isinstance(conv.op, ops.IntegerConv) else 0


def _is_exact(instruction: MultiplyAdd, runs: Array) -> bool:
    """Whether the instruction can hold these weights, and multiplies by them without saturating."""
    if instruction.sums != INT32 or not np.can_cast(runs.dtype, instruction.weights):
        return False
    if instruction.largest_pair is None:
        return True
    pairs = runs[:, :-1:2].astype(INT16) + runs[:, 1::2]
    return bool(np.abs(pairs).max(initial=0) <= instruction.largest_pair)
