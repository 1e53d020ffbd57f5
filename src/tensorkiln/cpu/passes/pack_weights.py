"""Give each product its weights in the panels that the target's tile reads."""

from collections.abc import Sequence
from functools import cache

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.cpu.ops.packed import (
    DepthwiseConv,
    PackedConv,
    PackedDense,
    UnpackedConv,
    UnpackedDense,
)
from tensorkiln.cpu.passes.direct import convolve_directly
from tensorkiln.cpu.passes.halves import half_type, halved
from tensorkiln.cpu.passes.pack_blocks import BlockPacker
from tensorkiln.cpu.passes.pack_words import WordPacker
from tensorkiln.cpu.passes.panels import in_panels
from tensorkiln.graph import Graph, GraphPass, Pass, PassContext, Rule, Value, apply, rewrite
from tensorkiln.graph.rewrite import Replacement
from tensorkiln.portable.integer_products import keep_bytes_narrow
from tensorkiln.portable.rules.algebra import merge_integer_shifts
from tensorkiln.symbolic import Dim, product
from tensorkiln.targets import Target


def pack_weights(target: Target, half: DType | None, first: Sequence[Rule] = ()) -> GraphPass:
    """Weights may be rounded to `half`.

    The rules in `first` can give a convolution or a pool another form than the usual one.
    """

    def run(graph: Graph, _: PassContext) -> Graph:
        packer = _Packer(target, half, set(graph.inputs))
        packing = (
            Rule("pack_dense", (ops.Dense,), packer.dense),
            Rule("pack_conv", (ops.Conv, ops.IntegerConv), packer.conv),
            *BlockPacker(graph, target).rules,
        )
        return rewrite(graph, [keep_bytes_narrow, *first, *packing, merge_integer_shifts])

    return Pass("pack_weights", run, "lay weights out as the kernels read them", optional=False)


class _Packer:
    """A weight that several products share is packed once."""

    def __init__(self, target: Target, half: DType | None, inputs: set[Value]) -> None:
        self._target, self._half, self._inputs = target, half, inputs
        self._panels, self._halved = cache(self._packed), cache(halved)

    def dense(self, value: Value) -> Value:
        left, right = value.operands
        if self._is_read_in_place(right):
            return apply(UnpackedDense(), left, right)
        depth, columns = right.shape
        panels, half = self._panels(right, depth, 1, columns), half_type(value, self._half)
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
            return WordPacker(self._target, axes, x, weight).integers(_zero_point(value))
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
        width = self._target.panel_width(weight.dtype, columns)
        return in_panels(ops.reshape(weight, (depth, groups * columns)), groups, width)


def _zero_point(conv: Value) -> int:
    return conv.op.zero if isinstance(conv.op, ops.IntegerConv) else 0
