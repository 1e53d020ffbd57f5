"""Takes an element of an anchor through whatever was fused after it, to the output."""

from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.places import places_after
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim, Index, flatten


def finish_element(context: GpuContext, anchor: Value, at: Index, element: Expr) -> None:
    result = finished(context, anchor, at, element)
    context.k.store(context.output, offset_in_output(context, anchor, at), result)


def finished(context: GpuContext, anchor: Value, at: Index, element: Expr) -> Expr:
    return Reader(context).read_after(anchor, context.result, at, lambda _: element)[1]


def offset_in_output(context: GpuContext, anchor: Value, at: Index) -> Dim:
    return flatten(places_after(anchor, context.result, at)[context.result], context.result.shape)
