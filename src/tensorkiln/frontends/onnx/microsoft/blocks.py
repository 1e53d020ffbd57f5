"""Weights that are quantised in blocks and packed into bytes."""

from typing import Literal

from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import FLOAT32, INT16, UINT8, DType, is_float
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.conventions import conform, with_shape, wrap_axis
from tensorkiln.frontends.formula import Term, call, positions, taken
from tensorkiln.frontends.onnx.operators import quantisation as standard
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.precision import demoted, widened
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value, apply
from tensorkiln.portable.block_weights import multiplied
from tensorkiln.symbolic import ceil_div


def _unpacked(data: Value, bits: int) -> Term:
    """Along the last axis, the lowest bits first."""
    if bits not in (2, 4, 8):
        raise UnsupportedError(f"weights of {bits} bits are not supported. Use 2, 4 or 8.")
    require(data.dtype == UINT8 and data.rank, f"packed numbers must be uint8, not {data.type}")
    places = ops.constant(range(0, 8, bits), UINT8)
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
    """An `accuracy_level` of 4 allows activations of 8 bits. They get 16, which lose far less."""
    require(min(K, N, block_size) > 0, "K, N and block_size must be positive")
    blocks = ceil_div(K, block_size)

    def by_column(x: Value, length: int, role: str) -> Value:
        flat = with_shape(ops.reshape(x, [x.type.size]), [N * length], role)
        return ops.reshape(flat, (N, length))

    def numbers(x: Value, count: int, role: str) -> Term:
        return _unpacked(by_column(x, ceil_div(count * bits, 8), role), bits).part(1, 0, count)

    codes = numbers(b, blocks * block_size, "the weights").part(1, 0, K).value
    scales = by_column(scales, blocks, "the scales")
    if zeros is None:
        zeros = ops.full(scales.shape, 2 ** (bits - 1), a.dtype)
    elif is_float(zeros.dtype):
        zeros = by_column(zeros, blocks, "the zero points")
    else:
        zeros = numbers(zeros, blocks, "the zero points").to(a.dtype).value
    if groups is None and (matrix := _fixed(codes, scales, zeros)) and a.dtype == FLOAT32:
        op = ops.BlockDense(bits, block_size, INT16 if accuracy_level == 4 else FLOAT32)
        require(a.rank, f"cannot multiply {a.type} by a matrix")
        result = multiplied(conform(a, -1, K, f"{a.type} does not have {K} columns"), op, matrix)
    else:
        at = Term(with_shape(groups, [K], "g_idx")) if groups else positions(K) / block_size
        weights = (Term(codes).to(a.dtype) - taken(zeros, [at], 1)) * taken(scales, [at], 1)
        result = matmul(a, ops.deferred(ops.move_axis(weights.value, 0, 1)))
    return (Term(result) + bias).value if bias else result


def _fixed(codes: Value, *per_block: Value) -> list[Value] | None:
    """The operands of a `Blocked` op, if they are known now."""
    matrix = [codes, *(ops.cast(x, FLOAT32) for x in per_block)]
    is_fixed = ops.are_fixed(matrix) and codes.type.size != 0
    return list(map(ops.deferred, matrix)) if is_fixed else None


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
    table = widened(data), widened(scales), zeros and widened(zeros)
    if (data.rank, axis) == (2, 0) and (found := _table(*table, data.dtype, bits, block_size)):
        return demoted(apply(found[0], indices, *found[1]), scales.dtype)
    picked, steps, shifts = (x and ops.gather(x, [indices], axis) for x in table)
    assert picked and steps
    if data.dtype == UINT8:
        picked, shifts = _unpacked(picked, bits).value, _zero_points(shifts, steps, bits)
    along += indices.rank - 1 if along > axis else 0
    return demoted(
        standard.dequantize_linear(picked, steps, shifts, axis=along, block_size=block_size),
        scales.dtype,
    )


def _zero_points(packed: Value | None, scales: Value, bits: int) -> Value:
    if packed is None:
        return ops.full(scales.shape, 2 ** (bits - 1), UINT8)
    zeros = _unpacked(packed, bits).value
    missing = scales.shape[-1] - zeros.shape[-1]
    return ops.pad(zeros, zeros.rank - 1, 0, missing, ops.constant(0, UINT8))


def _table(
    data: Value, scales: Value, zeros: Value | None, stored: DType, bits: int, block: int
) -> tuple[ops.BlockRows, list[Value]] | None:
    if stored == UINT8:
        codes, shifts = _unpacked(data, bits), Term(_zero_points(zeros, scales, bits))
    elif narrow.bit_count(stored) == 4:
        bits, low = 4, int(narrow.finite_range(stored)[0])
        codes, shifts = (
            Term(x) - low for x in (data, zeros or ops.full(scales.shape, 0, data.dtype))
        )
    else:
        return None
    shape = codes.shape[0], ceil_div(codes.shape[1], block)
    per_block = (with_shape(x, shape, "scale and zero point") for x in (scales, shifts.value))
    matrix = _fixed(codes.to(UINT8).value, *per_block)
    return (ops.BlockRows(bits, block), matrix) if matrix else None
