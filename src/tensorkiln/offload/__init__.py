"""External back ends, which take over regions of a graph."""

from collections.abc import Sequence

from tensorkiln.errors import OptionError
from tensorkiln.offload.backend import Backend
from tensorkiln.offload.cblas import Cblas
from tensorkiln.offload.cublas import Cublas
from tensorkiln.offload.onnxruntime import OnnxRuntime
from tensorkiln.offload.tensorrt import TensorRt
from tensorkiln.ops import CCode, Handle

__all__ = ["Backend", "CCode", "Cblas", "Cublas", "Handle", "OnnxRuntime", "TensorRt"]


def find_backends(given: str | Backend | Sequence[str | Backend]) -> tuple[Backend, ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    return tuple(each if isinstance(each, Backend) else _named(each) for each in listed)


def _named(text: object) -> Backend:
    match str(text).split(":", 1):
        case ["cblas", *library]:
            return Cblas(*library)
        case ["cublas", *library]:
            return Cublas(*library)
        case ["tensorrt"]:
            return TensorRt()
        case ["tensorrt", "rtx"]:
            return TensorRt("tensorrt_rtx_bindings", "tensorrt_rtx")
        case ["onnxruntime"]:
            return OnnxRuntime()
    raise OptionError(
        f"there is no back end {text!r}. Use cblas, cblas:LIBRARY, cublas, cublas:LIBRARY, "
        "tensorrt, tensorrt:rtx, onnxruntime, or a Backend."
    )
