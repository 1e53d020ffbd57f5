"""A small block of vectors times a constant matrix along each of its axes, as Winograd needs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorkiln.base.dtypes import FLOAT32, Array
from tensorkiln.codegen.loop import Builder, Expr, Pointer
from tensorkiln.codegen.loop.expressions import fma
from tensorkiln.symbolic import Dim, Index, Shape, flatten, unflatten

_Term: TypeAlias = tuple[float, Expr]


def transform(
    k: Builder,
    matrices: Sequence[Array],
    lanes: int,
    load: Callable[[Index], Expr],
    store: Callable[[Dim, Expr], None],
) -> None:
    """Multiply by each matrix along its axis. `store` takes a row-major position."""
    shape = [matrix.shape[1] for matrix in matrices]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    for axis in axes:
        matrix, others = matrices[axis], (*shape[:axis], 1, *shape[axis + 1 :])
        shape[axis] = len(matrix)
        between = k.local("half", FLOAT32, math.prod(shape) * lanes) if axis != axes[-1] else None
        with k.loop(math.prod(others), "e") as number:
            at = unflatten(number, others)
            line = [(*at[:axis], step, *at[axis + 1 :]) for step in range(max(matrix.shape))]
            inputs = [k.let(load(each)) for each in line[: matrix.shape[1]]]
            for each, value in zip(line, _weighted_sums(k, matrix, inputs)):
                position = flatten(each, tuple(shape))
                if between:
                    k.store(between, position * lanes, value)
                else:
                    store(position, value)
        if between:
            load = partial(_load_from, k, between, tuple(shape), lanes)


def _load_from(k: Builder, pointer: Pointer, shape: Shape, lanes: int, at: Index) -> Expr:
    return k.load(pointer, flatten(at, shape) * lanes, lanes)


def _weighted_sums(k: Builder, matrix: Array, values: Sequence[Expr]) -> Iterator[Expr]:
    """The points come in pairs of opposite sign, so rows have partial sums in common.

    On the way in, those are the even and the odd terms. On the way out, they are the pairs.
    """
    is_square = len(matrix) == len(values)
    for row in matrix:
        parts: defaultdict[int, list[_Term]] = defaultdict(list)
        for at in np.flatnonzero(np.abs(row) > 1e-9).tolist():
            parts[at % 2 if is_square else (at + 1) // 2].append((float(row[at]), values[at]))
        scaled = []
        for terms in parts.values():
            scale = terms[-1][0]
            plain = tuple((round(factor / scale, 12), x) for factor, x in terms)
            scaled.append((scale, k.remember(plain, partial(_sum, plain))))
        yield _sum(scaled)


def _sum(terms: Sequence[_Term]) -> Expr:
    (factor, total), *others = sorted(terms, key=lambda term: not math.isclose(term[0], 1))
    total = total if math.isclose(factor, 1) else total * factor
    for factor, x in others:
        if math.isclose(abs(factor), 1):
            total = total + x if factor > 0 else total - x
        else:
            total = fma(x, factor, total)
    return total
