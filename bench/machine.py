"""The machine's name, and the most multiply-adds that it can do."""

import ctypes
import platform
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from tensorkiln.dtypes import FLOAT32
from tensorkiln.emit.helpers import Helpers
from tensorkiln.emit.kernels import KernelWriter
from tensorkiln.loop import Builder, Pointer
from tensorkiln.loop.expressions import add_product
from tensorkiln.targets import find_target
from tensorkiln.toolchain import find_compiler

_TRIPS = 10_000_000
_CHAINS = 12


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    return f"{next(names, platform.machine())} ({find_target('native').name})"


def fma_gflops(threads: int) -> float:
    """One short measurement. The clock drifts, so take it beside what it is set against."""
    kernel, lanes = _fma_kernel()

    def spin(_: int) -> float:
        data = (ctypes.c_float * (lanes * (_CHAINS + 1)))()
        start = time.perf_counter()
        kernel((ctypes.c_void_p * 1)(ctypes.addressof(data)))
        return 2 * lanes * _CHAINS * _TRIPS / (time.perf_counter() - start) / 1e9

    with ThreadPoolExecutor(threads) as pool:
        others = pool.map(spin, range(1, threads))
        return spin(0) + sum(others)


@cache
def _fma_kernel():
    """Independent chains of FMAs on registers, enough of them to hide the latency."""
    target = find_target("native")
    k, data, lanes = Builder(), Pointer("data", FLOAT32), target.lanes(FLOAT32)
    factor, *sums = (k.variable(k.load(data, at * lanes, lanes)) for at in range(_CHAINS + 1))
    with k.loop(_TRIPS):
        for total in sums:
            k.assign(total, add_product(total, total, factor))
    for at, total in enumerate(sums):
        k.store(data, at * lanes, total)
    helpers = Helpers(target)
    chains = KernelWriter(helpers).function("chains", k.finish([], [data]))
    includes = "".join(f"#include <{name}>\n" for name in ("stdint.h", *target.headers))
    entry = "void spin(void *const *buffers) { chains(buffers, 0, 0, 0, 0); }"
    head = "static int name(void *const *buffers, int *sizes, int task, int previous, int scratch)"
    source = {
        "peak.c": f"{includes}#define TK_KERNEL(name) {head}\n" + helpers.text() + chains + entry
    }
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(find_compiler(target).shared_library("peak", source))
        file.flush()
        return ctypes.CDLL(file.name).spin, lanes
