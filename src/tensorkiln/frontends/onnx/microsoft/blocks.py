"""Weights that are quantised in blocks and packed into bytes."""

from typing import Literal

from tensorkiln import ops
from tensorkiln.base.dtypes import UINT8, is_float
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import with_shape, wrap_axis
from tensorkiln.frontends.formula import Term, call, positions, taken
from tensorkiln.frontends.onnx.operators import quantisation as standard
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.precision import demoted, widened
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.symbolic import ceil_div


def _unpacked(data: Value, bits: int) -> Term:
    """Along the last axis, the lowest bits first."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported. Use 2, 4 or 8.")
    require(data.dtype == UINT8 and data.rank, f"packed numbers must be uint8, not {data.type}")
    places = (positions(8 // bits) * bits).to(UINT8)
    fields = call(
        "bit_and", call("shift_right", Term(data).reshape(*data.shape, 1), places), 2**bits - 1
    )
    return fields.reshape(*data.shape[:-1], data.shape[-1] * (8 // bits))


@converts("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: Literal[0] = 0,
) -> Value:
    """`accuracy_level` allows less precision than float32, and does not ask for it."""
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    blocks = ceil_div(K, block_size)

    def by_column(x: Value) -> Value:
        flat = with_shape(ops.reshape(x, [x.type.size]), [x.type.size // N * N], "the weights")
        return ops.reshape(flat, (N, x.type.size // N))

    def by_depth(x: Value) -> Term:
        x = with_shape(x, (N, blocks), "scales and zero points")
        if groups:
            return taken(x, [Term(with_shape(groups, [K], "g_idx"))], 1)
        return Term(ops.stretch(x, 1, block_size)).part(1, 0, K)

    padded = _unpacked(by_column(b), bits).value
    numbers = Term(with_shape(padded, (N, blocks * block_size), "the weights")).part(1, 0, K)
    if zeros is not None and not is_float(zeros.dtype):
        packed = with_shape(by_column(zeros), (N, ceil_div(blocks * bits, 8)), "the zero points")
        zeros = _unpacked(packed, bits).part(1, 0, blocks).to(a.dtype).value
    centred = numbers.to(a.dtype) - (by_depth(by_column(zeros)) if zeros else 2 ** (bits - 1))
    weights = (centred * by_depth(by_column(scales))).value
    result = Term(matmul(a, ops.deferred(ops.move_axis(weights, 0, 1))))
    return (result + bias if bias else result).value


@converts("com.microsoft.GatherBlockQuantized", sees="narrow")
def gather_block_quantized(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Only what is picked is dequantised."""
    axis, along = (wrap_axis(each, data.rank) for each in (gather_axis, quantize_axis))
    require(
        block_size > 0 and scales.rank == data.rank, f"{scales.type} are no scales for {data.type}"
    )
    if axis == along:
        raise UnsupportedError("it gathers along the axis of its blocks.")
    picked, steps, shifts = (
        x and ops.gather(widened(x), [indices], axis) for x in (data, scales, zeros)
    )
    assert picked and steps
    if data.dtype == UINT8:
        picked = _unpacked(picked, bits).value
        if shifts:
            shifts = _unpacked(shifts, bits).value
            missing = steps.shape[-1] - shifts.shape[-1]
            shifts = ops.pad(shifts, shifts.rank - 1, 0, missing, ops.constant(0, UINT8))
        else:
            shifts = ops.full(steps.shape, 2 ** (bits - 1), UINT8)
    along += indices.rank - 1 if along > axis else 0
    return demoted(
        standard.dequantize_linear(picked, steps, shifts, axis=along, block_size=block_size),
        scales.dtype,
    )
