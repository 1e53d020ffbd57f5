"""What a model must leave alone in the process that it runs in."""

import ctypes
import ctypes.util
import os
import sys
from contextlib import contextmanager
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


@contextmanager
def rounding_up_and_flushing():
    """Threads that start meanwhile inherit the mode."""
    libm, before = ctypes.CDLL(ctypes.util.find_library("m")), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    changed = (ctypes.c_uint32 * 8)(*before)
    word, bits = (7, 0xC040) if os.uname().machine == "x86_64" else (0, 0x1400000)
    changed[word] |= bits
    libm.fesetenv(changed)
    try:
        yield
    finally:
        libm.fesetenv(before)


def scaling(**options):
    """With enough work for all threads, and a product that is folded when compiling."""
    net = Net()
    x = net.input(np.ones((512, 512), "f"))
    proto = net.model(net.Mul(x, 0.3), net.Mul(x, net.Mul(np.int32(9 << 10).view("f"), 0.7)))
    model = tensorkiln.compile(proto, threads=3, **options)
    return lambda x: np.stack(list(model(x).values())).view(np.int32)


TINY_AND_USUAL = np.float32(normal(512, 512) * np.tile([2.0**-135, 1], 256))


@pytest.mark.parametrize("options", [{}, {"executor": "vm"}, {"target": "generic"}], ids=str)
def test_the_callers_mode_changes_no_result_and_is_kept(options):
    factors = np.float32([0.3, np.int32(9 << 10).view("f") * np.float32(0.7)])
    expected, usual = np.multiply.outer(factors, TINY_AND_USUAL).view(np.int32), scaling(**options)
    with rounding_up_and_flushing():
        before = control_word()
        results = [each(TINY_AND_USUAL) for each in (usual, scaling(**options)) for _ in range(3)]
        assert control_word() == before
    assert all(np.array_equal(each, expected) for each in results)


@pytest.mark.parametrize("executor", ["aot", "vm"])
def test_denormals_are_flushed_on_every_thread_if_that_is_asked_for(executor):
    before, flushing = control_word(), scaling(flush_denormals=True, executor=executor)
    for _ in range(5):
        scaled, tiny = flushing(TINY_AND_USUAL).view("f")
        assert not scaled[:, ::2].any() and not tiny.any()
        assert np.array_equal(scaled[:, 1::2], TINY_AND_USUAL[:, 1::2] * np.float32(0.3))
    assert control_word() == before


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.parametrize("executor", sparingly(["aot", "vm"], lambda each: each == "aot"))
@pytest.mark.thorough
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
