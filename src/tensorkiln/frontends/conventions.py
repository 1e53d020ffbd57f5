"""NumPy's conventions, which model formats share and the graph does not have."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.dtypes import Array, is_integer
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.graph import Input, Parameter, Value, unvisited
from tensorkiln.symbolic import Condition, Dim, Shape, broadcast_size

_LONGEST_LIST = 4096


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


class NeedsParameters(UnsupportedError):
    """A rank or an axis depends on these, so they cannot stay replaceable."""

    def __init__(self, role: str, labels: set[str]) -> None:
        super().__init__(f"{role} depends on the parameters {sorted(labels)}.")
        self.labels = labels


class NeedsConstants(UnsupportedError):
    """A rank or an axis depends on these inputs."""

    def __init__(self, role: str, labels: list[str]) -> None:
        super().__init__(
            f"{role} must be known when compiling, but depends on input "
            f"{', '.join(map(repr, labels))}. "
            "Give that a value with `constants` (--constant NAME=FILE.npy)."
        )
        self.labels = labels


def known_ints(value: Value, role: str) -> list[int]:
    """For what decides a rank or an axis, which cannot wait until the model runs."""
    require(is_integer(value.dtype), f"{role} must be integers, not {value.dtype}")
    numbers: list[int] = _contents(value, role).reshape(-1).tolist()
    return numbers


def known_number(value: Value, role: str) -> Any:
    require(value.type.size == 1, f"{role} must be one number, not {value.type}")
    return _contents(value, role).item()


def known_length(value: Value, role: str) -> int:
    if not isinstance(length := value.type.size, int):
        raise UnsupportedError(
            f"the length of {role} decides a rank, but is {length}. "
            "Fix it with `dims`, or give the inputs that it depends on as `constants`."
        )
    require(length <= _LONGEST_LIST, f"{role} has {length} entries")
    return length


def _contents(value: Value, role: str) -> Array:
    if value.type.size == 0:
        return np.empty(0, value.dtype)
    if ops.is_known(value) and (array := ops.contents(value)).dtype != object:
        return array
    sources = [node.op for node in unvisited([value])]
    if inputs := [op.label for op in sources if isinstance(op, Input)]:
        raise NeedsConstants(role, inputs)
    if parameters := {op.label for op in sources if isinstance(op, Parameter)}:
        raise NeedsParameters(role, parameters)
    raise UnsupportedError(
        f"{role} must be known when compiling, but is computed from sizes. "
        "Fix those with `dims` or `constants`."
    )


def with_shape(x: Value, shape: Sequence[Dim | None], role: str) -> Value:
    """`conform` for all axes. One that is `None` may have any size."""
    wanted = ", ".join("any" if size is None else str(size) for size in shape)
    problem = f"{role} must have shape [{wanted}], not {list(x.shape)}"
    require(x.rank == len(shape), problem)
    for axis, size in enumerate(shape):
        x = x if size is None else conform(x, axis, size, problem)
    return x


def one_number(x: Value, role: str) -> Value:
    require(x.type.size == 1, f"{role} must be one number, not {x.type}")
    return ops.reshape(x, ())
