"""The weights file: a header that ties it to its code, then each weight at its offset."""

import hashlib
from collections.abc import Iterator

import numpy as np

from tensorkiln.memory import WEIGHTS_HEADER_BYTES
from tensorkiln.program import Place, Program
from tensorkiln.symbolic import interval

_MAGIC = b"tensorkiln weights 1\n"


def weights_header(program: Program, code: str) -> bytes:
    """Builds that differ only in their trained values share it, and so share a library."""
    layout = [(x.dtype.name, x.shape, program.offsets[x]) for x in program.buffers(Place.WEIGHTS)]
    digest = hashlib.sha256(repr((layout, code)).encode())
    return (_MAGIC + digest.hexdigest().encode())[: WEIGHTS_HEADER_BYTES - 1] + b"\n"


def weight_chunks(program: Program, header: bytes, total: int) -> Iterator[bytes | memoryview]:
    """The file's bytes, with one weight in memory at a time."""
    yield header
    written = WEIGHTS_HEADER_BYTES
    for buffer in sorted(
        program.buffers(Place.WEIGHTS),
        key=lambda x: (interval(program.offsets[x]), interval(x.nbytes)),
    ):
        assert buffer.load is not None
        array = np.ascontiguousarray(buffer.load())
        offset = program.offsets[buffer]
        assert isinstance(offset, int)
        yield bytes(offset - written)
        yield array.reshape(-1).view(np.uint8).data
        written = offset + array.nbytes
    yield bytes(total - written)
