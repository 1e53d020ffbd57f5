"""Matrix products."""

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, common_shape, conform
from tensorkiln.graph import Value


def matmul(a: Value, b: Value) -> Value:
    """A vector is a matrix whose extra axis is dropped from the result."""
    problem = f"cannot multiply {list(a.shape)} by {list(b.shape)}"
    require(a.rank and b.rank, problem)
    left = a if a.rank > 1 else ops.reshape(a, (1, *a.shape))
    right = b if b.rank > 1 else ops.reshape(b, (*b.shape, 1))
    left = conform(left, -1, right.shape[-2], problem)
    batch = common_shape(left.shape[:-2], right.shape[:-2])
    result = ops.batch_matmul(*(broadcast_to(x, batch + x.shape[-2:]) for x in (left, right)))
    return ops.reshape(result, batch + a.shape[-2:-1] + (b.shape[-1:] if b.rank > 1 else ()))
