"""CUDA C++ to machine code, through NVIDIA's compiler library. It needs no toolkit and no GPU."""

import ctypes
from functools import cache

from tensorkiln.caching import store
from tensorkiln.errors import MissingPackage, ToolchainError, optional_module

_OPTIONS = (
    "--std=c++17",
    "--fmad=false",
    "--no-cache",
    "--split-compile=0",
    "--device-as-default-execution-space",
    "--ptxas-options=-v",
    "-w",
)
_SHOWN_LINES = 12


def cubin(source: str, architecture: str) -> bytes:
    settings = _library()._name, _version(), _OPTIONS, architecture
    key = store.key_of(settings, {"cu": source.encode()})
    return store.made_once(key, lambda: compiled(source, architecture)[0])


def compiled(source: str, architecture: str) -> tuple[bytes, str]:
    """The machine code, and the compiler's account of each kernel's registers."""
    nvrtc, program = _library(), ctypes.c_void_p()
    options = [each.encode() for each in (*_OPTIONS, f"--gpu-architecture={architecture}")]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"model.cu", 0, None, None)
    try:
        has_failed = nvrtc.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*options)
        )
        log = _result(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if has_failed:
            said = "\n".join(log.splitlines()[:_SHOWN_LINES])
            raise ToolchainError(
                f"NVRTC failed for {architecture}. Install the extra `cuda` again. It said:\n{said}"
            )
        return _result(program, "CUBIN"), log
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def nvidia_library(name: str, extra: str) -> str:
    """The path of one from a wheel, from conda or from the toolkit."""
    finder = optional_module("cuda.pathfinder", extra)
    try:
        return str(finder.load_nvidia_dynamic_lib(name).abs_path)
    except (finder.DynamicLibNotFoundError, RuntimeError) as error:
        raise MissingPackage(
            f"NVIDIA's library {name} cannot be loaded. "
            f"In tensorkiln's folder, run: pip install '.[{extra}]'"
        ) from error


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(nvidia_library("nvrtc", "cuda"))


def _version() -> tuple[int, int]:
    major, minor = ctypes.c_int(), ctypes.c_int()
    _library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def _result(program: ctypes.c_void_p, part: str) -> bytes:
    size = ctypes.c_size_t()
    _library()[f"nvrtcGet{part}Size"](program, ctypes.byref(size))
    _library()[f"nvrtcGet{part}"](program, buffer := ctypes.create_string_buffer(size.value))
    return buffer.raw
