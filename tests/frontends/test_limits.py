"""Past a limit, the refusal comes quickly and cheaply. Below the limits, size is no obstacle."""

import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tensorkiln
from tests.support import Net, assert_close, normal


def calling(levels, body):
    """Each function is the body, in which INNER stands for the next one."""
    header = '<domain: "f", opset_import: ["" : 18, "f" : 1]>'
    functions = (
        f"{header} F{at} (x, c) => (y) {{ {body.replace('INNER', f'f.F{at + 1}')} }}"
        for at in range(levels)
    )
    return onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18, "f" : 1]>
        g (float[2] x, bool c) => (float[2] y) {{ y = f.F0(x, c) }}
        {" ".join(functions)} {header} F{levels} (x, c) => (y) {{ y = Neg(x) }}
    """)


BRANCH = """y = If(c) <then_branch = a () => (p) { p = INNER(x, c) },
                       else_branch = b () => (q) { q = Abs(x) }>"""


def single(write):
    net = Net()
    return net.model(write(net, net.input(normal(2, 3))))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: calling(30, "z = INNER(x, c) y = INNER(z, c)"), "over 2,000,000 nodes"),
        (lambda: calling(500, "y = INNER(x, c)"), "nest over 32"),
        (lambda: calling(30, BRANCH), "nest over 40"),
        (lambda: single(lambda net, x: net.Unsqueeze(x, list(range(5000)))), "axes"),
        (lambda: single(lambda net, x: net.ConstantOfShape(net.input([1] * 4000))), "4000 axes"),
        (lambda: single(lambda net, x: net.Tile(x, [2**31, 2**31])), "no machine can hold"),
    ],
    ids=["expansion", "calls", "nesting", "rank", "run-time rank", "size"],
)
@pytest.mark.thorough
def test_a_model_past_a_limit_is_refused_within_a_cap(tmp_path, make, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    onnx.save(make(), tmp_path / "m.onnx")
    command = [sys.executable, "-m", "tensorkiln", "compile", "m.onnx"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, preexec_fn=cap, capture_output=True, text=True
    )
    assert done.returncode == 1 and done.stderr.startswith("error: ") and message in done.stderr


def test_the_deepest_nesting_compiles():
    model = tensorkiln.compile(calling(19, BRANCH))
    assert [model([1, -2], c)["y"].tolist() for c in (True, False)] == [[-1, 2], [1, 2]]


def test_steps_may_fill_several_functions():
    net = Net()
    x = net.input(normal(4, 8), shape=["n", 8])
    for layer in range(130):
        x = net.Tanh(net.MatMul(x, np.linalg.qr(normal(8, 8, seed=layer))[0]))
    net.check(x, net.NonZero(net.Greater(x, 0.0)), tolerance=1e-4)


@pytest.mark.thorough
def test_a_model_of_over_two_gigabytes(tmp_path):
    """The second table lies beyond 2 GB in the weights, and so does the end of the first."""
    net, rows = Net(), (2**31 // 4096 + 1000, 3000)
    net.initializers += [
        onnx.TensorProto(name=f"w{at}", data_type=1, dims=[n, 1024]) for at, n in enumerate(rows)
    ]
    for tensor, count in zip(net.initializers, rows):
        table = np.memmap(tmp_path / tensor.name, np.float32, "w+", shape=(count, 1024))
        table[-2:] = normal(2, 1024, seed=count)
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=tensor.name)
    first = net.Gather("w0", net.input([rows[0] - 1, 5, -2]))
    onnx.save(net.model(net.Gemm(first, "w1", transB=1)), tmp_path / "m.onnx")
    tensorkiln.compile(tmp_path / "m.onnx").save(tmp_path / "saved")
    model = tensorkiln.load(tmp_path / "saved")
    picked = normal(2, 1024, seed=rows[0])[[1, 0, 0]] * [[1], [0], [1]]
    assert model.report.weight_bytes > 2**31
    assert_close(
        [x[:, -2:] for x in model.run(net.feeds).values()], [picked @ normal(2, 1024, seed=3000).T]
    )
    shutil.rmtree(tmp_path)
