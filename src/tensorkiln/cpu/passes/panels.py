"""A weight matrix as the panels of a kernel."""

from tensorkiln import ops
from tensorkiln.codegen.panels import pack
from tensorkiln.graph import Value, apply
from tensorkiln.symbolic import Dim, round_up


def in_panels(matrix: Value, groups: Dim, width: int) -> Value:
    """Each group of its columns starts a panel."""
    if groups != 1:
        depth, columns = matrix.shape[0], matrix.shape[1] // groups
        by_group, padded = ops.reshape(matrix, (depth, groups, columns)), round_up(columns, width)
        extended = apply(ops.Extend(2, 0, padded, "edge"), by_group)
        matrix = ops.reshape(extended, (depth, groups * padded))
    return ops.deferred(pack(matrix, width))
