"""The discrete Fourier transform of each row, in O(n log n) for every n.

A known length is cut into factors that are small enough for a matrix product. A large prime, or a
length that is not known, becomes a convolution whose length is a power of two (Bluestein).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, INT64, DType
from tensorkiln.frontends.formula import Term, call, joined, number, positions, taken, where
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value
from tensorkiln.symbolic import Dim

_LARGEST_FACTOR = 64


@dataclass(frozen=True)
class Complex:
    real: Term
    imag: Term

    @staticmethod
    def turn(numerator: Term, denominator: Dim | Term, dtype: DType) -> Complex:
        """That fraction of a whole turn, clockwise."""
        size = denominator if isinstance(denominator, Term) else number(denominator)
        angle = (numerator % size).to(FLOAT64) / size.to(FLOAT64) * (-2 * math.pi)
        return Complex(call("cos", angle).to(dtype), call("sin", angle).to(dtype))

    @staticmethod
    def of_pairs(pairs: Term) -> Complex:
        return Complex(*(pairs.part(-1, at).reshape(*pairs.shape[:-1]) for at in (0, 1)))

    def as_pairs(self) -> Term:
        return joined([part.reshape(*part.shape, 1) for part in (self.real, self.imag)], -1)

    def each(self, change: Callable[[Term], Term]) -> Complex:
        return Complex(change(self.real), change(self.imag))

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __mul__(self, other: Complex) -> Complex:
        real = self.real * other.real - self.imag * other.imag
        return Complex(real, self.real * other.imag + self.imag * other.real)


def mirrored(half: Complex) -> Complex:
    """The whole spectrum of a real signal."""
    at = positions(size := half.real.shape[1])
    other = number(size) - at
    whole = half.each(lambda part: taken(part.value, [call("min", at, other)], 1))
    return Complex(whole.real, where(other < at, -whole.imag, whole.imag))


def transform(x: Complex, scope: Scope) -> Complex:
    """Of [rows, length]."""
    length = x.real.shape[1]
    if not isinstance(length, int):
        doubling = Term(ops.constant(2 ** np.arange(48))) < 2 * length - 1
        (stages,) = scope.sizes(doubling.to(INT64).reduce("add", 0).value, "the stages")
        (size,) = scope.sizes(call("shift_left", number(1), stages).value, "the length", low=1)
        return _by_convolution(x, size, partial(_by_halving, stages=stages, scope=scope))
    if length <= _LARGEST_FACTOR:
        return _by_matrix(x)
    factors = [each for each in range(2, _LARGEST_FACTOR + 1) if length % each == 0]
    if not factors:
        return _by_convolution(
            x, 1 << (2 * length - 2).bit_length(), partial(transform, scope=scope)
        )
    return _by_factors(x, min(factors, key=lambda each: abs(each * each - length)), scope)


def _by_matrix(x: Complex) -> Complex:
    length, dtype = x.real.shape[1], x.real.value.dtype
    matrix = Complex.turn(positions(length, 1) * positions(length), length, dtype)

    def times(a: Term, b: Term) -> Term:
        return Term(ops.dense(a.value, b.value))

    real, imag = times(x.real, matrix.real), times(x.real, matrix.imag)
    if ops.literal(x.imag.value) == 0:
        return Complex(real, imag)
    return Complex(real - times(x.imag, matrix.imag), imag + times(x.imag, matrix.real))


def _by_factors(x: Complex, first: int, scope: Scope) -> Complex:
    """Cooley and Tukey's step: columns, a twiddle, rows."""
    (rows, length), dtype = x.real.shape, x.real.value.dtype
    second = length // first

    def transposed(height: Dim, width: Dim, part: Term) -> Term:
        if ops.literal(part.value) == 0:
            return Term(ops.full((rows * width, height), 0, dtype))
        return Term(ops.move_axis(part.reshape(rows, height, width).value, 1, 2)).reshape(
            rows * width, height
        )

    columns = _by_matrix(x.each(partial(transposed, first, second)))
    twiddles = Complex.turn(positions(second, 1) * positions(first), length, dtype)
    turned = columns.each(lambda part: part.reshape(rows, second, first)) * twiddles
    done = transform(turned.each(partial(transposed, second, first)), scope)
    return done.each(lambda part: transposed(first, second, part).reshape(rows, length))


def _by_convolution(x: Complex, size: Dim, of_size: Callable[[Complex], Complex]) -> Complex:
    length, dtype = x.real.shape[1], x.real.value.dtype
    period, at = call("max", number(2 * length), 1), positions(size).reshape(1, size)
    chirp = Complex.turn(positions(length) * positions(length), period, dtype)
    distance = call("min", at, number(size) - at)
    zero = ops.constant(0, dtype)
    padded = (x * chirp).each(lambda part: Term(ops.pad(part.value, 1, 0, size - length, zero)))
    spectrum = of_size(padded) * of_size(
        Complex.turn(distance * distance, period, dtype).conjugate()
    )
    convolved = of_size(spectrum.conjugate()).conjugate()
    cut = convolved.each(lambda part: Term(ops.pad(part.value, 1, 0, length - size, zero)) / size)
    return cut * chirp


def _by_halving(x: Complex, stages: Dim, scope: Scope) -> Complex:
    """Stockham's passes for a power of two, with the rows along the vectors."""
    size, dtype = x.real.shape[1], x.real.value.dtype
    roots = Complex.turn(positions(size, 1), size, dtype).each(
        lambda part: Term(*scope.settle(part.value))
    )

    def one_pass(_: Scope, stage: Dim, state: Sequence[Value]) -> list[Value]:
        at, half = positions(size), call("shift_left", number(1), stage)
        within = at % (half * 2)
        source = (at - within) / 2 + where(within < half, within, within - half)
        root = roots.each(lambda part: taken(part.value, [within * (number(size // 2) / half)]))
        even, odd = (
            Complex(*(taken(part, [source + shift]) for part in state)) for shift in (0, size // 2)
        )
        turned = odd * root
        return [(even.real + turned.real).value, (even.imag + turned.imag).value]

    start = [ops.move_axis(part.value, 0, 1) for part in (x.real, x.imag)]
    return Complex(
        *(Term(ops.move_axis(part, 0, 1)) for part in scope.loop(stages, start, one_pass))
    )
