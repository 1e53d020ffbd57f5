"""The passes that are right for every device.

Every build starts with `PORTABLE`. The other passes here wait until external back ends have taken
their share, so each device lists those that it wants.
"""

from tensorkiln.portable.common_subexpressions import merge_common_subexpressions
from tensorkiln.portable.continuations import spell_continuations
from tensorkiln.portable.fold_constants import fold_constants
from tensorkiln.portable.integer_products import integer_products
from tensorkiln.portable.layout import layout
from tensorkiln.portable.loops import tidy_loops
from tensorkiln.portable.matmul_to_dense import matmul_to_dense
from tensorkiln.portable.simplify import simplify

PORTABLE = (
    spell_continuations,
    tidy_loops,
    integer_products,
    fold_constants,
    layout,
    simplify,
    matmul_to_dense,
    merge_common_subexpressions,
)
