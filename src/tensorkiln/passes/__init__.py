"""Graph to Graph. A graph holds only what its outputs reach, so dead code needs no pass."""

from tensorkiln.graph import Rule, RuleLog, rule
from tensorkiln.passes.combine_parallel_batch_matmul import combine_parallel_batch_matmul
from tensorkiln.passes.combine_parallel_conv import combine_parallel_conv
from tensorkiln.passes.combine_parallel_dense import combine_parallel_dense
from tensorkiln.passes.common_subexpressions import merge_common_subexpressions
from tensorkiln.passes.concat_in_place import concat_in_place
from tensorkiln.passes.dynamic_to_static import dynamic_to_static
from tensorkiln.passes.expand_conv_transpose import expand_conv_transpose
from tensorkiln.passes.fold_constants import fold_constants
from tensorkiln.passes.fold_scale_axis import fold_scale_axis
from tensorkiln.passes.fuse import fuse
from tensorkiln.passes.integer_products import integer_products
from tensorkiln.passes.layout import layout
from tensorkiln.passes.listing import OPTIONAL
from tensorkiln.passes.matmul_to_dense import matmul_to_dense
from tensorkiln.passes.pack_weights import pack_weights
from tensorkiln.passes.simplify import RULES, simplify
from tensorkiln.passes.spell_narrow_casts import spell_narrow_casts
from tensorkiln.passes.winograd import winograd

__all__ = [
    "OPTIONAL",
    "RULES",
    "Rule",
    "RuleLog",
    "combine_parallel_batch_matmul",
    "combine_parallel_conv",
    "combine_parallel_dense",
    "concat_in_place",
    "dynamic_to_static",
    "expand_conv_transpose",
    "fold_constants",
    "fold_scale_axis",
    "fuse",
    "integer_products",
    "layout",
    "matmul_to_dense",
    "merge_common_subexpressions",
    "pack_weights",
    "rule",
    "simplify",
    "spell_narrow_casts",
    "winograd",
]
