"""Takes an element of an anchor through whatever was fused after it, to the output."""

from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.graph import Value
from tensorkiln.symbolic import Index, flatten


def finish_element(context: GpuContext, anchor: Value, at: Index, element: Expr) -> None:
    place, result = Reader(context).read_after(anchor, context.result, at, lambda _: element)
    context.k.store(context.output, flatten(place, context.result.shape), result)
