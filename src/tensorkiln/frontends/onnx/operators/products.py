"""Matrix products."""

import math
from collections import Counter
from functools import partial
from itertools import combinations

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, is_float
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import broadcast_to, with_shape
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.convolution import conv, conv_transpose
from tensorkiln.frontends.shared.matrices import determinant
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Dim, broadcast_size, product, typical

converts("Conv")(conv)
converts("ConvTranspose")(conv_transpose)
converts("Det")(determinant)
converts("MatMul")(matmul)


@converts("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    require(a.rank and b.rank == 2, f"cannot multiply {a.type} by {b.type}")
    left = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    right = ops.move_axis(b, -1, -2) if transB else b
    result = _scaled(matmul(left, right), alpha)
    if c is None or beta == 0:
        return result
    return compute("add", result, broadcast_to(_scaled(c, beta), result.shape))


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    wide = x if is_float(x.dtype) else ops.cast(x, FLOAT64)
    return ops.cast(compute("mul", wide, factor), x.dtype)


@converts("Einsum")
def einsum(first: Value, *others: Value, equation: str) -> Value:
    """Each step is one batched product, of the two operands whose product shrinks them most."""
    terms, wanted = _parse_equation(equation, [x.rank for x in (first, *others)])
    left = list(map(_diagonals, (first, *others), terms))
    while len(left) > 1:
        pair = min(combinations(range(len(left)), 2), key=partial(_cost, left, wanted))
        (a, in_a), (b, in_b), needed = left[pair[0]], left[pair[1]], _needed(left, wanted, pair)
        a, in_a = _sum_out(a, in_a, needed + in_b)
        left[pair[0]] = _contract(a, in_a, *_sum_out(b, in_b, needed + in_a), needed)
        del left[pair[1]]
    x, held = _sum_out(*left[0], wanted)
    return ops.transpose(x, map(held.index, wanted))


def _needed(left: list[tuple[Value, str]], wanted: str, pair: tuple[int, int]) -> str:
    return wanted + "".join(held for at, (_, held) in enumerate(left) if at not in pair)


def _cost(left: list[tuple[Value, str]], wanted: str, pair: tuple[int, int]) -> tuple[int, int]:
    """How many more elements there are after this step, and its multiplications."""
    chosen, needed = [left[at] for at in pair], _needed(left, wanted, pair)
    axes = (axis for x, held in chosen for axis in zip(map(typical, x.shape), held))
    sizes = {letter: size for size, letter in sorted(axes)}
    result = math.prod(size for letter, size in sizes.items() if letter in needed)
    return result - sum(typical(x.type.size) for x, _ in chosen), math.prod(sizes.values())


def _parse_equation(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """One letter an axis. Those under an ellipsis get characters below 'A', by their distance."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    problem = f"equation {equation!r} does not fit operands of ranks {ranks}"
    require(len(terms) == len(ranks), problem)
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks)]
    spare = "".join(map(chr, range(max(hidden))))
    if not arrow:
        counts = Counter(given.replace("...", "").replace(",", ""))
        wanted = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    terms = [term.replace("...", spare[len(spare) - n :]) for term, n in zip(terms, hidden)]
    wanted = wanted.replace("...", spare)
    require(list(map(len, terms)) == ranks and set(wanted) <= set("".join(terms)), problem)
    require(len(set(wanted)) == len(wanted), problem)
    return terms, wanted


def _diagonals(x: Value, term: str) -> tuple[Value, str]:
    """Where a letter comes twice."""
    letters = "".join(dict.fromkeys(term))
    if letters == term:
        return x, term
    x = with_shape(x, [x.shape[term.index(letter)] for letter in term], f"operand {term!r}")
    shape = [x.shape[term.index(letter)] for letter in letters]
    return ops.gather(x, [ops.iota(shape, letters.index(letter)) for letter in term]), letters


def _sum_out(x: Value, held: str, needed: str) -> tuple[Value, str]:
    summed = ops.reduce(
        "add", x, [axis for axis, letter in enumerate(held) if letter not in needed]
    )
    kept = [axis for axis, letter in enumerate(held) if letter in needed]
    return ops.reshape(summed, (x.shape[axis] for axis in kept)), "".join(
        held[axis] for axis in kept
    )


def _contract(a: Value, in_a: str, b: Value, in_b: str, needed: str) -> tuple[Value, str]:
    batch = [letter for letter in in_a if letter in in_b and letter in needed]
    depth = [letter for letter in in_a if letter in in_b and letter not in needed]
    rows = [letter for letter in in_a if letter not in in_b]
    columns = [letter for letter in in_b if letter not in in_a]
    sizes: dict[str, Dim] = {}
    for letter, size in zip(in_a + in_b, a.shape + b.shape):
        sizes[letter] = broadcast_size(size, sizes.get(letter, 1))

    def as_matrices(x: Value, held: str, down: list[str], across: list[str]) -> Value:
        x = broadcast_to(x, tuple(sizes[letter] for letter in held))
        x = ops.transpose(x, map(held.index, batch + down + across))
        plane = (product(sizes[letter] for letter in part) for part in (down, across))
        return ops.reshape(x, (*x.shape[: len(batch)], *plane))

    result = ops.batch_matmul(
        as_matrices(a, in_a, rows, depth), as_matrices(b, in_b, depth, columns)
    )
    letters = "".join(batch + rows + columns)
    return ops.reshape(result, (sizes[letter] for letter in letters)), letters
