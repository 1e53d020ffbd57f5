"""Quantised weights and generators. In this folder, the default target is the GPU."""

import pytest

from tests.generating.decoders import Decoder
from tests.generating.test_cache import check
from tests.kernels.test_blocks import MATRICES, Matrix, check_product, with_rows
from tests.support import Net, assert_close, compile_for, run


@pytest.mark.parametrize(
    ("matrix", "precision", "tolerance"),
    [
        (MATRICES[0], "float32", 1e-5),
        (MATRICES[5], "float32", 1e-5),
        (MATRICES[1], "float16", 2e-3),
    ],
    ids=str,
)
def test_products_unpack_their_weights_as_they_read_them(matrix, precision, tolerance):
    net, x = with_rows(matrix.depth)
    model = check_product(net, matrix.product(net, x), matrix.real, tolerance, precision=precision)
    assert all("dense" in x.ops for x in model.report.kernels if "bit_and" in x.ops)


def test_a_tied_embedding_is_stored_once():
    matrix, net, ids = Matrix(depth=256, columns=200), Net(), [[3, 99]]
    rows = matrix.rows(net, net.input(ids))
    model, expected = compile_for(net.model(rows, matrix.product(net, rows))), matrix.real[ids]
    assert_close(run(model, net.feeds), [expected, expected @ matrix.real.T])
    assert model.report.weight_bytes < 1.4 * matrix.real.size / 2


def test_a_generator_keeps_its_cache_on_the_gpu():
    check(Decoder(window=40, layers=1))
