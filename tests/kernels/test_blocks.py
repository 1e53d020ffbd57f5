"""Products with weights that are quantised in blocks. The oracle is NumPy, in float64."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import tensorkiln
from tests.support import (
    SIXTEEN_LANES,
    Net,
    assert_close,
    calls,
    compile_for,
    normal,
    on_every_target,
    run,
    sparingly,
    twin,
)

TOLERANCES = {"float32": 2e-6, "int16": 1e-4, "int8": 2e-2}


@dataclass
class Matrix:
    bits: int = 4
    block: int = 32
    depth: int = 96
    columns: int = 70
    points: str | None = None
    scale_type: type = np.float32

    def __post_init__(self):
        random, blocks = np.random.default_rng(self.depth), -(-self.depth // self.block)
        self.codes = random.integers(2**self.bits, size=(self.columns, blocks * self.block))
        self.scales = normal(self.columns, blocks).astype(self.scale_type).astype(np.float32)
        self.zeros = {
            None: np.full(self.scales.shape, 2 ** (self.bits - 1)),
            "whole": random.integers(2**self.bits, size=self.scales.shape),
            "real": np.float32(random.uniform(0, 2**self.bits, self.scales.shape)),
        }[self.points]
        zeros, scales = (np.float64(x).repeat(self.block, 1) for x in (self.zeros, self.scales))
        self.real = ((self.codes - zeros) * scales)[:, : self.depth]

    def __str__(self):
        return f"{self.bits}bits-{self.depth}by{self.block}-{self.points}"

    def packed(self, numbers):
        per_byte = 8 // self.bits
        fields = np.pad(numbers, [(0, 0), (0, -numbers.shape[1] % per_byte)])
        fields = fields.reshape(len(numbers), -1, per_byte) << np.arange(0, 8, self.bits)
        return fields.sum(-1).astype(np.uint8)

    def operands(self):
        zeros = self.packed(self.zeros) if self.points == "whole" else self.zeros
        return self.packed(self.codes), self.scales, zeros if self.points else None

    def product(self, net, x, **attributes):
        sizes = {"K": self.depth, "N": self.columns, "bits": self.bits, "block_size": self.block}
        codes, *others = self.operands()
        codes = (
            codes.reshape(self.columns, self.scales.shape[1], -1) if self.block % 8 == 0 else codes
        )
        return net.MatMulNBits(x, codes, *others, domain="com.microsoft", **sizes, **attributes)

    def rows(self, net, indices):
        codes, *others = self.operands()
        return net.GatherBlockQuantized(
            codes, indices, *others, domain="com.microsoft", bits=self.bits, block_size=self.block
        )


MATRICES = [
    Matrix(points="whole", depth=100, scale_type=np.float16),
    Matrix(bits=8, block=16, columns=9, scale_type=ml_dtypes.bfloat16),
    Matrix(block=256, depth=3000, points="real"),
    Matrix(bits=8, block=128, depth=256, points="whole"),
    Matrix(bits=2, block=64, depth=128, columns=33),
    Matrix(block=20, depth=50, columns=1),
]


WITH_VNNI = twin("x86-64-v4-vnni")


def check_product(net, y, weights, tolerance, **options):
    model = compile_for(net.model(y), **options)
    for rows in (1, 2, 3, 7, 29):
        x = normal(rows, weights.shape[1])
        assert_close(run(model, {"x": x}), [x @ weights.T], tolerance)
    return model


def check_two_rows(matrix, activations, target):
    """For emulated vectors, on which every height of a tile takes long to compile."""
    net, x = Net(), normal(2, matrix.depth)
    results = net.run(matrix.product(net, net.input(x)), target=target, activations=activations)
    assert_close(results, [x @ matrix.real.T], TOLERANCES[activations])


def with_rows(depth):
    net = Net(opset=21)
    return net, net.input(normal(1, depth), "x", ["rows", depth])


@on_every_target
@pytest.mark.parametrize("activations", TOLERANCES)
@pytest.mark.parametrize("matrix", sparingly(MATRICES, lambda x: x is MATRICES[0], str))
def test_any_number_of_rows(matrix, activations, target):
    if target is SIXTEEN_LANES:
        check_two_rows(matrix, activations, target)
        return
    net, x = with_rows(matrix.depth)
    y, tolerance = matrix.product(net, x), TOLERANCES[activations]
    check_product(net, y, matrix.real, tolerance, target=target, activations=activations)


@pytest.mark.thorough
@pytest.mark.parametrize("activations", ["int8", "int16"])
@pytest.mark.parametrize("matrix", MATRICES[::3], ids=str)
def test_the_instruction_for_bytes_on_any_machine(matrix, activations):
    check_two_rows(matrix, activations, WITH_VNNI)


@on_every_target
@pytest.mark.parametrize("bits", sparingly([4, 8], lambda _: False))
def test_the_largest_sums_do_not_overflow(bits, target):
    matrix, net = Matrix(bits, block=256, depth=256, columns=16), Net()
    matrix.codes[:] = 2**bits - 1
    x = np.float32([[-1], [1 - 128 / 32512]]).repeat(256, 1)
    x[1, ::128] = 1
    expected = x @ np.tile((2 ** (bits - 1) - 1) * matrix.scales, 256).T
    y = matrix.product(net, net.input(x))
    assert_close(net.run(y, target=target, activations="int16"), [expected], 1e-4)


def test_the_file_or_the_user_decides_the_activations():
    matrix, x = Matrix(), normal(5, 96)

    def error(level, **options):
        net = Net()
        (y,) = net.run(matrix.product(net, net.input(x), accuracy_level=level), **options)
        return np.abs(y - x @ matrix.real.T).max() / np.abs(y).max()

    assert max(error(0), error(4, activations="float32")) < 1e-6 < error(4) < 1e-4
    assert error(0, activations="int8") > 1e-4


@pytest.mark.parametrize("activations", ["float32", "int16"])
def test_a_row_that_is_not_finite_stays_so_and_spoils_no_other(activations):
    matrix, net, x = Matrix(), Net(), normal(5, 96)
    x[0, 5], x[1, 40], x[2], x[3] = np.nan, np.inf, 0, x[3] * 1e-20
    (y,) = net.run(matrix.product(net, net.input(x)), activations=activations)
    assert not np.isfinite(y[:2]).any()
    assert_close(list(y[2:]), x[2:] @ matrix.real.T, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "block", "is_turned"),
    [(ml_dtypes.int4, 24, False), (np.int8, 0, True), (ml_dtypes.uint4, 32, True)],
)
def test_weights_that_the_model_dequantises_stay_packed(dtype, block, is_turned):
    depth, columns, limits = 300, 128, ml_dtypes.iinfo(dtype)
    random, blocks = np.random.default_rng(0), -(-depth // (block or depth))
    codes, zeros = (
        random.integers(limits.min, limits.max + 1, (n, columns)) for n in (depth, blocks)
    )
    scales = normal(blocks, columns)
    real = (codes - zeros.repeat(block or depth, 0)[:depth]) * scales.repeat(block or depth, 0)[
        :depth
    ]
    parts = [x.T if is_turned else x for x in (codes.astype(dtype), scales, zeros.astype(dtype))]
    parts[1:] = parts[1:] if block else [x.ravel() for x in parts[1:]]
    net, x = with_rows(depth)
    weights = net.DequantizeLinear(*parts, axis=int(is_turned == bool(block)), block_size=block)
    model = check_product(net, net.Gemm(x, weights, transB=int(is_turned)), real.T, 2e-6)
    assert model.report.weight_bytes < real.size * (limits.bits + 4) / 8


@pytest.mark.parametrize("activations", ["float32", "int16"])
@pytest.mark.parametrize("points", sparingly([None, "whole"], bool))
def test_a_tied_embedding_reads_the_weights_of_the_product(points, activations):
    matrix, net = Matrix(depth=256, columns=500, points=points, scale_type=np.float16), Net()
    ids = np.int64([[3, 499, -1, 0, 77]])
    rows = matrix.rows(net, net.input(ids))
    model = compile_for(net.model(rows, matrix.product(net, rows)), activations=activations)
    expected = matrix.real[ids]
    assert_close(run(model, net.feeds), [expected, expected @ matrix.real.T], 1e-4)
    assert model.report.weight_bytes < 1.4 * matrix.real.size / 2
    with pytest.raises(tensorkiln.Error, match="an index is outside an axis of size 500"):
        model(ids + 1)


def test_a_gated_layer_has_no_kernel_for_its_norm_gate_or_residual():
    net, x = with_rows(96)
    normed = net.SimplifiedLayerNormalization(x, normal(96))
    gate, up = (Matrix(columns=64, points=each).product(net, normed) for each in (None, "whole"))
    mixed = Matrix(depth=64, columns=96).product(net, net.Mul(net.Mul(gate, net.Sigmoid(gate)), up))
    model = net.check(net.Add(x, mixed), activations="int16", tolerance=3e-4)
    assert all({"block_dense", "round_rows"} & set(ops) for ops in calls(model))


@pytest.mark.parametrize(("option", "bits"), [("int4-weights", 4), ("int8-weights", 8)])
def test_quantising_moves_no_weight_by_more_than_a_step(option, bits):
    table, net = normal(200, 100) * np.logspace(-12, 12, 200, dtype="f")[:, None], Net()
    table[7] = 0
    rows, eye = net.Gather(table, net.input(np.arange(200))), net.input(np.eye(100, dtype="f"))
    model = compile_for(net.model(rows, net.MatMul(eye, table.T.copy())), quantize=option)
    rows, columns = run(model, net.feeds)
    step = np.abs(table).max(1, keepdims=True) / 2 ** (bits - 1)
    np.testing.assert_array_equal(rows, columns.T)
    assert (np.abs(rows - table) <= 1.6 * step).all()
    assert np.median(np.abs(rows - table)[8:] / step[8:]) < 0.25
    assert model.report.weight_bytes < table.size * bits / 8 * 2


def test_a_model_with_nothing_to_quantise_is_refused():
    net, x = with_rows(96)
    with pytest.raises(tensorkiln.Error, match="Leave `quantize` out"):
        compile_for(net.model(Matrix().product(net, x)), quantize="int8-weights")
