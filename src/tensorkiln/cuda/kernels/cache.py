"""Writing to a cache. Attention reads it through a view, like any other operand."""

from tensorkiln import ops
from tensorkiln.codegen.anchor import Role
from tensorkiln.codegen.reader import Reader
from tensorkiln.cuda.kernels.context import GpuContext, generates
from tensorkiln.graph import Value
from tensorkiln.ops.cache import place_in_cache
from tensorkiln.symbolic import ceil_div, flatten, unflatten

_THREADS = 256


@generates(ops.Append, Role.STORED, Role.BY_ELEMENT, takes_epilogue=False)
def append_kernel(context: GpuContext, result: Value) -> None:
    assert isinstance(result.op, ops.Append)
    op, new = result.op, result.operands[1]
    with context.launch(_THREADS) as k:
        block = k.task(ceil_div(new.type.size, _THREADS), work=0)
        with k.below(block * _THREADS + k.thread, new.type.size) as number:
            group, position, feature = at = unflatten(number, new.shape)
            place = place_in_cache((group, op.start + position, feature), op.turned)
            k.store(context.output, flatten(place, result.shape), Reader(context).read(new, at))
