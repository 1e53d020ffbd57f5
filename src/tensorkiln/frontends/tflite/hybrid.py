"""Layers with 8-bit weights and float data. LiteRT rounds that data to 8 bits as well."""

from tensorkiln.base.dtypes import FLOAT32, INT32
from tensorkiln.frontends.formula import Term, call, where
from tensorkiln.frontends.tflite.quantisation import Tensor, nearest_integer
from tensorkiln.graph import Value


def as_data_for(weight: Tensor, x: Value, is_asymmetric: bool, kept_axes: int = 1) -> Value:
    """Each position along the first axes has a scale of its own."""
    if not (weight.is_quantised and weight.dtype.itemsize == 1 and x.dtype == FLOAT32):
        return x
    data, axes = Term(x), range(kept_axes, x.rank)
    if is_asymmetric:
        low, high = (call(end, data.reduce(end, *axes), 0) for end in ("min", "max"))
        scale = where(high > low, (high - low) / 255, 1)
        zero = _whole((-128 - low / scale).clamp(-128, 127))
        steps = _whole((zero + data * call("div", 1, scale)).clamp(-128, 127)) - zero
    else:
        size = call("abs", data).reduce("max", *axes)
        scale = size / 127
        steps = _whole((data * where(size > 0, call("div", 127, size), 0)).clamp(-127, 127))
    return (steps * scale + data * 0).value  # a NaN stays one


def _whole(x: Term) -> Term:
    return Term(nearest_integer(x.value, INT32)).to(FLOAT32)
