"""NumPy's conventions, which model formats share and the graph does not have."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import Array, is_integer
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.causes import Undecided
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, Shape, broadcast_size

_LONGEST_LIST = 4096


def refuse(**features: object) -> None:
    """Those that are given or true."""
    if chosen := [name for name, is_used in features.items() if is_used]:
        raise UnsupportedError(f"{chosen[0]} is not supported. Export the model without it.")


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


def reversed_along(x: Value, axis: int) -> Value:
    return ops.slice_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def conform(x: Value, axis: int, size: Dim, problem: str) -> Value:
    """`x`, with an axis that has to be `size` long now spelt that way."""
    require(-x.rank <= axis < x.rank, problem)
    x = ops.assume(x, Condition.equal(x.shape[axis], size), problem)
    return ops.reshape(x, x.type.with_axis(axis % x.rank, size).shape)


def known_ints(value: Value, role: str) -> list[int]:
    """For what decides a rank or an axis, which cannot wait until the model runs."""
    require(is_integer(value.dtype), f"{role} must be integers, not {value.dtype}")
    numbers: list[int] = _contents(value, role).reshape(-1).tolist()
    return numbers


def known_number(value: Value, role: str) -> Any:
    numbers = _contents(value, role)
    require(numbers.size == 1, f"{role} must be one number, not {value.type}")
    return numbers.item()


def known_length(value: Value, role: str) -> int:
    if not isinstance(length := value.type.size, int):
        raise Undecided(f"the length of {role}, which decides a rank,", length)
    require(length <= _LONGEST_LIST, f"{role} has {length} entries")
    return length


def _contents(value: Value, role: str) -> Array:
    if value.type.size == 0:
        return np.empty(0, value.dtype)
    if ops.is_known(value) and (array := ops.contents(value)).dtype != object:
        return array
    raise Undecided(role, value)


def with_shape(x: Value, shape: Sequence[Dim | None], role: str) -> Value:
    """`conform` for all axes. One that is `None` may have any size."""
    wanted = ", ".join("any" if size is None else str(size) for size in shape)
    problem = f"{role} must have shape [{wanted}], not {list(x.shape)}"
    require(x.rank == len(shape), problem)
    for axis, size in enumerate(shape):
        x = x if size is None else conform(x, axis, size, problem)
    return x


def with_length(x: Value, length: Dim, role: str) -> Value:
    """As a vector, which has to be this long."""
    amount = "one number" if length == 1 else f"{length} numbers"
    fits = Condition.equal(x.type.size, length)
    return ops.reshape(ops.assume(x, fits, f"{role} must be {amount}, not {x.type}"), [length])


def one_number(x: Value, role: str) -> Value:
    return ops.reshape(x if x.type.size == 1 else with_length(x, 1, role), ())
