import math

import numpy as np
import pytest

from tests.support import Net, assert_close, normal, on_every_target

FUNCTIONS = {
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
}
EXTREMES = np.float32([0, 1e-30, 1, 20, 88.7, 89, 1000, 1e30, np.inf])
EXTREMES = np.concatenate([EXTREMES, -EXTREMES, [np.float32(np.nan)]])


def compare(x, target):
    net = Net()
    net.input(x)
    results = net.run(*(net.node(name, "x0") for name in FUNCTIONS), target=target)
    with np.errstate(all="ignore"):
        for ours, (name, function) in zip(results, FUNCTIONS.items()):
            expected = function(x.astype(np.float64)).astype(np.float32)
            np.testing.assert_allclose(
                ours, expected, 6e-7, 2e-45 if name == "Exp" else 2e-38, err_msg=name
            )
    return dict(zip(FUNCTIONS, results))


@on_every_target
def test_functions_are_within_a_few_units_in_the_last_place(target):
    tiny = np.geomspace(1e-20, 1, 2000)
    compare(
        np.float32([*np.linspace(-110, 90, 20001), *np.linspace(-11, 11, 50001), *tiny]), target
    )


@on_every_target
def test_extremes_are_right_in_every_lane_and_in_the_tail(target):
    x = np.concatenate([np.roll(EXTREMES, shift) for shift in range(len(EXTREMES))])
    results = compare(x, target)
    for name in ("Tanh", "Erf"):
        assert np.array_equal(results[name][np.abs(x) >= 20], np.sign(x[np.abs(x) >= 20]))


ELEMENTARY = {
    "Log": np.log,
    "Exp": np.exp,
    "Tanh": np.tanh,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sign": lambda x: np.copysign(np.sign(x), x),
    **{name.title(): getattr(np, name) for name in ("tan", "sinh", "cosh")},
    **{
        f"A{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
}


def elementary_sweep(dtype="f"):
    info, net = np.finfo(dtype), Net(22)
    sizes = [*np.geomspace(info.smallest_subnormal, info.max / 2, 999), *np.linspace(0, 4, 9999)]
    sizes += [*(1 + np.geomspace(info.eps, 0.1, 99)), *(1 - np.geomspace(info.eps, 0.1, 99))]
    x = np.array([*sizes, *np.linspace(80, 750, 999), *EXTREMES], dtype)
    net.input(x := np.concatenate([x, -x, x[:1]]))
    with np.errstate(all="ignore"):
        expected = [
            function(x.astype(np.longdouble)).astype(dtype) for function in ELEMENTARY.values()
        ]
    return net, [net.node(name, "x0") for name in ELEMENTARY], expected


def assert_elementary(results, expected):
    for name, ours, exact in zip(ELEMENTARY, results, expected, strict=True):
        info = np.finfo(exact.dtype)
        units = 1 if name == "Log" else 5
        np.testing.assert_allclose(
            ours, exact, units * info.eps, 2 * info.smallest_subnormal, err_msg=name
        )
        assert np.array_equal(np.signbit(ours[exact == 0]), np.signbit(exact[exact == 0])), name


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["f", "d"])
@on_every_target
def test_elementary_functions_over_the_whole_range(target, dtype):
    net, outputs, expected = elementary_sweep(dtype)
    assert_elementary(net.run(*outputs, target=target), expected)


@pytest.mark.thorough
@on_every_target
def test_powers_are_exact_where_they_can_be(target):
    numbers = np.float32([*EXTREMES, *range(-3, 28), 0.5, 1 / 3, 2.2, 1e-40, 1.0001])
    bases, exponents = np.meshgrid(numbers, numbers)
    net = Net()
    (ours,) = net.run(net.Pow(net.input(bases), net.input(exponents)), target=target)
    with np.errstate(all="ignore"):
        exact = np.power(bases, exponents, dtype="d")
        np.testing.assert_allclose(ours, exact.astype("f"), 1.2e-7, 2e-45)
        np.testing.assert_array_equal(ours[fits := exact.astype("f") == exact], exact[fits])


@pytest.mark.thorough
@on_every_target
def test_a_cast_beyond_int32_wraps_in_every_lane(target):
    numbers = np.float32([1.9, -1.9, 300, 2**31, 2**32 + 512, -(2**31), np.nan])
    net, x = Net(), np.where(np.eye(17)[..., None], numbers, np.float32(7))
    net.input(x)
    whole = np.nan_to_num(x).astype(np.int64)
    results = net.run(net.Cast("x0", to=6), net.Cast("x0", to=2), target=target)
    assert_close(results, [whole.astype(np.int32), whole.astype(np.uint8)])


@on_every_target
def test_waves_are_right_near_and_far_and_gelu_in_its_tail(target):
    far = np.geomspace(1, 1e30, 999)
    x = np.float32(
        [*np.linspace(-13, 13, 50001), *np.arange(4000) * np.pi / 2, *far, *-far, *EXTREMES]
    )
    net = Net(20)
    sine, cosine, gelu = net.run(
        net.Sin(net.input(x)), net.Cos("x0"), net.Gelu("x0"), target=target
    )
    exact = x.astype(np.float64)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose([sine, cosine], [np.sin(exact), np.cos(exact)], 4e-7, 1e-10)
        expected = exact * np.vectorize(math.erfc)(-exact / 2**0.5) / 2
    np.testing.assert_allclose(gelu, expected, 5e-7, 4e-7)
    np.testing.assert_allclose(gelu[x > -5], expected[x > -5], 5e-4)


@on_every_target
def test_nan_spreads_from_every_position(target):
    x = np.where(np.eye(17), np.nan, normal(17, 17)).astype(np.float32)
    net = Net()
    a, b = net.input(x), net.input(np.ones_like(x))
    outputs = [net.Relu(a), net.Max(a, b), net.Max(b, a), net.Min(b, a), net.Clip(a, -1.0, 1.0)]
    outputs += [net.ReduceMax(a, [1]), net.ReduceMin(a, [0]), net.Softmax(a), net.ArgMax(a, axis=1)]
    expected = [
        np.maximum(x, 0),
        np.maximum(x, 1),
        np.maximum(x, 1),
        np.minimum(x, 1),
        x.clip(-1, 1),
    ]
    expected += [
        x.max(1, keepdims=True),
        x.min(0, keepdims=True),
        x * np.nan,
        np.arange(17)[:, None],
    ]
    assert_close(net.run(*outputs, target=target), expected)


@on_every_target
def test_rows_of_every_length_around_a_vector(target):
    net, lengths = Net(), [1, 2, 7, 8, 9, 15, 16, 17, 33, 63, 64, 65, 4099]
    rows = [net.input(normal(3, length) - 5) for length in lengths]
    outputs = [net.LogSoftmax(x) for x in rows] + [
        net.ReduceProd(net.Cos(x), [1]) for x in rows[:5]
    ]
    net.check(*outputs, target=target)


def test_variance_does_not_cancel():
    net = Net()
    ramp = net.LayerNormalization(
        net.input(np.float32([50000, 50001, 50002, 50003])), np.ones(4, "f")
    )
    flat = net.LayerNormalization(
        net.input(np.full(256, 40960, "f")), np.ones(256, "f"), normal(256)
    )
    assert_close(net.run(ramp, flat), [np.array([-3, -1, 1, 3]) / np.sqrt(5), normal(256)])


@on_every_target
def test_long_sums_keep_their_precision(target):
    net = Net()
    x = net.input(np.full((1 << 20, 2), 0.1, np.float32))
    results = net.run(
        net.ReduceMean(x, keepdims=0), net.ReduceMean(x, [0], keepdims=0), target=target
    )
    assert_close(results, [0.1, [0.1, 0.1]], 5e-5)


def test_multiplication_and_addition_round_separately():
    net, (a, b) = Net(), (normal(100), normal(100, seed=1))
    (result,) = net.run(net.Sub(net.Mul(net.input(a), net.input(b)), net.input(a * b)))
    assert not result.any()


@on_every_target
def test_truth_values_are_counted(target):
    net = Net()
    flags = [normal(size) > 0 for size in (64, 66, 1024)]
    counts = [
        net.ReduceSum(net.Cast(net.input(x), to=to), keepdims=0) for x in flags for to in (6, 7)
    ]
    assert net.run(*counts, target=target) == [x.sum() for x in flags for _ in range(2)]
