"""A GPU for tests: the machine's own if it has one, and otherwise an emulated one.

The emulator runs the source that NVRTC gets, compiled by g++. The model's library is the real one,
but where it would hold machine code it holds the path of that build.
"""

import atexit
import ctypes
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import pytest

from tensorkiln.targets import find_target, runs_here
from tensorkiln.toolchain import nvrtc

HERE = Path(__file__).parent


@cache
def has_card():
    return any(runs_here(find_target(f"cuda-sm_{each}")) for each in (80, 90, 100, 110, 120))


def emulate():
    """For a program that is no test. It lasts until the program ends."""
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    (emulator := Emulator(folder)).install(pytest.MonkeyPatch())
    return emulator


def nvidia_headers():
    return Path(nvrtc.nvidia_library("nvrtc", "cuda")).parents[1] / "include"


def nvidia_program(name):
    return shutil.which(name) or nvidia_headers().parent / "bin" / name


def counters(library, symbol, names):
    fields = [(name, ctypes.c_int64) for name in names.split()]
    return type("Counters", (ctypes.Structure,), {"_fields_": fields}).in_dll(library, symbol)


class Emulator:
    def __init__(self, folder):
        self.folder, self.driver = Path(folder), Path(folder) / "libcuda.so.1"
        self._build(self.driver, "-O2", HERE / "driver.cpp", HERE / "emulator.cpp")
        names = "capability memory cards backwards launches graph_launches allocations used_bytes"
        self.gpu = counters(
            ctypes.CDLL(self.driver), "emulated_gpu", f"{names} host_bytes contexts"
        )
        self.change_source = None
        """For planting faults."""
        self.checks_with_nvrtc = True

    def install(self, monkeypatch):
        monkeypatch.setattr(nvrtc, "cubin", self._image)
        monkeypatch.setenv("LD_LIBRARY_PATH", str(self.folder), prepend=os.pathsep)

    def cublas(self):
        """The stand-in's path, and its counters."""
        path = self.folder / "libcublas.so.13"
        if not path.exists():
            self._build(path, "-O3", HERE / "cublas.cpp", self.driver)
        names = "handles products batch m n k compute"
        return path, counters(ctypes.CDLL(path), "emulated_cublas", names)

    def _image(self, source, architecture):
        source = self.change_source(source) if self.change_source else source
        path = self.folder / f"{hashlib.sha256(source.encode()).hexdigest()[:24]}.so"
        if not path.exists():
            exports = (f"TK_EXPORT({x})\n" for x in re.findall(r"(?m)^TK_KERNEL\((\w+)", source))
            (file := path.with_suffix(".cpp")).write_text("".join([source, *exports]))
            with ThreadPoolExecutor() as pool:
                check = self.checks_with_nvrtc and pool.submit(nvrtc.compiled, source, architecture)
                self._build(path, "-O1", "-include", HERE / "emulator.h", file, self.driver)
                assert not check or check.result()
        return os.fsencode(path) + b"\0"

    def _build(self, path, *arguments):
        flags = ["-std=c++17", "-shared", "-fPIC", "-ffp-contract=off", "-fno-strict-aliasing"]
        linking = [f"-Wl,-soname,{path.name}", "-o", path]
        subprocess.run(["g++", *flags, f"-I{nvidia_headers()}", *arguments, *linking], check=True)
