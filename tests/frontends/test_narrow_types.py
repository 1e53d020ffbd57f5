"""The types that are only stored, against NumPy and ml_dtypes."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorkiln
from tensorkiln.base import narrow
from tests.support import Net, assert_close, compile_for, normal, on_every_target

f16 = np.float16
FLOATS = [x for x in narrow.NARROW if narrow.wide(x).kind == "f" and x != narrow.POWER_OF_TWO]


def code_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def every_element(dtype):
    return np.arange(2 ** narrow.bit_count(dtype)).astype(f"u{dtype.itemsize}").view(dtype)


def assert_same(ours, expected):
    assert ours.dtype == expected.dtype
    a, b = ours.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(a, b, err_msg=ours.dtype.name)
    np.testing.assert_array_equal(np.signbit(a[a == 0]), np.signbit(b[b == 0]))


@on_every_target
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_code_widens_exactly(target):
    net = Net(28)
    outputs = [net.Cast(net.input(every_element(x)), to=1) for x in narrow.NARROW]
    for ours, dtype in zip(net.run(*outputs, target=target), narrow.NARROW):
        assert_same(ours, every_element(dtype).astype(np.float32))


@on_every_target
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_narrowing_rounds_to_even_at_every_tie_and_beside_it(target):
    net = Net(28)
    for dtype in FLOATS:
        exact = np.unique(every_element(dtype).astype(np.float32))
        ties = np.float32((exact[1:].astype(float) + exact[:-1]) / 2)
        near = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
        net.input(
            np.concatenate(
                [exact, exact * 1.07, ties, *near, np.float32([np.inf, -np.inf, np.nan, -0.0])]
            )
        )
    outputs = [net.Cast(x, to=code_of(dtype), saturate=0) for x, dtype in zip(net.feeds, FLOATS)]
    for ours, given, dtype in zip(net.run(*outputs, target=target), net.feeds.values(), FLOATS):
        assert_same(ours, given.astype(dtype))


@pytest.mark.parametrize("as_input", [False, True])
def test_a_cast_rounds_once_and_keeps_its_loss(as_input):
    net = Net()
    given = net.input if as_input else net.constant
    there_and_back = net.Cast(net.Cast(given(np.float32([2049, 2051, 1e5])), to=10), to=1)
    just_above_a_tie = net.Cast(given(np.float64([2049 + 2**-30])), to=10)
    assert [x.tolist() for x in net.run(there_and_back, just_above_a_tie)] == [
        [2048, 2052, np.inf],
        [2050],
    ]


def test_both_ways_of_storing_half_weights_and_a_sum_that_would_overflow():
    net = Net()
    net.initializers.append(helper.make_tensor("listed", TensorProto.FLOAT16, [2], [1, -2]))
    x = net.input(f16([0.5, 0.25]))
    mean = net.ReduceMean(net.input(np.full(4096, 100, f16)))
    listed, raw, mean = net.run(net.Add(x, "listed"), net.Add(x, f16([1, -2])), mean)
    assert listed.dtype == mean.dtype == f16
    assert listed.tolist() == raw.tolist() == [1.5, -1.75] and mean.tolist() == [100]


@on_every_target
@pytest.mark.parametrize("dtype", [narrow.FLOAT16, narrow.BFLOAT16], ids=str)
def test_a_half_model_has_the_kernels_of_a_float_one_and_takes_any_row_count(dtype, target):
    weights = [(normal(*shape) / 8).astype(dtype) for shape in ((70, 1500), (1500, 67))]
    net = Net()
    x = net.input(normal(1, 70).astype(dtype), shape=["n", 70])
    result = net.Cast(net.MatMul(net.Relu(net.MatMul(x, weights[0])), weights[1]), to=1)
    model = compile_for(net.model(result), target, disable=["round_products"])
    assert (
        sum("dense" in kernel.ops for kernel in model.report.kernels)
        == 2
        == len(model.report.kernels) - 1
    )
    assert (model.report.weight_bytes < 600_000) == any(x.weights == dtype for x in target.products)
    for rows in (1, 2, 3, 40):
        data = normal(rows, 70).astype(dtype)
        expected = np.maximum(data.astype(float) @ weights[0].astype(float), 0) @ weights[1].astype(
            float
        )
        assert_close(model(data).values(), [expected])


def test_a_saved_model_keeps_its_narrow_types_through_a_loop(tmp_path):
    net = Net(21)
    x = net.input(np.ones(3, narrow.BFLOAT16))
    body = net.subgraph(3, lambda _, going, held: [going, net.Add(held, held)])
    tensorkiln.compile(net.model(net.Loop(net.input(np.int64(0)), None, x, body=body))).save(
        tmp_path / "m"
    )
    (result,) = tensorkiln.load(tmp_path / "m")([1, 1.5, -3], 4).values()
    assert result.dtype == narrow.BFLOAT16 and result.tolist() == [16, 24, -48]


@pytest.mark.parametrize("name", ["int4", "uint4", "int2", "float4_e2m1fn"])
def test_large_packed_weights_are_read_from_a_file(name, tmp_path):
    weights = np.resize(every_element(np.dtype(name)), (129, 131))
    net = Net(25)
    scales = np.abs(normal(129, 5))
    real = net.DequantizeLinear(weights, scales, axis=1, block_size=32)
    (tmp_path / "m.onnx").write_bytes(
        net.model(net.MatMul(net.input(normal(2, 129)), real)).SerializeToString()
    )
    assert len(numpy_helper.from_array(weights).raw_data) > 4096
    expected = normal(2, 129) @ (weights.astype(float) * scales.repeat(32, 1)[:, :131])
    assert_close(tensorkiln.compile(tmp_path / "m.onnx").run(net.feeds).values(), [expected])
