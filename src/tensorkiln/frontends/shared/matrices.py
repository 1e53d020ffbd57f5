"""Linear algebra beyond products."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform
from tensorkiln.frontends.formula import Term, call, positions, taken, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, product


def determinant(x: Value, *, scope: Scope) -> Value:
    """Gaussian elimination with the largest pivot of each column, for all matrices at once."""
    require(x.rank > 1, f"it needs matrices, not {x.type}")
    count, size = product(x.shape[:-2]), x.shape[-1]
    square = Term(conform(x, -2, size, f"{x.type} is not square")).to(FLOAT64)

    def eliminate(_: Scope, step: Dim, state: Sequence[Value]) -> list[Value]:
        matrices, so_far, rows = Term(state[0]), Term(state[1]), positions(size, 1)
        sizes = where(rows >= step, call("abs", matrices.part(2, step)), -1)
        best = Term(ops.arg_reduce("max", sizes.value, 1))
        order = where(rows.equals(step), best, where(rows.equals(best), step, rows))
        swapped = taken(matrices.value, [positions(count, 1), order.reshape(count, size)])
        top = swapped.part(1, step)
        pivot = top.part(2, step)
        factors = where(rows > step, swapped.part(2, step) / where(pivot.equals(0), 1, pivot), 0)
        return [
            (swapped - factors * top).value,
            (so_far * where(best.equals(step), pivot, -pivot)).value,
        ]

    start = [square.reshape(count, size, size).value, ops.full((count, 1, 1), 1, FLOAT64)]
    return Term(scope.loop(size, start, eliminate)[1]).reshape(*x.shape[:-2]).to(x.dtype).value
