"""Between real numbers and the integers that stand for them."""

from dataclasses import dataclass

from tensorkiln.base.dtypes import FLOAT32, INT32, Array, DType, is_float
from tensorkiln.errors import require
from tensorkiln.graph import Op, TensorType, Value
from tensorkiln.ops.pointwise import cast, compute

_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000


@dataclass(frozen=True)
class Dequantise(Op):
    """(q - zero) * scale. It stays a node until products have had the chance to take `q` itself."""

    def infer(self, q: TensorType, zero: TensorType, scale: TensorType) -> TensorType:
        fits = q == zero and q.shape == scale.shape and is_float(scale.dtype)
        require(fits, f"cannot dequantise {q} with zero point {zero} and scale {scale}")
        return scale

    def evaluate(self, q: Array, zero: Array, scale: Array) -> Array:
        real: Array = (q.astype(INT32) - zero.astype(INT32)).astype(scale.dtype) * scale
        return real


def centred(q: Value, zero: Value) -> Value:
    return compute("sub", cast(q, INT32), cast(zero, INT32))


def quantise(steps: Value, zero: Value, limits: tuple[float, float], dtype: DType) -> Value:
    """Rounds to even, adds `zero` and saturates, to 16 bits at most. NaN gives the lowest number.

    Adding a large float rounds, and leaves the whole number in the low bits.
    """
    shift = cast(zero, steps.dtype)
    low, high = (compute("sub", limit, shift) for limit in limits)
    near = compute("lesser_of", compute("greater_of", steps, low), high)
    near = near if near.dtype == FLOAT32 else cast(compute("round", near), FLOAT32)
    bits = compute("to_bits", compute("add", near, _ROUNDER))
    return cast(compute("add", bits, compute("sub", cast(zero, INT32), _ROUNDER_BITS)), dtype)
