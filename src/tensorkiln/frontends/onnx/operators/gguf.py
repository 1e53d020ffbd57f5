"""DequantizePacked: the block formats of GGUF files, as arithmetic on their bytes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT8, INT16, INT32, UINT8
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import with_shape
from tensorkiln.frontends.formula import Term, call, joined, positions, taken, total, where
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.precision import converted
from tensorkiln.graph import Value
from tensorkiln.symbolic import product

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = tuple(sign * size for sign in (1, -1) for size in (0, 1, 2, 3, 4, 6, 8, 12))


@dataclass(frozen=True)
class _Blocks:
    """Each method gives a row for each block."""

    data: Term

    def bytes(self, start: int, count: int) -> Term:
        return self.data.part(1, start, count).to(INT32)

    def signed(self, start: int, count: int) -> Term:
        return self.data.part(1, start, count).to(INT8)

    def word(self, start: int, count: int) -> Term:
        return total(call("shift_left", self.bytes(start + at, 1), 8 * at) for at in range(count))

    def half(self, start: int) -> Term:
        return Term(ops.bitcast(self.word(start, 2).to(INT16).value, narrow.FLOAT16)).to(FLOAT32)

    def fields(self, start: int, count: int, bits: int, run: int) -> Term:
        """From each run of bytes, the lowest field of every byte, then the next, and so on."""
        rows, per_byte = self.data.shape[0], 8 // bits
        runs = self.bytes(start, count).reshape(rows, count // run, 1, run)
        shifted = call("shift_right", runs, positions(per_byte, 1, INT32) * bits)
        return call("bit_and", shifted, 2**bits - 1).reshape(rows, count * per_byte)

    def digits(self, start: int, count: int, places: int) -> Term:
        """Each byte is a fraction in base 3."""
        rows, powers = self.data.shape[0], ops.constant(3 ** np.arange(places)[:, None], INT32)
        moved = call("bit_and", self.bytes(start, count).reshape(rows, 1, count) * powers, 255)
        return call("shift_right", moved * 3, 8).reshape(rows, places * count)


def _scaled(scales: Term, numbers: Term, less: Term | None = None) -> Term:
    """Each scale serves an equal share of its block."""
    rows, shares = scales.shape
    parts = numbers.to(FLOAT32).reshape(rows, shares, numbers.shape[1] // shares)
    scaled = parts * scales.reshape(rows, shares, 1)
    return scaled - less.reshape(rows, shares, 1) if less else scaled


def _looked_up(table: Sequence[int], codes: Term) -> Term:
    return taken(ops.constant(table, FLOAT32), [codes])


def _five_bits(b: _Blocks, start: int) -> Term:
    return b.fields(start, 4, 1, 1) * 16 + b.fields(start + 4, 16, 4, 16)


def _q2_k(b: _Blocks) -> Term:
    both = b.fields(0, 16, 4, 16).to(FLOAT32)
    return _scaled(
        both.part(1, 0, 16) * b.half(80), b.fields(16, 64, 2, 32), both.part(1, 16, 16) * b.half(82)
    )


def _q3_k(b: _Blocks) -> Term:
    scales = b.fields(96, 8, 4, 8) + b.fields(104, 4, 2, 4) * 16 - 32
    return _scaled(
        scales.to(FLOAT32) * b.half(108), b.fields(32, 64, 2, 32) + b.fields(0, 32, 1, 32) * 4 - 4
    )


def _with_minima(b: _Blocks, numbers: Term) -> Term:
    """Eight scales and eight minima of 6 bits each lie in 12 bytes."""

    def eight(at: int) -> Term:
        first, low = b.bytes(4 + 4 * at, 4), b.fields(12, 4, 4, 4).part(1, 4 * at, 4)
        return joined([first % 64, low + first / 64 * 16], 1).to(FLOAT32) * b.half(2 * at)

    return _scaled(eight(0), numbers, eight(1))


def _q6_k(b: _Blocks) -> Term:
    numbers = b.fields(0, 128, 4, 64) + b.fields(128, 64, 2, 32) * 16 - 32
    return _scaled(b.signed(192, 16).to(FLOAT32) * b.half(208), numbers)


def _iq4_xs(b: _Blocks) -> Term:
    scales = (b.fields(4, 4, 4, 1) + b.fields(2, 2, 2, 1) * 16 - 32).to(FLOAT32) * b.half(0)
    return _scaled(scales, _looked_up(_NONLINEAR, b.fields(8, 128, 4, 16)))


def _tq1_0(b: _Blocks) -> Term:
    return _scaled(
        b.half(52), joined([b.digits(0, 32, 5), b.digits(32, 16, 5), b.digits(48, 4, 4)], 1) - 1
    )


def _mxfp4(b: _Blocks) -> Term:
    scales = taken(ops.constant(2.0 ** np.arange(-128, 128), FLOAT32), [b.bytes(0, 1)])
    return _scaled(scales, _looked_up(_DOUBLED_FLOAT4, b.fields(1, 16, 4, 16)))


def _nvfp4(b: _Blocks) -> Term:
    codes = b.bytes(0, 4)
    sizes = Term(ops.bitcast((codes % 128).to(UINT8).value, narrow.FLOAT8[0])).to(FLOAT32)
    scales = where(codes.equals(127), 0, where(codes.equals(255), 240, sizes * 0.5))
    return _scaled(scales, _looked_up(_DOUBLED_FLOAT4, b.fields(4, 32, 4, 8)))


FORMATS: dict[str, tuple[int, int, Callable[[_Blocks], Term]]] = {
    "q1_0": (128, 18, lambda b: _scaled(b.half(0), b.fields(2, 16, 1, 1) * 2 - 1)),
    "q2_0": (64, 18, lambda b: _scaled(b.half(0), b.fields(2, 16, 2, 1) - 1)),
    "q4_0": (32, 18, lambda b: _scaled(b.half(0), b.fields(2, 16, 4, 16) - 8)),
    "q4_1": (32, 20, lambda b: _scaled(b.half(0), b.fields(4, 16, 4, 16), -b.half(2))),
    "q5_0": (32, 22, lambda b: _scaled(b.half(0), _five_bits(b, 2) - 16)),
    "q5_1": (32, 24, lambda b: _scaled(b.half(0), _five_bits(b, 4), -b.half(2))),
    "q8_0": (32, 34, lambda b: _scaled(b.half(0), b.signed(2, 32))),
    "q8_1": (32, 36, lambda b: _scaled(b.half(0), b.signed(4, 32))),
    "q2_k": (256, 84, _q2_k),
    "q3_k": (256, 110, _q3_k),
    "q4_k": (256, 144, lambda b: _with_minima(b, b.fields(16, 128, 4, 32))),
    "q5_k": (
        256,
        176,
        lambda b: _with_minima(b, b.fields(48, 128, 4, 32) + b.fields(16, 32, 1, 32) * 16),
    ),
    "q6_k": (256, 210, _q6_k),
    "q8_k": (256, 292, lambda b: _scaled(call("from_bits", b.word(0, 4)), b.signed(4, 256))),
    "iq4_nl": (
        32,
        18,
        lambda b: _scaled(b.half(0), _looked_up(_NONLINEAR, b.fields(2, 16, 4, 16))),
    ),
    "iq4_xs": (256, 136, _iq4_xs),
    "tq1_0": (256, 54, _tq1_0),
    "tq2_0": (256, 66, lambda b: _scaled(b.half(64), b.fields(0, 64, 2, 32) - 1)),
    "mxfp4": (32, 17, _mxfp4),
    "nvfp4": (64, 36, _nvfp4),
}
"""The elements and the bytes of a block, and its meaning."""


@converts("DequantizePacked")
def dequantize_packed(
    x: Value, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Value:
    if not format.startswith("gguf:") or (name := format.removeprefix("gguf:")) not in FORMATS:
        raise UnsupportedError(
            f"format {format!r} is not supported. These are: {', '.join(FORMATS)}."
        )
    elements, nbytes, decode = FORMATS[name]
    fits = shape and min(shape) >= 0 and shape[-1] % elements == 0 and x.dtype == UINT8
    require(fits, f"{x.type} cannot hold {list(shape)} in blocks of {elements}")
    count = product(shape) // elements
    blocks = Term(with_shape(x, [count * nbytes], "the data")).reshape(count, nbytes)
    return converted(decode(_Blocks(blocks)).reshape(*shape).value, dtype_of(output_dtype))
