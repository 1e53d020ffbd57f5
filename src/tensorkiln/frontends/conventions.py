"""NumPy's conventions, which model formats share and the graph does not have."""

from collections.abc import Iterable
from typing import Any

from tensorkiln import ops
from tensorkiln.dtypes import Array, is_integer
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.graph import Input, Value, unvisited
from tensorkiln.symbolic import Condition, Dim, Shape, broadcast_size


def wrap_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist at rank {rank}")
    return axis % rank


def wrap_axes(axes: Iterable[int], rank: int) -> list[int]:
    wrapped = [wrap_axis(axis, rank) for axis in axes]
    require(len(set(wrapped)) == len(wrapped), f"axes {wrapped} name an axis twice")
    return wrapped


def common_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(broadcast_size(*sizes) for sizes in zip(*padded))


def broadcast_to(x: Value, shape: Shape) -> Value:
    if x.shape == shape:
        return x
    problem = f"cannot broadcast {list(x.shape)} to {list(shape)}"
    require(x.rank <= len(shape), problem)
    for old, new in zip(reversed(x.shape), reversed(shape)):
        x = ops.assume(x, Condition.equal(old, new) | Condition.equal(old, 1), problem)
    return ops.broadcast(x, shape)


def elementwise(function: str, *operands: Value) -> Value:
    shape = common_shape(*(operand.shape for operand in operands))
    return ops.compute(function, *(broadcast_to(operand, shape) for operand in operands))


def conform(x: Value, axis: int, size: Dim, problem: str) -> Value:
    """`x`, with an axis that has to be `size` long now spelt that way."""
    x = ops.assume(x, Condition.equal(x.shape[axis], size), problem)
    return ops.reshape(x, x.type.with_axis(axis % x.rank, size).shape)


def known_sizes(value: Value, role: str) -> list[Dim]:
    """The elements of an integer tensor, which may be symbolic."""
    require(is_integer(value.dtype), f"{role} must be integers, not {value.dtype}")
    sizes: list[Dim] = _contents(value, role).reshape(-1).tolist()
    return sizes


def known_ints(value: Value, role: str) -> list[int]:
    sizes = known_sizes(value, role)
    numbers = [size for size in sizes if isinstance(size, int)]
    if len(numbers) != len(sizes):
        raise UnsupportedError(f"{role} depends on input sizes: {sizes}. Fix those with `dims`.")
    return numbers


def known_number(value: Value, role: str) -> Any:
    require(value.type.size == 1, f"{role} must be one number, not {value.type}")
    return known_ints(value, role)[0] if is_integer(value.dtype) else _contents(value, role).item()


def _contents(value: Value, role: str) -> Array:
    if ops.is_known(value):
        return ops.contents(value)
    inputs = [repr(node.op.label) for node in unvisited([value]) if isinstance(node.op, Input)]
    if not inputs:
        raise UnsupportedError(f"{role} is computed from input sizes. Fix those with `dims`.")
    raise UnsupportedError(
        f"{role} must be known when compiling, but depends on input {', '.join(inputs)}. "
        "Give that a value with `constants` (--constant NAME=FILE.npy)."
    )
