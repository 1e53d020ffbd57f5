"""Casts of narrow types as operations on their bits."""

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.graph import Graph, PassContext, Value, apply, graph_pass, rewrite, rule
from tensorkiln.portable.spell_narrow_casts import spell_narrow_cast


@graph_pass("write casts of narrow types as arithmetic on bits", optional=False)
def spell_narrow_casts(graph: Graph, _: PassContext) -> Graph:
    return rewrite(graph, [convert_half_floats, spell_narrow_cast])


@rule(ops.Cast)
def convert_half_floats(value: Value) -> Value | None:
    """A GPU has instructions for these."""
    (x,), to = value.operands, value.dtype
    if x.dtype == narrow.FLOAT16:
        code = ops.cast(ops.bitcast(x, narrow.storage(x.dtype)), INT32)
        return ops.cast(ops.compute("from_float16", code), to)
    if to in narrow.HALVES.values() and not narrow.is_narrow(x.dtype):
        is_checked = isinstance(value.op, ops.Lower) and to == narrow.FLOAT16
        code = apply(ops.CheckedHalf() if is_checked else ops.Map(f"to_{to}"), ops.cast(x, FLOAT32))
        return ops.bitcast(ops.cast(code, narrow.storage(to)), to)
    return None
