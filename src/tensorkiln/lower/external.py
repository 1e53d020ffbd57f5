"""The call for a region that an external back end took."""

import hashlib
from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import UINT8
from tensorkiln.codegen.loop import Kernel, Pointer
from tensorkiln.codegen.loop.statements import Verbatim, aligned
from tensorkiln.lower.calls import CallSource, ops_in, origins_in
from tensorkiln.lower.catalogue import key_of
from tensorkiln.program import Buffer, Call


def external_call(
    op: ops.Extern, operands: Sequence[Buffer], weights: Sequence[Buffer], results: Sequence[Buffer]
) -> Call:
    """For a back end in Python the kernel is empty, and the stepper calls the function instead."""
    code = op.code if isinstance(op.code, ops.CCode) else ops.CCode("")
    inputs, outputs = (*_pointers("x", operands), *_pointers("w", weights)), _pointers("y", results)
    scratch_bytes = aligned(code.scratch_bytes)
    body = (Verbatim(code.body, tuple(code.headers), tuple(code.libraries)),)
    kernel = Kernel(inputs, outputs, (), (), scratch_bytes, 1, 0, body, {})
    return Call(
        f"external_{hashlib.sha256(repr(kernel).encode()).hexdigest()[:16]}",
        kernel,
        (*operands, *weights),
        tuple(results),
        scratch=Buffer("scratch", UINT8, (scratch_bytes,)) if scratch_bytes else None,
        faults=(f"the back end {op.backend} failed in {', '.join(origins_in(op.body))}",),
        key=key_of(op.body),
        ops=ops_in(op.body),
        backend=op.backend,
        callback=None if isinstance(op.code, ops.CCode) else op.code,
        source=CallSource(op.body, origins_in(op.body), {}),
    )


def _pointers(letter: str, buffers: Sequence[Buffer]) -> tuple[Pointer, ...]:
    return tuple(Pointer(f"{letter}_{at}", narrow.storage(x.dtype)) for at, x in enumerate(buffers))
