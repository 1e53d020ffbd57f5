"""The discrete Fourier transform of each row, in O(n log n) for every n.

A known length is cut into factors that are small enough for a matrix product. A large prime
becomes a convolution whose length is a power of two (Bluestein), and so does a length that is not
known, unless it turns out to be one itself.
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
        return _of_any_length(x, scope)
    if length <= _LARGEST_FACTOR:
        return _by_matrix(x)
    factors = [each for each in range(2, _LARGEST_FACTOR + 1) if length % each == 0]
    if not factors:
        return _by_convolution(
            x, 1 << (2 * length - 2).bit_length(), partial(transform, scope=scope)
        )
    return _by_factors(x, min(factors, key=lambda each: abs(each * each - length)), scope)


def _of_any_length(x: Complex, scope: Scope) -> Complex:
    length, parts = x.real.shape[1], scope.settle(x.real.value, x.imag.value)

    def at_least(least: Dim, inner: Scope) -> tuple[Dim, Callable[[Complex], Complex]]:
        doubling = Term(ops.constant(2 ** np.arange(48))) < least
        (stages,) = inner.sizes(doubling.to(INT64).reduce("add", 0).value, "the stages")
        (size,) = inner.sizes(call("shift_left", number(1), stages).value, "the length", low=1)
        return size, partial(_by_halving, stages=stages, scope=inner)

    def directly(inner: Scope) -> list[Value]:
        done = at_least(length, inner)[1](Complex(*map(Term, parts)))
        return [done.real.value, done.imag.value]

    def by_convolution(inner: Scope) -> list[Value]:
        done = _by_convolution(Complex(*map(Term, parts)), *at_least(2 * length - 1, inner))
        return [done.real.value, done.imag.value]

    is_power = call("bit_and", number(length), length - 1).equals(0) & (number(length) > 1)
    return Complex(*map(Term, scope.branch(is_power.value, directly, by_convolution)))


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
    """Stockham's passes for a power of two. Each joins the spectra of twice as many samples."""
    (rows, size), dtype = x.real.shape, x.real.value.dtype
    angles = (positions(size // 2).to(FLOAT64) / size * (-2 * math.pi)).to(dtype)
    roots = scope.settle(call("cos", angles).value, call("sin", angles).value)

    def one_pass(inner: Scope, stage: Dim, state: Sequence[Value]) -> list[Value]:
        powers = call("shift_left", number(1), Term(ops.dims([stage, stages - 1 - stage])))
        done, left = inner.sizes(powers.value, "the stage", low=1)
        even, odd = (
            Complex(*(Term(part).reshape(done, 2, left * rows).part(1, at) for part in state))
            for at in (0, 1)
        )
        turned = odd * Complex(*(Term(x).reshape(done, 1, left).part(2, 0) for x in roots))
        signs = Term(ops.constant([1, -1], dtype)).reshape(2, 1, 1, 1)
        pairs = (even.real, turned.real), (even.imag, turned.imag)
        return [(a + signs * b).reshape(size, rows).value for a, b in pairs]

    start = [ops.move_axis(part.value, 0, 1) for part in (x.real, x.imag)]
    return Complex(
        *(Term(ops.move_axis(part, 0, 1)) for part in scope.loop(stages, start, one_pass))
    )
