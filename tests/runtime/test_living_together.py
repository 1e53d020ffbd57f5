"""What a model must leave alone in the process that it runs in."""

import ctypes
import ctypes.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest

import tensorkiln
from tests.support import Net, normal, on_every_target, sparingly

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and glibc's state")


def test_two_models_of_one_name_each_give_their_own_answer():
    def compiled(operator):
        net = Net()
        return tensorkiln.compile(net.model(net.node(operator, net.input([0]), [3])), name="same")

    models = list(map(compiled, ["Add", "Mul"]))
    assert [x([5])["t0_0"].item() for x in models * 2] == [8, 15] * 2


def control_word():
    """Without the flags that record what has happened."""
    state = (ctypes.c_uint32 * 8)()
    ctypes.CDLL(ctypes.util.find_library("m")).fegetenv(state)
    return (state[0] & 0xFFFF, state[7] & ~0x3F) if os.uname().machine == "x86_64" else state[0]


@on_every_target
def test_denormals_are_kept_and_the_mode_is_untouched(target, monkeypatch):
    monkeypatch.setenv("CC", "cc -ffast-math")
    before, net, tiny = control_word(), Net(), 2.0**-140
    x = net.input(np.ones((1, 32, 20, 20), "f"))
    result = net.Conv(x, np.full((32, 32, 1, 1), tiny, "f"))
    (ours,) = net.run(result, target=target)
    assert control_word() == before
    assert (ours.view(np.int32) == 32 << 9).all() and np.float32(tiny) * np.float32(2) != 0


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("executor", sparingly(["aot", "vm"], lambda each: each == "aot"))
def test_a_hundred_thousand_calls_take_no_more_memory(executor):
    net = Net()
    x = net.MatMul(net.input(normal(3, 8), shape=["n", 8]), normal(8, 8))
    model = tensorkiln.compile(net.model(net.NonZero(net.Relu(x)), x), executor=executor)
    batches = [normal(rows, 8) for rows in range(40)]

    def call(count):
        for at in range(count):
            model(batches[at % len(batches)])
        return resident_bytes()

    before = call(2000)
    assert call(100_000) - before < 500_000
