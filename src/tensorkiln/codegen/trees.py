"""Walking down a `Forest`'s trees without a branch."""

from collections.abc import Callable

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, index_value
from tensorkiln.codegen.loop.expressions import Var, cast, operate
from tensorkiln.graph import Value
from tensorkiln.ops.trees import COLUMN, FIELDS, LEAF, LIMIT, NEXT
from tensorkiln.symbolic import Dim


class Walker:
    """One row in one tree."""

    def __init__(
        self, context: KernelContext, forest: Value, row: Dim, bundle: Dim, tree: Dim
    ) -> None:
        assert isinstance(forest.op, ops.Forest)
        self._k, self._inputs, self._row = context.k, context.inputs, row
        self._keys, self._nodes, _, self._leaves = forest.operands
        root = (bundle * forest.op.trees + tree) * FIELDS
        self._at: Var = self._k.variable(index_value(root), "node")

    def step(self) -> None:
        k, field, columns = self._k, self._fields(), self._keys.shape[1]
        column = k.index("column", cast(field(COLUMN), INT64), columns - 1)
        key = k.load(self._inputs[self._keys], self._row * columns + column)
        is_above = cast(operate("less", field(LIMIT), key), INT64)
        k.assign(self._at, cast(field(NEXT), INT64) + is_above * FIELDS)

    def leaf(self) -> Expr:
        """Its number, which is negative until it is reached."""
        return cast(self._fields()(LEAF), INT64)

    def leaf_offset(self) -> Dim:
        count, width = self._leaves.shape
        return self._k.index("leaf", self.leaf(), count - 1) * width

    def _fields(self) -> Callable[[int], Expr]:
        at = self._k.index("at", self._at, self._nodes.type.size - FIELDS)
        return lambda field: self._k.load(self._inputs[self._nodes], at + field)


def depth_of(context: KernelContext, forest: Value, bundle: Dim) -> Dim:
    depth = context.k.load(context.inputs[forest.operands[2]], bundle)
    return context.k.index("depth", cast(depth, INT64))
