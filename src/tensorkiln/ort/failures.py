"""ONNX Runtime's exceptions, and which of them each of our errors is too."""

import sys
from functools import cache

from tensorkiln import errors

__all__ = [
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]
_NATIVE = "onnxruntime.capi.onnxruntime_pybind11_state"


# fmt: off
class EPFail(Exception): ...
class EngineError(Exception): ...
class Fail(Exception): ...
class InvalidArgument(Exception): ...
class InvalidGraph(Exception): ...
class InvalidProtobuf(Exception): ...
class ModelLoadCanceled(Exception): ...
class ModelLoaded(Exception): ...
class NoModel(Exception): ...
class NoSuchFile(Exception): ...
class NotFound(Exception): ...
class NotImplemented(Exception): ...
class RuntimeException(Exception): ...
# fmt: on


_COUNTERPARTS: dict[type[Exception], tuple[type[Exception], ...]] = {
    errors.RunError: (InvalidArgument, Fail, RuntimeException),
    errors.InputError: (InvalidArgument,),
    errors.UnreadableError: (InvalidProtobuf, InvalidArgument, Fail),
    errors.ModelError: (InvalidGraph, InvalidArgument, Fail),
    errors.UnsupportedError: (NotImplemented, InvalidGraph, Fail),
    errors.OptionError: (InvalidArgument, Fail),
    errors.GpuError: (EPFail, Fail, RuntimeError),
    errors.Error: (Fail,),
}
"""Where ONNX Runtime's choice depends on the operator or on the stage, ours is each of them."""


def translated(error: Exception, *kinds: type[Exception]) -> Exception:
    """One of ours or of the real package's, as every class that a program might catch it by."""
    own = next((kind for kind in _COUNTERPARTS if isinstance(error, kind)), None)
    if own is None and type(error).__name__ not in __all__:
        return error
    kinds = kinds or (_COUNTERPARTS[own] if own else (globals()[type(error).__name__],))
    ours = (
        next(x for x in type(error).__mro__ if x.__module__ == errors.__name__)
        if own
        else errors.Error
    )
    return _made(ours, kinds, str(error))


def _made(own: type, kinds: tuple[type, ...], message: str) -> Exception:
    real = (getattr(sys.modules.get(_NATIVE), kind.__name__, kind) for kind in kinds)
    return _joined(own, kinds, tuple(real))(message)


@cache
def _joined(own: type, kinds: tuple[type, ...], real: tuple[type, ...]) -> type[Exception]:
    members = {"__module__": __name__, "__reduce__": lambda x: (_made, (own, kinds, str(x)))}
    return type(kinds[0].__name__, tuple(dict.fromkeys([own, *kinds, *real])), members)
