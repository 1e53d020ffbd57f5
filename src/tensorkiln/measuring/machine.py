"""What this machine can do at most, measured with the instructions that our kernels use."""

import ctypes
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

import numpy as np

from tensorkiln.base import gpu, host
from tensorkiln.base.dtypes import FLOAT32, Array
from tensorkiln.codegen.loop import Builder, Pointer
from tensorkiln.codegen.loop.expressions import add_product
from tensorkiln.cpu.emit.kernels import KernelWriter
from tensorkiln.emit.indices import IndexFunctions
from tensorkiln.errors import storage
from tensorkiln.runtime.raw import allocate
from tensorkiln.targets import MultiplyAdd, find_target
from tensorkiln.toolchain import find_compiler

_TRIPS, _CHAINS = 10_000_000, 12
_READ_BYTES, _STREAMS = 256 << 20, 4
_DATA = Pointer("data", FLOAT32)
_LANES = find_target("native").lanes(FLOAT32)
_SURROUNDINGS = """\
#define TK_HAS_KERNEL(number) 1
#define TK_KERNEL(name) \\
    static int name(void *const *buffers, int *sizes, int task, int previous, int scratch)
{kernel}
void measure(void *data) {{ kernel(&data, 0, 0, 0, 0); }}
"""


@dataclass(frozen=True)
class Limits:
    name: str
    gflops: float
    gigabytes_per_second: float


def cpu_limits(threads: int) -> Limits:
    gflops = max(fma_gflops(threads) for _ in range(5))
    return Limits(description(), gflops, read_gigabytes_per_second(threads))


def gpu_limits() -> Limits:
    """From the card's clocks, for float32 without tensor cores."""
    lanes = gpu.attribute(gpu.MULTIPROCESSORS) * (64 if gpu.capability() == 80 else 128)
    bus_bytes = gpu.attribute(gpu.MEMORY_BUS_BITS) / 8
    return Limits(
        gpu.name(),
        2 * lanes * gpu.attribute(gpu.KILOHERTZ) / 1e6,
        2 * bus_bytes * gpu.attribute(gpu.MEMORY_KILOHERTZ) / 1e6,
    )


def description() -> str:
    return f"{host.cpu_name()} ({find_target('native').name})"


def fma_gflops(threads: int) -> float:
    """One short measurement. The clock drifts, so take it beside what it is set against."""
    arrays = [np.zeros(_LANES * (_CHAINS + 1), FLOAT32) for _ in range(threads)]
    return 2 * _LANES * _CHAINS * _TRIPS * _calls_per_second(_fma_kernel(), arrays) / 1e9


def read_gigabytes_per_second(threads: int) -> float:
    memory = allocate(_READ_BYTES * min(threads, 4))
    memory[:] = 0
    arrays = [memory[at % 4 * _READ_BYTES :] for at in range(threads)]
    return _READ_BYTES * max(_calls_per_second(_read_kernel(), arrays) for _ in range(3)) / 1e9


def _calls_per_second(kernel: Callable[[ctypes.c_void_p], object], arrays: list[Array]) -> float:
    def rate(array: Array) -> float:
        start = time.perf_counter()
        kernel(ctypes.c_void_p(array.ctypes.data))
        return 1 / (time.perf_counter() - start)

    with ThreadPoolExecutor(len(arrays)) as pool:
        others = pool.map(rate, arrays[1:])
        return rate(arrays[0]) + sum(others)


@cache
def _fma_kernel() -> Callable[[ctypes.c_void_p], object]:
    """Independent chains of FMAs on registers, enough of them to hide the latency."""
    k = Builder()
    factor, *sums = (k.variable(k.load(_DATA, at * _LANES, _LANES)) for at in range(_CHAINS + 1))
    with k.loop(_TRIPS):
        for total in sums:
            k.assign(total, add_product(MultiplyAdd.plain(FLOAT32), total, total, factor))
    for at, total in enumerate(sums):
        k.store(_DATA, at * _LANES, total)
    return _compiled(k)


@cache
def _read_kernel() -> Callable[[ctypes.c_void_p], object]:
    k, length = Builder(), _READ_BYTES // FLOAT32.itemsize // _STREAMS
    sums = [k.variable(k.load(_DATA, 0, _LANES)) for _ in range(_STREAMS)]
    with k.loop(length // _LANES) as at:
        for stream, total in enumerate(sums):
            k.assign(total, total + k.load(_DATA, stream * length + at * _LANES, _LANES))
    for stream, total in enumerate(sums):
        k.store(_DATA, stream * _LANES, total)
    return _compiled(k)


def _compiled(k: Builder) -> Callable[[ctypes.c_void_p], object]:
    target = find_target("native")
    kernel = KernelWriter(target, IndexFunctions()).functions({"kernel": k.finish([], [_DATA])})
    includes = "".join(f"#include <{name}>\n" for name in ("stdint.h", *target.headers))
    source = includes + _SURROUNDINGS.format(kernel=kernel)
    with storage("load a test of the machine"), tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(find_compiler(target).shared_library("peak", {"peak.c": source.encode()}))
        file.flush()
        return ctypes.CDLL(file.name)["measure"]
