"""Matrix products."""

from collections import Counter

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
from tensorkiln.symbolic import Dim, broadcast_size, product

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
    """Operands are multiplied from left to right, each pair as one batched product."""
    terms, wanted = _parse_equation(equation, [x.rank for x in (first, *others)])
    operands, terms = map(list, zip(*map(_diagonals, (first, *others), terms)))
    x, held = operands[0], terms[0]
    for at, other in enumerate(operands[1:], 1):
        needed = wanted + "".join(terms[at + 1 :])
        x, held = _sum_out(x, held, needed + terms[at])
        x, held = _contract(x, held, *_sum_out(other, terms[at], needed + held), needed)
    x, held = _sum_out(x, held, wanted)
    return ops.transpose(x, map(held.index, wanted))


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
