"""ONNX Runtime's own operators, against ONNX Runtime."""

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, assert_close, normal, onnx_runtime

f32, i32, u8, i8 = np.float32, np.int32, np.uint8, np.int8


def integers(dtype, *shape, seed=0):
    """Signed ones have 7 bits, so that ONNX Runtime does not saturate without VNNI."""
    low, high = (0, 256) if dtype == u8 else (-63, 64)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def padding(*lengths):
    return i32(np.arange(max(lengths)) < np.array(lengths)[:, None])


X, Y, ROW = normal(2, 5, 24), normal(2, 5, 24, seed=1), normal(24)
QKV, BIAS = normal(24, 72) / 4, normal(72)
KEYS, PAST = normal(2, 7, 24, seed=2), normal(2, 3, 4, 8)
ANGLES = np.arange(20)[:, None] * f32([1, 0.3, 0.1, 0.03])
TABLES = f32(np.cos(ANGLES)), f32(np.sin(ANGLES))
WIDE = np.arange(20)[:, None] * np.linspace(1, 0.1, 8)
CAUSAL = {"num_heads": 3, "unidirectional": 1}
Q = integers(u8, 2, 3, 6, 7), f32(0.05), u8(120)
OTHER, RESULT = (integers(u8, 2, 3, 6, 7, seed=1), f32(0.03), u8(7)), (f32(0.07), u8(90))


def grouped(new, past, last, **attributes):
    q, k, v = (normal(len(last), new, 16 * heads, seed=n) for n, heads in enumerate((4, 2, 2)))
    caches = [normal(len(last), 2, past, 16, seed=n) for n in range(2)]
    tables = f32(np.cos(WIDE)), f32(np.sin(WIDE))
    extra = attributes.pop("extra", ())
    if attributes.pop("packed", False):
        q, k, v = np.concatenate([q, k, v], -1), None, None
    if attributes.pop("shared", False):
        k, v = k[:, :0], v[:, :0]
    operands = (q, k, v, *caches, i32(last), i32(max(last) + 1), *tables, *extra)
    return (
        "GroupQueryAttention",
        operands,
        dict(num_heads=4, kv_num_heads=2, results=3, **attributes),
    )


def n_bits(bits, zeros, depth=48):
    blocks = -(-depth // 32)
    kinds = {
        None: None,
        "packed": integers(u8, 10 * -(-blocks * bits // 8)),
        "real": normal(10 * blocks),
    }
    weights = (
        integers(u8, 10, blocks, 4 * bits),
        normal(10 * blocks, seed=3),
        kinds[zeros],
        None,
        normal(10),
    )
    return (
        "MatMulNBits",
        (normal(2, 3, depth), *weights),
        {"K": depth, "N": 10, "bits": bits, "block_size": 32},
    )


EXACT = [
    ("Gelu", (X,), {}),
    ("FastGelu", (X, ROW), {}),
    ("BiasGelu", (X, ROW), {}),
    ("QuickGelu", (X,), {"alpha": 1.5}),
    ("SimplifiedLayerNormalization", (X, ROW), {"domain": "", "epsilon": 1e-3}),
    ("SkipLayerNormalization", (X, Y, ROW, ROW + 1, ROW * 2), {"epsilon": 1e-3}),
    ("SkipLayerNormalization", (X, Y[0], ROW), {}),
    ("SkipSimplifiedLayerNormalization", (X, Y, ROW, ROW * 2), {}),
    (
        "EmbedLayerNormalization",
        (
            i32([[1, 2, 3], [4, 0, 1]]),
            i32([[0, 1, 1], [0, 0, 1]]),
            X[0],
            Y[0],
            Y[1, :2],
            ROW,
            ROW + 1,
            padding(3, 2),
        ),
        {"results": 3},
    ),
    ("FusedMatMul", (X, Y), {"transB": 1, "alpha": 0.5}),
    (
        "FusedMatMul",
        (normal(4, 2, 3), normal(5, 2, 4)),
        {"transA": 1, "transB": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    ("FusedGemm", (X[0], QKV, BIAS), {"activation": "LeakyRelu", "activation_alpha": 0.2}),
    (
        "FusedGemm",
        (X[0], QKV),
        {"activation": "Selu", "activation_alpha": 1.5, "activation_gamma": 0.7},
    ),
    (
        "FusedConv",
        (normal(1, 3, 6, 6), normal(4, 3, 3, 3), normal(4), normal(1, 4, 4, 4)),
        {"activation": "Clip", "activation_params": [-1.0, 2.0]},
    ),
    ("Attention", (X, QKV, BIAS, padding(5, 3)), {"num_heads": 3}),
    ("Attention", (X, QKV, BIAS, i32([5, 2])), {"num_heads": 3, "scale": 0.2}),
    ("Attention", (X, QKV, BIAS, i32([5, 4, 1, 2])), {"num_heads": 3}),
    (
        "Attention",
        (X, QKV, BIAS, None, None, normal(1, 2, 5, 5)),
        {"num_heads": 2, "qkv_hidden_sizes": [16, 16, 40]},
    ),
    (
        "Attention",
        (X, QKV, BIAS, padding(9, 8), np.stack([PAST, -PAST])),
        {"num_heads": 3, "unidirectional": 1, "results": 2},
    ),
    (
        "QAttention",
        (
            integers(u8, 2, 5, 24),
            integers(i8, 24, 72),
            BIAS,
            f32(0.01),
            f32(0.01),
            padding(5, 3),
            u8(128),
            i8(0),
        ),
        {"num_heads": 3},
    ),
    ("MultiHeadAttention", (X, KEYS, -KEYS, BIAS, padding(7, 4)), {"num_heads": 3}),
    ("MultiHeadAttention", (X, PAST, -PAST), {"num_heads": 3}),
    (
        "MultiHeadAttention",
        (X, Y, -Y, None, None, normal(2, 1, 5, 9), PAST, -PAST),
        {"num_heads": 3, "unidirectional": 1, "results": 3},
    ),
    ("MultiHeadAttention", (X, KEYS, -KEYS), CAUSAL),
    ("MultiHeadAttention", (KEYS, X, -X), CAUSAL),
    ("MultiHeadAttention", (X, KEYS, -KEYS, *[None] * 3, PAST, -PAST), {**CAUSAL, "results": 3}),
    ("RotaryEmbedding", (X, np.int64([3]), *TABLES), {}),
    (
        "RotaryEmbedding",
        (X, np.arange(10).reshape(2, 5), *TABLES),
        {"interleaved": 1, "num_heads": 2, "rotary_embedding_dim": 8},
    ),
    ("RotaryEmbedding", (PAST, np.arange(8).reshape(2, 4), *TABLES), {}),
    grouped(5, 0, [4, 4]),
    grouped(5, 0, [4], do_rotary=1, local_window_size=2, softcap=3.0),
    grouped(1, 6, [6, 3], do_rotary=1, rotary_interleaved=1),
    grouped(3, 4, [6], do_rotary=1, packed=True, scale=0.1),
    grouped(1, 6, [6, 6], extra=(None, normal(2, 1, 1, 7), normal(4))),
    grouped(4, 0, [3], smooth_softmax=1),
    grouped(3, 0, [2, 2], do_rotary=1, extra=(np.int64([[4, 0, 9], [1, 1, 1]]),)),
    grouped(2, 3, [4], do_rotary=1, extra=(np.int64([[7, 2]]),)),
    grouped(2, 5, [4], do_rotary=1, shared=True),
    n_bits(4, None),
    n_bits(4, "packed", depth=96),
    n_bits(4, "real"),
    n_bits(8, "packed"),
    n_bits(2, None, depth=64),
    (
        "GatherBlockQuantized",
        (integers(u8, 9, 24), np.int64([[1, 8], [0, -1]]), normal(9, 3), integers(u8, 9, 2)),
        {"block_size": 16},
    ),
    (
        "GatherBlockQuantized",
        (integers(u8, 9, 32), np.int64([1, 8]), normal(9, 2)),
        {"block_size": 16, "bits": 8},
    ),
    (
        "MatMulIntegerToFloat",
        (
            integers(u8, 2, 5, 24),
            integers(i8, 24, 9),
            f32([0.1]),
            normal(9),
            u8([3]),
            integers(i8, 9),
            normal(9, seed=1),
        ),
        {},
    ),
    ("DynamicQuantizeMatMul", (X, integers(i8, 24, 9), normal(9), None, normal(9, seed=1)), {}),
    (
        "QGemm",
        (
            integers(u8, 5, 24),
            *Q[1:],
            integers(i8, 9, 24),
            normal(9),
            np.zeros(9, i8),
            i32(range(9)),
        ),
        {"transB": 1, "alpha": 0.5},
    ),
    (
        "DynamicQuantizeLSTM",
        (
            normal(3, 1, 6),
            integers(i8, 2, 6, 16),
            integers(i8, 2, 4, 16),
            normal(2, 32),
            *[None] * 4,
            f32([0.01, 0.02]),
            i8([0, 0]),
            f32([0.02, 0.01]),
            i8([0, 0]),
        ),
        {"hidden_size": 4, "direction": "bidirectional", "results": 3},
    ),
]
ROUNDED = [
    ("QLinearAdd", (*Q, *OTHER, *RESULT), {}),
    ("QLinearMul", (*Q, OTHER[0][0, :, :1, :1], *OTHER[1:], *RESULT), {}),
    ("QLinearSigmoid", (*Q, f32(1 / 256), u8(0)), {}),
    ("QLinearLeakyRelu", (*Q, *RESULT), {"alpha": 0.3}),
    ("QLinearSoftmax", (*Q, f32(1 / 256), u8(0)), {"opset": 13, "axis": 1}),
    ("QLinearGlobalAveragePool", (*Q, f32(0.011), u8(90)), {"channels_last": 1}),
    ("QLinearAveragePool", (*Q, *RESULT), {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ("QLinearConcat", (*RESULT, *Q, *OTHER), {"axis": 1}),
    ("QLinearWhere", (normal(2, 3, 6, 7) > 0, *Q, *OTHER, *RESULT), {}),
    (
        "QGemm",
        (
            integers(u8, 5, 24),
            *Q[1:],
            integers(i8, 24, 9),
            f32(0.01),
            i8(0),
            i32(range(9)),
            f32(0.3),
            u8(99),
        ),
        {},
    ),
]


def results_of(case, fed):
    """The first `fed` operands are inputs, and the others constants."""
    (name, operands, attributes), net = case, Net()
    given = [net.input(x) if at < fed and x is not None else x for at, x in enumerate(operands)]
    outputs = net.node(name, *given, **{"domain": "com.microsoft", "results": 1, **attributes})
    return net.run(*outputs), onnx_runtime(net.model(*outputs), net.feeds)


@pytest.mark.parametrize("fed", [1, pytest.param(99, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("case", EXACT, ids=lambda case: case[0])
def test_matches_onnx_runtime(case, fed):
    assert_close(*results_of(case, fed))


@pytest.mark.parametrize("case", ROUNDED, ids=lambda case: case[0])
def test_quantised_results_differ_only_at_ties(case):
    (ours,), (theirs,) = results_of(case, 3)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.max() <= 1 and difference.mean() < 0.05 and len(np.unique(theirs)) > 5


def test_queries_and_keys_are_normed_each_with_its_own_epsilon():
    weights, epsilons = (normal(16), normal(16, seed=1)), (0.5, 2.0)
    name, (q, k, *rest), attributes = grouped(3, 0, [2])

    def normed(x, weight, epsilon):
        heads = x.reshape(1, 3, -1, 16)
        spread = np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon)
        return (heads / spread * weight).reshape(x.shape)

    _, expected = results_of(
        (name, (*map(normed, (q, k), weights, epsilons), *rest), attributes), 2
    )
    net = Net()
    operands = (net.input(q), net.input(k), *rest, *[None] * 5)
    attributes |= {"domain": "com.microsoft", "q_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    assert_close(net.run(*net.node(name, *operands, *weights, **attributes)), expected)
    with pytest.raises(tensorkiln.Error, match="q_norm_weight and the next input go together"):
        net.run(*net.node(name, *operands, weights[0], **attributes))


def test_a_mask_of_open_length_may_hold_starts_too():
    net = Net()
    x, mask = net.input(X, shape=["b", 5, 24]), net.input(i32([5, 4, 1, 2]), shape=["m"])
    net.check(net.Attention(x, QKV, BIAS, mask, num_heads=3, domain="com.microsoft"))


def test_the_sum_before_a_norm_is_an_output():
    net = Net()
    outputs = net.SkipLayerNormalization(
        net.input(X), Y, ROW, ROW, ROW, domain="com.microsoft", results=4
    )
    assert_close(net.run(outputs[3]), [X + Y + ROW])


def test_those_that_onnx_runtime_has_only_for_gpus():
    net, image = Net(), normal(2, 3, 3, 24)
    x, ours = net.input(X), {"domain": "com.microsoft"}
    outputs = (
        net.BiasAdd(x, ROW, Y, **ours),
        net.BiasSplitGelu(x, ROW, **ours),
        net.GroupNorm(net.input(image), ROW, -ROW, groups=4, activation=1, **ours),
    )
    plain = Net(20)
    gate = onnx_runtime(plain.model(plain.Gelu((X + ROW)[..., 12:])), {})[0]
    groups = image.reshape(2, 9, 4, 6)
    normed = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    scaled = normed.reshape(image.shape) * ROW - ROW
    assert_close(
        net.run(*outputs), [X + ROW + Y, (X + ROW)[..., :12] * gate, scaled / (1 + np.exp(-scaled))]
    )
