import subprocess
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from tests.support import Net


@pytest.mark.parametrize("target", ["generic", "native"])
def test_sizes_statuses_and_allocations_as_c_sees_them(tmp_path, target):
    net = Net()
    x = net.input(np.float32(0), "x", ["rows", "columns"])
    squares = net.Softmax(net.MatMul(x, net.Transpose(x)))
    net.Identity(squares)
    net.nodes[-1].output[0] = "shares"
    net.CumSum(net.Tile(net.Reshape(net.CumSum(x, 0), [-1]), net.input([1], "repeats")), 0)
    net.nodes[-1].output[0] = "sums"
    tensorkiln.compile(net.model("shares", "sums"), target=target).save(tmp_path)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "model.c"]
    library = strict if target == "generic" else [tmp_path / "libmodel.so"]
    command = ["cc", Path(__file__).with_name("dynamic.c"), "-I.", *library, "-lm", "-o", "program"]
    subprocess.run(command, cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./program"], cwd=tmp_path, text=True).split()
    assert (
        list(map(float, printed))
        == np.tile(np.arange(6).reshape(2, 3).cumsum(0).ravel(), 2).cumsum().tolist()
    )
