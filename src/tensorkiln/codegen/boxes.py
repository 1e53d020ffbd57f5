"""The test that `Suppress` makes of two boxes."""

from collections.abc import Sequence

from tensorkiln.codegen.loop import Builder, Expr
from tensorkiln.codegen.loop.expressions import operate


def overlap(k: Builder, a: Sequence[Expr], b: Sequence[Expr]) -> Expr:
    """Intersection over union. A box is its two low edges and its two high ones."""
    shared = [operate(end, *pair) for end, *pair in zip(("max", "max", "min", "min"), a, b)]
    both = k.let(_area(shared))
    return operate("select", operate("less", 0, both), both / (_area(a) + _area(b) - both), 0)


def _area(box: Sequence[Expr]) -> Expr:
    return operate("greater_of", 0, box[2] - box[0]) * operate("greater_of", 0, box[3] - box[1])
