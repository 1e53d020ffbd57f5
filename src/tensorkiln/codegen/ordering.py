"""The order in which `Sort` puts its keys."""

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL
from tensorkiln.codegen.context import KernelContext
from tensorkiln.codegen.loop import Expr, Literal
from tensorkiln.codegen.loop.expressions import operate
from tensorkiln.codegen.reader import Reader
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim


def sorts_before(context: KernelContext, sort: Value, number: Dim, a: Dim, b: Dim) -> Expr:
    """Goes from the last element of the keys to the first, which has the final say."""
    assert isinstance(sort.op, ops.Sort)
    k, reader, (keys,) = context.k, Reader(context), sort.operands
    precedes = k.variable(Literal(BOOL, 1, 0), "precedes")
    with k.loop(keys.shape[2]) as step:
        pair = (b, a) if sort.op.descending else (a, b)
        x, y = (reader.read(keys, (number, each, keys.shape[2] - 1 - step)) for each in pair)
        k.assign(
            precedes,
            operate(
                "select", _less(y, x), Literal(BOOL, 1, 0), operate("or", _less(x, y), precedes)
            ),
        )
    return precedes


def _less(x: Expr, y: Expr) -> Expr:
    """NaN is greater than every number."""
    return operate("and", operate("equal", x, x), operate("not", operate("less_equal", y, x)))
