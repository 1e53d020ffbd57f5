"""Graph to Graph. A graph holds only what its outputs reach, so dead code needs no pass."""

from tensorkiln.codegen.fuse import fuse
from tensorkiln.cpu.passes.concat_in_place import concat_in_place
from tensorkiln.cpu.passes.pack_weights import pack_weights
from tensorkiln.cpu.passes.winograd import winograd
from tensorkiln.graph import Rule, RuleLog, rule
from tensorkiln.portable.combine_parallel_batch_matmul import combine_parallel_batch_matmul
from tensorkiln.portable.combine_parallel_conv import combine_parallel_conv
from tensorkiln.portable.combine_parallel_dense import combine_parallel_dense
from tensorkiln.portable.common_subexpressions import merge_common_subexpressions
from tensorkiln.portable.dynamic_to_static import dynamic_to_static
from tensorkiln.portable.expand_conv_transpose import expand_conv_transpose
from tensorkiln.portable.fold_constants import fold_constants
from tensorkiln.portable.fold_scale_axis import fold_scale_axis
from tensorkiln.portable.integer_products import integer_products
from tensorkiln.portable.layout import layout
from tensorkiln.portable.listing import OPTIONAL
from tensorkiln.portable.matmul_to_dense import matmul_to_dense
from tensorkiln.portable.simplify import RULES, simplify
from tensorkiln.portable.spell_narrow_casts import spell_narrow_casts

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
