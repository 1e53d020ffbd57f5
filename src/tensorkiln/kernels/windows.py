"""Finds where the left operand of a product is regular, when it is a convolution's windows."""

from tensorkiln import ops
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, flatten, product, split_linear, symbol, symbols_in


def regular_run(left: Value) -> Dim | None:
    """How many steps in depth are steps of one size in memory. `None` if all of them are."""
    if _is_regular(left, left.shape[1], 0):
        return None
    merged = left.operands[0].shape if isinstance(left.op, ops.Reshape) else ()
    runs = (product(merged[axis:]) for axis in range(len(merged)))
    fitting = (run for run in runs if run != 0 and left.shape[1] % run == 0)
    return next((run for run in fitting if _is_regular(left, run, symbol("run") * run)), None)


def _is_regular(value: Value, length: Dim, start: Dim) -> bool:
    step = symbol("step", 0, length - 1)
    at: Index = (symbol("row", 0, value.shape[0] - 1), start + step)
    while isinstance(value.op, ops.View):
        at, value = value.op.source_index(at, value.operands[0].shape), value.operands[0]
    return step.symbols.isdisjoint(
        symbols_in(*split_linear(flatten(at, value.shape), step.atoms()[0]))
    )
