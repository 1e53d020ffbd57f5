"""Layers that PyTorch has no decomposition for, or only a wrong one or one that fixes sizes."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tensorkiln.errors import UnsupportedError

aten: Any = torch.ops.aten


@torch.library.custom_op("tensorkiln::recur", mutates_args=())
def recur(
    kind: str, given: Tensor, first: list[Tensor], weights: list[Tensor], backwards: bool
) -> list[Tensor]:
    """One direction of one layer. It gives all hidden states, and then the last states.

    `given` is the input's part of the gates. The weights are the recurrent ones, their bias, and
    any projection.
    """
    recurrent, bias, *projection = weights
    plain = [torch.eye(len(bias), dtype=bias.dtype), recurrent, 0 * bias, bias, *projection]
    states = [x[None] for x in first]
    outputs, *last = getattr(torch, kind)(
        given.flip(0) if backwards else given,
        states if kind == "lstm" else states[0],
        *(plain, True, 1, 0.0, False, False, False),
    )
    return [outputs.flip(0) if backwards else outputs, *(x[0].clone() for x in last)]


@recur.register_fake
def _(kind: str, given: Tensor, first: list[Tensor], *_: Any) -> list[Tensor]:
    return [
        given.new_empty((given.shape[0], *first[0].shape)),
        *(x.new_empty(x.shape) for x in first),
    ]


def recurrent_layers(
    kind: str, x: Tensor, first: Any, parameters: Sequence[Tensor], *settings: Any
) -> tuple[Tensor, ...]:
    if (
        not isinstance(parameters, list | tuple)
        or torch.is_tensor(settings[0])
        or isinstance(settings[0], list)
    ):
        raise UnsupportedError("a PackedSequence is not supported. Pad the sequences instead.")
    has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = settings
    if is_training and dropout:
        raise UnsupportedError("the module is in training mode. Call module.eval() first.")
    states, ways = first if kind == "lstm" else [first], 1 + is_bidirectional
    x, share, finals = (
        x.transpose(0, 1) if is_batch_first else x,
        len(parameters) // layers // ways,
        [],
    )
    for layer in range(layers):
        outputs = []
        for at in range(layer * ways, (layer + 1) * ways):
            weight, recurrent, *others = parameters[at * share : (at + 1) * share]
            bias, *others = others if has_biases else [None, weight.new_zeros(len(weight)), *others]
            given, own = functional.linear(x, weight, bias), [each[at] for each in states]
            output, *last = recur(kind, given, own, [recurrent, *others], bool(at % ways))
            outputs.append(output)
            finals.append(last)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if is_batch_first else x, *map(torch.stack, zip(*finals))


def _self_attention(
    x: Tensor, heads: int, weights: Sequence[Tensor], mask: Tensor | None, mask_kind: int | None
) -> Tensor:
    """The fused forms take the mask as truth values. Kind 1 has one for each key of each row."""
    q, k, v = (
        functional.linear(x, *weights[:2]).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    )
    allowed = None if mask is None else ~(mask[:, None, None] if mask_kind == 1 else mask).bool()
    found = functional.scaled_dot_product_attention(q, k, v, allowed)
    return functional.linear(found.transpose(1, 2).flatten(2), *weights[2:])


def _encoder_layer(x: Tensor, width: int, heads: int, *others: Any) -> Tensor:
    attention, (uses_gelu, norms_first, epsilon) = others[:4], others[4:7]
    first_norm, second_norm, up, down = (others[at : at + 2] for at in range(7, 15, 2))
    mask, mask_kind = (*others[15:], None, None)[:2]

    def feed_forward(x: Tensor) -> Tensor:
        activation = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *up)), *down)

    attend = partial(
        _self_attention, heads=heads, weights=attention, mask=mask, mask_kind=mask_kind
    )
    for block, weights in ((attend, first_norm), (feed_forward, second_norm)):
        norm = partial(
            functional.layer_norm,
            normalized_shape=[width],
            weight=weights[0],
            bias=weights[1],
            eps=epsilon,
        )
        x = x + block(norm(x)) if norms_first else norm(x + block(x))
    return x


def _multi_head_attention(
    q: Tensor, k: Tensor, v: Tensor, _: int, heads: int, *others: Any
) -> tuple[Tensor, Tensor]:
    (weight, bias, *last), defaults = others[:4], [None, True, True, None]
    settings: list[Any] = [*others[4:], *defaults[len(others) - 4 :]]
    mask, _gives_shares, averages, mask_kind = settings
    q, k, v = (
        functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2)
        for each in zip((q, k, v), weight.chunk(3), bias.chunk(3))
    )
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if mask is not None:
        scores = scores.masked_fill(
            (mask[:, None, None] if mask_kind == 1 else mask).bool(), -torch.inf
        )
    shares = scores.softmax(-1)
    result = functional.linear((shares @ v).transpose(1, 2).flatten(2), *last)
    return result, shares.mean(1) if averages else shares


def _trilinear(*given: Any) -> Tensor:
    """It is how `Bilinear` comes."""
    operands, added, summed = given[:3], given[3:6], given[6]
    rank = operands[0].ndim + len(added[0])
    axes = [[at for at in range(rank) if at not in own] for own in (*added, summed)]
    return torch.einsum(*(x for pair in zip(operands, axes) for x in pair), axes[-1])


def _add_products(bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    return torch.addmm(bias, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


def _limit_norms(table: Tensor, ids: Tensor, most: float, order: float) -> Tensor:
    norms = torch.linalg.vector_norm(rows := table[ids], order, -1, keepdim=True)
    return table.index_put([ids], torch.where(norms > most, rows * (most / (norms + 1e-7)), rows))


def _linspace(start: Any, end: Any, steps: int, *, dtype: Any = None, **others: Any) -> Any:
    """For integers, eager PyTorch cuts the ends to whole numbers, and steps in float64."""
    if dtype is None or dtype.is_floating_point or dtype.is_complex:
        return torch._refs.linspace(start, end, steps, dtype=dtype, **others)
    first, last = (x.trunc() if torch.is_tensor(x) else int(x) for x in (start, end))
    return torch._refs.linspace(first, last, steps, dtype=torch.float64, **others).to(dtype)


RECURRENT = {
    kind: partial(recurrent_layers, kind) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")
}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(aten, kind).input: each for kind, each in RECURRENT.items()},
    **{
        getattr(aten.linspace, ends): _linspace
        for ends in ("default", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor")
    },
    aten._trilinear.default: _trilinear,
    aten.addbmm.default: _add_products,
    aten.embedding_renorm.default: _limit_norms,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
    aten._native_multi_head_attention.default: _multi_head_attention,
}
