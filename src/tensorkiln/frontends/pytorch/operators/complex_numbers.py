"""A complex tensor is two real ones. These operators have a complex operand or result."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import fx

from tensorkiln import ops
from tensorkiln.base.dtypes import (
    BOOL,
    FLOAT64,
    DType,
)
from tensorkiln.frontends.conventions import (
    broadcast_to,
    common_shape,
)
from tensorkiln.frontends.formula import Term, call, number, positions, where
from tensorkiln.frontends.fourier import Complex, mirrored, transform
from tensorkiln.frontends.pytorch.numbers import as_term
from tensorkiln.frontends.pytorch.operators import movement, reductions
from tensorkiln.frontends.pytorch.registry import CONVERTERS, converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.graph import Value
from tensorkiln.symbolic import (
    Dim,
    Shape,
    product,
)

complex_form = partial(converts, sees="complex")


def _complex(x: Any, to: DType) -> Complex:
    if isinstance(x, Complex):
        return x.each(lambda part: part.to(to))
    real, imag = (
        as_term(each, to) for each in ((x.real, x.imag) if isinstance(x, complex) else (x, 0))
    )
    return Complex(real, Term(imag.spread(real.shape)))


def _plus(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def _polar(length: Term, angle: Term) -> Complex:
    return Complex(length * call("cos", angle), length * call("sin", angle))


def _squared_length(z: Complex) -> Term:
    """In float64, which the squares of float32 cannot overflow."""
    z = _complex(z, FLOAT64)
    return z.real * z.real + z.imag * z.imag


def _of_parts(function: Callable[..., Value], z: Complex, *others: Any, to: DType) -> Complex:
    return z.each(lambda part: Term(function(part.value, *others, to=to)))


complex_form("view_as_real view_as_real_copy")(Complex.as_pairs)
complex_form("view_as_complex view_as_complex_copy")(lambda x: Complex.of_pairs(Term(x)))
complex_form("complex")(
    lambda a, b: Complex(*(Term(broadcast_to(x, common_shape(a.shape, b.shape))) for x in (a, b)))
)
complex_form("polar")(lambda length, angle: _polar(Term(length), Term(angle)))
complex_form("_conj _conj_physical")(Complex.conjugate)
complex_form("neg")(lambda z: z.each(operator.neg))
complex_form("abs")(lambda z: call("sqrt", _squared_length(z)))
complex_form("angle")(lambda z: call("atan2", z.imag, z.real))
complex_form("exp")(lambda z: _polar(call("exp", z.real), z.imag))
complex_form("sum")(partial(_of_parts, CONVERTERS["sum"].function))
complex_form("mean")(partial(_of_parts, reductions.mean))


@complex_form("_to_copy prims.convert_element_type")
def convert(x: Any, *, to: DType, node: fx.Node) -> Complex | Term:
    if node.meta["val"].is_complex() or not isinstance(x, Complex):
        return _complex(x, to)
    return x.real.to(BOOL) | x.imag.to(BOOL) if to == BOOL else x.real


@complex_form("full full_like")
def full(_: object, fill: Any, *, to: DType, shape: Shape) -> Complex:
    return _complex(fill, to).each(lambda part: Term(part.spread(shape)))


@complex_form("add")
def add(a: Any, b: Any, alpha: Any, *, to: DType) -> Complex:
    return _plus(_complex(a, to), _complex(b, to) if alpha == 1 else multiply(b, alpha, to=to))


complex_form("sub")(lambda a, b, alpha, *, to: add(a, b, -alpha, to=to))


@complex_form("mul")
def multiply(a: Any, b: Any, *, to: DType) -> Complex:
    a, b = (a, b) if isinstance(b, Complex | complex) else (b, a)
    if isinstance(a, Complex | complex):
        return _complex(a, to) * _complex(b, to)
    return _complex(b, to).each(lambda part: part * as_term(a, to))


@complex_form("div.Tensor div.Scalar")
def divide(a: Any, b: Any) -> Complex:
    below = _complex(b, FLOAT64)
    return (_complex(a, FLOAT64) * below.conjugate()).each(
        lambda part: part / _squared_length(below)
    )


@complex_form("mm bmm matmul")
def product_of(a: Complex, b: Complex) -> Complex:
    rr, ri, ir, ii = (
        Term(matmul(x.value, y.value)) for x in (a.real, a.imag) for y in (b.real, b.imag)
    )
    return Complex(rr - ii, ri + ir)


@complex_form("constant_pad_nd")
def pad(z: Complex, pads: Sequence[Dim], fill: complex) -> Complex:
    return Complex(
        Term(movement.pad(z.real.value, pads, fill.real)),
        Term(movement.pad(z.imag.value, pads, fill.imag)),
    )


def _transformed(
    z: Complex, axis: int, norm: int, is_forward: bool, scope: Scope, size: Dim | None = None
) -> Complex:
    """With a `size`, it has half the spectrum of so many real numbers."""
    z = z.each(lambda part: Term(ops.move_axis(part.value, axis, -1)))
    *leading, length = z.real.shape
    rows = z.each(lambda part: part.reshape(product(leading), length))
    if size is not None:
        padded = rows.each(lambda part: Term(movement.pad(part.value, [0, size - length], 0)))
        rows, length = mirrored(padded), size
    found = transform(rows, scope) if is_forward else transform(rows.conjugate(), scope).conjugate()
    if norm:
        count = number(length, z.real.value.dtype)
        found = found.each(lambda part: part / (call("sqrt", count) if norm == 1 else count))
    return found.each(
        lambda part: Term(ops.move_axis(part.reshape(*leading, length).value, -1, axis))
    )


@complex_form("_fft_c2c")
def fft(z: Complex, axes: Sequence[int], norm: int, is_forward: bool, *, scope: Scope) -> Complex:
    for axis in axes:
        z = _transformed(z, axis, norm, is_forward, scope)
    return z


@complex_form("_fft_r2c")
def fft_of_reals(
    x: Value, axes: Sequence[int], norm: int, is_halved: bool, *, scope: Scope
) -> Complex:
    *others, last = axes
    z, size = _transformed(_complex(x, x.dtype), last, norm, True, scope), x.shape[last]
    is_real = (positions(size, x.rank - 1 - last) * 2 % size).equals(0)
    z = Complex(z.real, where(is_real, 0, z.imag))
    return fft(
        z.each(lambda part: part.part(last, 0, size // 2 + 1)) if is_halved else z,
        others,
        norm,
        True,
        scope=scope,
    )


@complex_form("_fft_c2r")
def fft_to_reals(z: Complex, axes: Sequence[int], norm: int, size: Dim, *, scope: Scope) -> Term:
    return _transformed(
        fft(z, axes[:-1], norm, False, scope=scope), axes[-1], norm, False, scope, size
    ).real
