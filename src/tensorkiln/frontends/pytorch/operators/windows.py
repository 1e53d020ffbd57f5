"""Convolutions and pools."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import fx

from tensorkiln import ops
from tensorkiln.base.scalars import identity_of
from tensorkiln.frontends.formula import Term, call, positions, taken, where
from tensorkiln.frontends.pytorch.arguments import each_axis, used_results
from tensorkiln.frontends.pytorch.registry import converts
from tensorkiln.frontends.shared import convolution, pooling
from tensorkiln.frontends.windows import Windows
from tensorkiln.graph import Value
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import Dim, ceil_div, maximum, product


@converts("convolution")
def convolve(
    x: Value,
    weight: Value,
    bias: Value | None,
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    is_transposed: bool,
    extras: Sequence[int],
    groups: int,
) -> Value:
    strides, pads, dilations, extras = (
        each_axis(each, x.rank - 2) for each in (strides, pads, dilations, extras)
    )
    function = (
        partial(convolution.conv_transpose, output_padding=extras)
        if is_transposed
        else convolution.conv
    )
    return function(
        x, weight, bias, dilations=dilations, group=groups, pads=pads * 2, strides=strides
    )


def _batched(x: Value, rank: int) -> Value:
    return ops.reshape(x, (1, *x.shape)[-rank - 2 :])


def _window(
    rank: int, taps: Sequence[int], strides: Sequence[int], pads: Sequence[int]
) -> dict[str, Any]:
    taps, strides, pads = (each_axis(each, rank) for each in (taps, strides or taps, pads))
    return {"kernel_shape": taps, "strides": strides, "pads": pads * 2}


def _max_pool(
    rank: int,
    x: Value,
    taps: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    ceil_mode: bool,
    *,
    node: fx.Node,
) -> list[Any]:
    """A position counts within its own channel."""
    peaks, *places = pooling.max_pool(
        _batched(x, rank),
        ceil_mode=ceil_mode,
        dilations=each_axis(dilations, rank),
        result_count=1 + (1 in used_results(node)),
        **_window(rank, taps, strides, pads),
    )
    return [peaks, *(Term(each) % product(x.shape[-rank:]) for each in places)]


def _average_pool(
    rank: int,
    x: Value,
    taps: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Value:
    x, window = _batched(x, rank), _window(rank, taps, strides, pads)
    if divisor is None:
        return pooling.average_pool(
            x, ceil_mode=ceil_mode, count_include_pad=counts_padding, **window
        )
    x, windows = Windows.given(
        window["kernel_shape"], "NOTSET", window["strides"], (), window["pads"]
    ).over(x, ceil_mode)
    return ops.move_axis(ops.compute("div", ops.pool("add", x, windows.axes), divisor), -1, 1)


def _adaptive_pool(combine: str, x: Value, counts: Sequence[Dim]) -> Value:
    """Windows of one size are a plain pool. Others go one axis after the other."""
    rank, sizes = len(counts), x.shape[-len(counts) :]
    if all(count == 1 for count in counts):
        axes = range(x.rank - rank, x.rank)
        return ops.mean(x, axes) if combine == "add" else ops.reduce(combine, x, axes)
    taps = [size // maximum(count, 1) for size, count in zip(sizes, counts)]
    if all(
        isinstance(n, int) and n and n * count == size
        for n, count, size in zip(taps, counts, sizes)
    ):
        window = _window(rank, concrete(taps), (), [0])
        if combine == "add":
            return pooling.average_pool(_batched(x, rank), **window)
        return pooling.max_pool(_batched(x, rank), result_count=1, **window)[0]
    for axis, count in enumerate(counts, x.rank - rank):
        x = _in_uneven_windows(combine, x, axis, count)
    return x


def _in_uneven_windows(combine: str, x: Value, axis: int, count: Dim) -> Value:
    size, after, parts = x.shape[axis], x.rank - axis - 1, maximum(count, 1)
    numbers = positions(count, 1)
    first, end = numbers * size / parts, (numbers * size + (size + parts - 1)) / parts
    places = first + positions(ceil_div(size, parts) + 1)
    inside = (places < end).reshape(*places.shape, *[1] * after)
    seen = where(
        inside, taken(x, [call("min", places, size - 1)], axis), identity_of(combine, x.dtype)
    )
    found = seen.reduce(combine, axis + 1)
    if combine == "add":
        found /= (end - first).to(x.dtype).reshape(count, 1, *[1] * after)
    return found.reshape(*x.type.with_axis(axis, count).shape).value


for rank in (2, 3):
    converts(f"max_pool{rank}d_with_indices")(partial(_max_pool, rank))
    converts(f"avg_pool{rank}d")(partial(_average_pool, rank))
    converts(f"_adaptive_avg_pool{rank}d")(partial(_adaptive_pool, "add"))
    converts(f"adaptive_max_pool{rank}d")(lambda x, counts: [_adaptive_pool("max", x, counts)])
