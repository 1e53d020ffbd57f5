"""Layers that ONNX Runtime's optimiser has fused. They are taken apart, and fused our way."""

from collections.abc import Mapping, Sequence

from tensorkiln import ops
from tensorkiln.base.dtypes import INT32
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import refuse, with_shape, wrap_axis
from tensorkiln.frontends.formula import Term, call, total
from tensorkiln.frontends.onnx.operators import (
    activations,
    creation,
    norms,
    products,
)
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.shared.activations import gelu
from tensorkiln.frontends.shared.convolution import conv
from tensorkiln.frontends.shared.products import matmul
from tensorkiln.frontends.shared.sampling import grid_sample
from tensorkiln.graph import Value

converts("com.microsoft.Gelu")(gelu)
converts("com.microsoft.Trilu")(creation.trilu)
converts("com.microsoft.GridSample")(grid_sample)


def _sum(*parts: Value | None) -> Value:
    return total(Term(x) for x in parts if x is not None).value


@converts("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu(_sum(x, bias), approximate="tanh")


@converts("com.microsoft.BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu(_sum(x, bias))


@converts("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(x, alpha=alpha)


@converts("com.microsoft.BiasSplitGelu")
def bias_split_gelu(x: Value, bias: Value) -> Value:
    whole = Term(
        with_shape(_sum(x, bias), (None, None, 2 * (half := bias.type.size // 2)), "the data")
    )
    return (whole.part(2, 0, half) * gelu(whole.part(2, half, half).value)).value


@converts("com.microsoft.BiasAdd")
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return _sum(x, bias, skip)


@converts("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    power = ops.mean((Term(x) * x).value, range(wrap_axis(axis, x.rank), x.rank))
    spread = call("div", 1, call("sqrt", Term(power) + epsilon))
    result = norms.rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return result, spread.value


@converts("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, ...]:
    whole = _sum(x, bias, skip)
    return *norms.layer_normalization(whole, scale, shift, epsilon=epsilon), whole


@converts("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> tuple[Value, ...]:
    whole = _sum(x, bias, skip)
    result, spread = simplified_layer_normalization(whole, scale, epsilon=epsilon)
    return result, ops.full(spread.shape, 0, spread.dtype), spread, whole


@converts("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    place_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    places: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Value, Value, Value]:
    batch, length = with_shape(tokens, (None, None), "the tokens").shape
    require((segments is None) == (segment_table is None), "segments need their table")
    lookups = (
        (token_table, tokens),
        (place_table, places or ops.iota([length])),
        (segment_table, segments),
    )
    whole = _sum(*(ops.gather(table, [at]) for table, at in lookups if table and at))
    seen = Term(
        with_shape(mask, tokens.shape, "the mask") if mask else ops.full(tokens.shape, 0, INT32)
    )
    counts = seen.equals(1).to(INT32).reduce("add", 1).reshape(batch)
    return norms.layer_normalization(whole, scale, shift, epsilon=epsilon)[0], counts.value, whole


@converts("com.microsoft.GroupNorm")
def group_norm(
    x: Value,
    scale: Value,
    shift: Value,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Value:
    x = ops.move_axis(with_shape(x, [None] * 4, "the data"), -1 if channels_last else 1, 1)
    result = norms.group_normalization(x, scale, shift, num_groups=groups, epsilon=epsilon)
    return ops.move_axis(
        activations.swish(result) if activation else result, 1, -1 if channels_last else 1
    )


@converts("com.microsoft.FusedMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def oriented(x: Value, rotates: int, swaps: int) -> Value:
        x = ops.move_axis(x, 0, -2) if rotates and x.rank > 2 else x
        return ops.move_axis(x, -1, -2) if swaps and x.rank > 1 else x

    result = matmul(oriented(a, transBatchA, transA), oriented(b, transBatchB, transB))
    return ops.compute("mul", result, alpha)


@converts("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    result = products.gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    return _activated(result, activation, {key: x for key, x in given.items() if x is not None})


@converts("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Value:
    result = conv(
        x,
        weight,
        bias,
        auto_pad=auto_pad,
        dilations=dilations,
        group=group,
        kernel_shape=kernel_shape,
        pads=pads,
        strides=strides,
    )
    require(len(activation_params) <= 2, "an activation takes two numbers at most")
    numbers = dict(zip(("alpha", "beta"), activation_params))
    return _activated(_sum(result, skip), activation, numbers)


def _activated(x: Value, name: str, numbers: Mapping[str, float]) -> Value:
    if name == "Clip":
        require(numbers.keys() == {"alpha", "beta"}, "Clip needs two bounds")
        return Term(x).clamp(numbers["alpha"], numbers["beta"]).value
    if not name:
        return x
    function, parameters = activations.named(name)
    refuse(**{f"{each} for {name}": True for each in numbers if each not in parameters})
    return function(x, **numbers)
