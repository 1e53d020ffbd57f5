"""DFT, STFT and the mel filter bank."""

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import known_number, one_number, with_shape, wrap_axis
from tensorkiln.frontends.formula import Term, call, joined, positions, taken, where
from tensorkiln.frontends.fourier import Complex, mirrored, transform
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.precision import demoted
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, product


@converts("DFT", since=20)
def dft(
    x: Value,
    length: Value | None = None,
    axis: Value | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    scope: Scope,
) -> Value:
    along = -2 if axis is None else int(known_number(axis, "the axis"))
    return dft_by_attribute(x, length, axis=along, inverse=inverse, onesided=onesided, scope=scope)


@converts("DFT")
def dft_by_attribute(
    x: Value,
    length: Value | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    scope: Scope,
) -> Value:
    axis = wrap_axis(axis, x.rank)
    require(axis < x.rank - 1, "the last axis holds the real and imaginary parts")
    to_real, signals = bool(inverse and onesided), ops.move_axis(x, axis, -2)
    size = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    size = size if length is None else _positive(length, "dft_length", scope)
    rows = _rows(
        ops.assume(signals, Condition.at_most(1, size), "its length is not positive"), size
    )
    if to_real:
        rows = mirrored(rows)
    if inverse:
        found = transform(rows.conjugate(), scope).conjugate().each(lambda part: part / size)
    else:
        found = transform(rows, scope)
    if x.shape[-1] == 1:
        is_real = (positions(size) * 2 % size).equals(0)
        found = Complex(found.real, where(is_real, 0, found.imag))
    kept = size // 2 + 1 if onesided and not inverse else size
    parts = [found.real] if to_real else [found.real, found.imag]
    result = joined(
        [each.part(1, 0, kept).reshape(*signals.shape[:-2], kept, 1) for each in parts], -1
    )
    return ops.move_axis(result.value, -2, axis)


def _positive(x: Value, role: str, scope: Scope) -> Dim:
    (size,) = scope.sizes(one_number(x, role), role, low=1)
    scope.settle(ops.assume(x, Condition.at_most(1, size), f"{role} must be positive"))
    return size


def _rows(x: Value, size: Dim) -> Complex:
    """Cut, or padded with zeros."""
    fits = Condition.equal(x.shape[-1], 1) | Condition.equal(x.shape[-1], 2)
    x = ops.assume(x, fits, f"the last axis of {x.type} must be 1 or 2")
    shape, zero = (product(x.shape[:-2]), size), ops.constant(0, x.dtype)
    x = x if x.shape[-1] == 1 else ops.pad(x, x.rank - 1, 0, 2 - x.shape[-1], zero)
    fitted = Term(ops.pad(x, x.rank - 2, 0, size - x.shape[-2], zero))
    imag = (
        fitted.part(-1, 1).reshape(*shape)
        if x.shape[-1] == 2
        else Term(ops.full(shape, 0, x.dtype))
    )
    return Complex(fitted.part(-1, 0).reshape(*shape), imag)


@converts("STFT")
def stft(
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
    scope: Scope,
) -> Value:
    signal = ops.reshape(signal, (*signal.shape, 1)) if signal.rank == 2 else signal
    total = with_shape(signal, [None] * 3, "the signal").shape[1]
    step, size = _positive(frame_step, "frame_step", scope), total
    size = size if frame_length is None else _positive(frame_length, "frame_length", scope)
    if window is not None:
        window = with_shape(window, [None if frame_length is None else size], "the window")
        size = window.shape[0]
    signal = ops.assume(signal, Condition.at_most(size, total), "a frame is longer than the signal")
    frames = taken(signal, [positions((total - size) // step + 1, 1) * step + positions(size)], 1)
    frames = frames * ops.reshape(window, (size, 1)) if window else frames
    return dft_by_attribute(frames.value, axis=2, onesided=onesided, scope=scope)


@converts("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value,
    length: Value,
    rate: Value,
    low: Value,
    high: Value,
    *,
    output_datatype: int = 1,
    scope: Scope,
) -> Value:
    """The triangles' corners lie on whole bins."""
    count, size = (_positive(each, "a count", scope) for each in (bands, length))
    hertz, *ends = (Term(one_number(each, "a frequency")).to(FLOAT64) for each in (rate, low, high))
    first, last = (call("log1p", each / 700) for each in ends)
    mels = positions(count + 2, 0, FLOAT64) * ((last - first) / (count + 2)) + first
    corners = call("floor", call("expm1", mels) * 700 * (size + 1) / hertz)
    left, peak, right = (corners.part(0, at, count) for at in range(3))
    at = positions(size // 2 + 1, 1, FLOAT64)
    slopes = where(at < peak, (at - left) / (peak - left), (right - at) / (right - peak))
    return demoted(
        where(at.equals(peak), 1, call("max", slopes, 0)).value, dtype_of(output_datatype)
    )
