"""Ensembles of decision trees."""

from dataclasses import dataclass

import numpy as np

from tensorkiln.base import scalars
from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Op, TensorType

COLUMN, LIMIT, NEXT, LEAF, FIELDS = range(5)
"""The fields of a node, and their number."""


@dataclass(frozen=True)
class Forest(Op):
    """For integer keys [rows, columns], the leaves that groups of trees reach, combined.

    The further operands are the nodes [count, FIELDS], the depths [groups, bundles] and the leaves
    [count, width]. A bundle has `trees` trees, and the first nodes are their roots. A step goes to
    the node at the offset `NEXT`, or to the one after it if the key in `COLUMN` is above `LIMIT`. A
    leaf leads to itself, and only a leaf has a `LEAF` that is not negative.
    """

    combine: str
    trees: int

    def infer(
        self, keys: TensorType, nodes: TensorType, depths: TensorType, leaves: TensorType
    ) -> TensorType:
        assert keys.dtype == nodes.dtype and nodes.shape[1] == FIELDS
        return leaves.with_shape((keys.shape[0], depths.shape[0], leaves.shape[1]))

    def evaluate(self, keys: Array, nodes: Array, depths: Array, leaves: Array) -> Array:
        at = np.tile(np.arange(depths.size * self.trees), (len(keys), 1))
        for _ in range(depths.max()):
            is_above = np.take_along_axis(keys, nodes[at, COLUMN], 1) > nodes[at, LIMIT]
            at = nodes[at, NEXT] // FIELDS + is_above
        shape = len(keys), len(depths), depths.shape[1] * self.trees, leaves.shape[1]
        reached = leaves[nodes[at, LEAF]].reshape(shape)
        return np.asarray(scalars.REDUCTIONS[self.combine].accumulate(reached, 2)[:, :, -1])
