"""GridSample, AffineGrid and DeformConv."""

from tensorkiln.errors import require
from tensorkiln.frontends.conventions import with_shape
from tensorkiln.frontends.formula import Term, positions
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.sampling import (
    deform_conv,
    grid_sample,
)
from tensorkiln.graph import Value
from tensorkiln.symbolic import maximum

converts("DeformConv")(deform_conv)
converts("GridSample")(grid_sample)


@converts("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0, scope: Scope) -> Value:
    sizes = scope.sizes(size, "the size")
    require(len(sizes) in (4, 5), f"the size has {len(sizes)} entries, not 4 or 5")
    rank = len(sizes) - 2
    matrix = Term(with_shape(theta, (sizes[0], rank, rank + 1), "theta"))
    columns = [matrix.part(2, at).reshape(sizes[0], *[1] * rank, rank) for at in range(rank + 1)]
    grid = columns[-1]
    for at, length in enumerate(reversed(sizes[2:])):
        twice = positions(length, at + 1, theta.dtype) * 2
        unit = twice / maximum(length - 1, 1) if align_corners else (twice + 1) / length
        grid += (unit - 1) * columns[at]
    return grid.value
