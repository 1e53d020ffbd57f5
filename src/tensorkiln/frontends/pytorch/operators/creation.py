"""Tensors made from a few numbers, and numbers taken from tensors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import fx

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, INT64, DType, is_float
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.formula import Term, call, number, positions, total, where
from tensorkiln.frontends.pytorch.numbers import Number, as_term
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, Shape, maximum


@converts("full full_like fill", sees="narrow")
def full(_: object, fill: Number, *, to: DType, shape: Shape) -> Value:
    for size in shape:
        fill = ops.assume(as_term(fill, to).value, Condition.at_most(0, size), "a size is negative")
    return as_term(fill, to).spread(shape)


@converts(
    "empty empty_strided empty_like empty_permuted new_empty new_empty_strided", sees="narrow"
)
def empty(*_: object, to: DType, shape: Shape) -> Value:
    return full(None, 0, to=to, shape=shape)


@converts("scalar_tensor", sees="narrow")
def scalar_tensor(x: Number, *, to: DType) -> Term:
    return as_term(x, to)


@converts("arange")
def arange(*given: Number, to: DType, shape: Shape) -> Term:
    """PyTorch has worked its length out, and computes the elements in 64 bits."""
    start, _, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    exact = FLOAT64 if is_float(to) else INT64
    count = maximum(shape[0], 0)
    if (start, step) == (0, 1):
        return positions(count)
    return positions(count, 0, exact) * as_term(step, exact) + as_term(start, exact)


def _cosine_window(terms: Sequence[float], length: Dim, is_periodic: bool = True) -> Term:
    angles = positions(length, 0, FLOAT64) * (2 * math.pi) / maximum(length - 1 + is_periodic, 1)
    window = total(call("cos", angles * at) * weight for at, weight in enumerate(terms))
    return where(number(length).equals(1), 1, window)


@converts("hamming_window")
def hamming_window(
    length: Dim, is_periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> Term:
    return _cosine_window([alpha, -beta], length, is_periodic)


converts("blackman_window")(partial(_cosine_window, [0.42, -0.5, 0.08]))


@converts("prims.iota")
def iota(length: Dim, start: Dim, step: Dim, _: bool) -> Term:
    return positions(length) * step + start


@converts("_local_scalar_dense")
def item(x: Value) -> Value:
    return ops.cast(ops.reshape(x, ()), FLOAT64 if is_float(x.dtype) else INT64)


converts("sym_size.int", sees="narrow")(lambda x, axis: x.shape[axis])
converts("sym_numel", sees="narrow")(lambda x: x.type.size)
converts("sym_size.int", sees="complex")(lambda z, axis: z.real.shape[axis])


@converts("sym_stride.int sym_storage_offset", sees="narrow")
def layout_number(*_: object, node: fx.Node, importer: Any) -> Dim:
    if (size := importer.sizes.of(node.meta["val"])) is None:
        raise UnsupportedError("it asks for a stride that is not known. Call .contiguous() first.")
    found: Dim = size
    return found
