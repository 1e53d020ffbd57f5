"""Which groups share a kernel, and the keys by which tuning databases know them."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import tensorkiln
from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64
from tensorkiln.base.scalars import SCALARS
from tensorkiln.codegen.loop import LoopKernel
from tensorkiln.codegen.scalars import scalar_body
from tensorkiln.graph import Graph, Input, TensorType, apply, printer
from tensorkiln.lower.keys import key_of
from tests.support import Net


@pytest.mark.parametrize(("a", "b"), [(0.0, -0.0), (1e6, 1e6 + 3), (1e-45, 3e-45)])
def test_constants_that_print_alike_keep_their_own_kernels(monkeypatch, a, b):
    monkeypatch.setattr(printer, "_lines", lambda *_: [])
    monkeypatch.setattr(LoopKernel, "text", lambda *_: "")
    net = Net()
    x = net.input(data := np.float32([-0.0, 1, 2]))
    with np.printoptions(legacy="1.13"):
        results = net.run(net.Mul(x, a), net.Mul(x, b))
    assert [y.tobytes() for y in results] == [(data * np.float32(n)).tobytes() for n in (a, b)]


def test_equal_work_has_one_kernel_even_with_a_nan():
    net = Net()
    inputs = [net.input(np.zeros(shape, "f")) for shape in [(6,), (6,), (2, 3)]]
    model = tensorkiln.compile(net.model(*(net.Add(x, np.nan) for x in inputs)), library="source")
    assert [kernel.name for kernel in model.report.kernels] == ["add_0"] * 3


def test_an_attribute_that_is_added_later_changes_a_key_only_where_it_is_used():
    @dataclass(frozen=True)
    class Cumulate(ops.Cumulate):
        stride: int = 1

    def key(op):
        x = apply(Input("x_0", TensorType(FLOAT32, (4,))))
        return key_of(Graph((x,), (apply(op, x),)))

    later = Cumulate("add", 0)
    assert key(ops.Cumulate("add", 0)) == key(later) != key(replace(later, stride=2))


def test_only_known_operations_reach_the_c_library():
    for name in (
        x for x in SCALARS if x not in ("add", "sub", "mul", "div") and "float16" not in x
    ):
        kinds = {"f": FLOAT64, "i": np.dtype("i4"), "u": np.dtype("u1"), "b": np.dtype("?")}
        for dtype in map(kinds.get, SCALARS[name].kinds):
            assert scalar_body(name, [dtype] * SCALARS[name].arity, dtype, has_fma=False)
    with pytest.raises(tensorkiln.Error, match="'cbrt' has no spelling"):
        scalar_body("cbrt", [FLOAT32], FLOAT32, has_fma=False)
