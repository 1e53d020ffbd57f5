"""Integer algebra for tensor dimensions and loop indices."""

from tensorkiln.symbolic.arithmetic import (
    broadcast_size,
    ceil_div,
    clamp,
    maximum,
    minimum,
    substitute,
    typical,
    upper_bound,
)
from tensorkiln.symbolic.bounds import interval, provably_equal, provably_le
from tensorkiln.symbolic.conditions import Condition
from tensorkiln.symbolic.indexing import (
    LARGEST_SIZE,
    Index,
    Shape,
    flatten,
    product,
    rejoin,
    unflatten,
)
from tensorkiln.symbolic.polynomial import (
    Atom,
    Dim,
    Function,
    Polynomial,
    Symbol,
    as_symbol,
    from_atom,
    render,
    split_linear,
    symbol,
    symbols_in,
)

__all__ = [
    "LARGEST_SIZE",
    "Atom",
    "Condition",
    "Dim",
    "Function",
    "Index",
    "Polynomial",
    "Shape",
    "Symbol",
    "as_symbol",
    "broadcast_size",
    "ceil_div",
    "clamp",
    "flatten",
    "from_atom",
    "interval",
    "maximum",
    "minimum",
    "product",
    "provably_equal",
    "provably_le",
    "rejoin",
    "render",
    "split_linear",
    "substitute",
    "symbol",
    "symbols_in",
    "typical",
    "unflatten",
    "upper_bound",
]
