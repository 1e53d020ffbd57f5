"""The call for a region that an external back end took."""

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.lower.calls import ops_in, origins_in, scratch_for
from tensorkiln.lower.keys import key_of
from tensorkiln.program import Buffer, Call, CallSource
from tensorkiln.program.external import ExternalKernel
from tensorkiln.symbolic import from_atom


def external_call(
    op: ops.Extern,
    number: int,
    operands: Sequence[Buffer],
    weights: Sequence[Buffer],
    results: Sequence[Buffer],
) -> Call:
    """For a back end in Python the kernel is empty, and the stepper calls the function instead."""
    code, origins = (
        op.code if isinstance(op.code, ops.CCode) else ops.CCode(""),
        origins_in(op.body),
    )
    sides = {"x": operands, "w": weights, "y": results}
    kernel = ExternalKernel(
        code=code,
        buffers={
            f"{letter}_{at}": (narrow.storage(x.dtype), x.nbytes)
            for letter, side in sides.items()
            for at, x in enumerate(side)
        },
        output_count=len(results),
        sizes=tuple(sorted(op.body.symbols, key=str)),
        scratch_bytes=code.scratch_bytes,
    )
    sizes = tuple(map(from_atom, kernel.sizes))
    return Call(
        name=f"external_{number}",
        kernel=kernel,
        inputs=(*operands, *weights),
        outputs=tuple(results),
        sizes=sizes,
        source=CallSource(op.body, origins=origins),
        scratch=scratch_for(kernel, sizes),
        faults=(f"the back end {op.backend} failed in {', '.join(origins)}",),
        key=key_of(op.body),
        ops=ops_in(op.body),
        backend=op.backend,
        callback=None if isinstance(op.code, ops.CCode) else op.code,
    )
