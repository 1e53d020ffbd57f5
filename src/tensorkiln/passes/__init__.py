"""Graph to Graph. A graph holds only what its outputs reach, so dead code needs no pass."""

from tensorkiln.passes.common_subexpressions import merge_common_subexpressions
from tensorkiln.passes.dynamic_to_static import dynamic_to_static
from tensorkiln.passes.fold_constants import fold_constants
from tensorkiln.passes.fuse import fuse
from tensorkiln.passes.matmul_to_dense import matmul_to_dense
from tensorkiln.passes.pack_weights import pack_weights
from tensorkiln.passes.simplify import simplify

__all__ = [
    "dynamic_to_static",
    "fold_constants",
    "fuse",
    "matmul_to_dense",
    "merge_common_subexpressions",
    "pack_weights",
    "simplify",
]
