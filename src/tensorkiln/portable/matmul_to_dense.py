"""`[..., M, K] x [K, N]` is one dense product over all the rows, whatever the leading axes."""

from tensorkiln import ops
from tensorkiln.graph import (
    Constant,
    Parameter,
    Value,
    rule,
    rule_pass,
)
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.rules.views import drop_unchanged, merge_reshapes
from tensorkiln.symbolic import product


@rule(ops.BatchMatmul)
def shared_right_operand_is_dense(value: Value) -> Value | None:
    left, right = value.operands
    if (matrix := _shared_matrix(right)) is None:
        return None
    rows = ops.reshape(left, (product(left.shape[:-1]), left.shape[-1]))
    return ops.reshape(ops.dense(rows, ops.reshape(matrix, right.shape[-2:])), value.shape)


def _shared_matrix(right: Value) -> Value | None:
    """A run-time batch of one is left alone: it may be the single head of an attention."""
    match right:
        case Value(ops.Broadcast() | ops.Reshape(), [source]) if source.rank == 2:
            shared = source
        case Value(ops.Broadcast(), [source]):
            shared = source
        case _ if right.rank == 2 or isinstance(right.op, Constant | Parameter):
            shared = right
        case _:
            return None
    is_one_matrix = product(shared.shape[:-2]) == 1 and shared.shape[-2:] == right.shape[-2:]
    return shared if is_one_matrix else None


matmul_to_dense = rule_pass(
    "matmul_to_dense",
    "make one product of all rows that share a weight",
    [shared_right_operand_is_dense, drop_unchanged, merge_reshapes, fold_constant],
)
