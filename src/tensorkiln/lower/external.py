"""The call for a region that an external back end took."""

import hashlib
from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.lower.calls import ops_in, origins_in, scratch_for
from tensorkiln.lower.keys import key_of
from tensorkiln.program import Buffer, Call, CallSource, Device


def external_call(
    op: ops.Extern, device: Device, inputs: Sequence[Buffer], results: Sequence[Buffer]
) -> Call:
    """For a back end in Python the kernel is empty, and the stepper calls the function instead."""
    code = op.code if isinstance(op.code, ops.CCode) else ops.CCode("")
    kernel, origins = device.external_kernel(op.body, code), origins_in(op.body)
    return Call(
        name=f"external_{hashlib.sha256(repr(kernel).encode()).hexdigest()[:16]}",
        kernel=kernel,
        inputs=tuple(inputs),
        outputs=tuple(results),
        source=CallSource(op.body, origins=origins),
        scratch=scratch_for(kernel, ()),
        faults=(f"the back end {op.backend} failed in {', '.join(origins)}",),
        key=key_of(op.body),
        ops=ops_in(op.body),
        backend=op.backend,
        callback=None if isinstance(op.code, ops.CCode) else op.code,
        headers=tuple(code.headers),
        libraries=tuple(code.libraries),
    )
