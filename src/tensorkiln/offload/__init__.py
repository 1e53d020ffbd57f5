"""External back ends, which take over regions of a graph."""

from collections.abc import Sequence

from tensorkiln.errors import OptionError
from tensorkiln.offload.backend import Backend
from tensorkiln.offload.cblas import Cblas
from tensorkiln.offload.onnxruntime import OnnxRuntime
from tensorkiln.ops import CCode

__all__ = ["Backend", "CCode", "Cblas", "OnnxRuntime"]

_BY_NAME: dict[str, type[Backend]] = {"cblas": Cblas, "onnxruntime": OnnxRuntime}


def find_backends(given: str | Backend | Sequence[str | Backend]) -> tuple[Backend, ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    return tuple(each if isinstance(each, Backend) else _named(each) for each in listed)


def _named(text: object) -> Backend:
    name, _, library = str(text).partition(":")
    if name == "cblas" and library:
        return Cblas(library)
    if text not in list(_BY_NAME):
        raise OptionError(
            f"there is no back end {text!r}. Use cblas, cblas:LIBRARY, onnxruntime, or a Backend."
        )
    return _BY_NAME[name]()
