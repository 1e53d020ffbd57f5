"""Other runtimes, to check results against and to time. They never run a model for us."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import ModelProto

from tensorkiln.base.dtypes import Array
from tensorkiln.base.rival import onnx_runtime
from tensorkiln.errors import Error, ModelError, OptionError, optional_module, summary
from tensorkiln.frontends.exported import Program
from tensorkiln.frontends.onnx import Source
from tensorkiln.frontends.onnx.interface import with_outputs
from tensorkiln.frontends.onnx.reader import path_of
from tensorkiln.frontends.tflite import is_tflite
from tensorkiln.frontends.tflite.reader import read as read_tflite
from tensorkiln.pipeline.options import Options
from tensorkiln.runtime import Model
from tensorkiln.runtime.model import unflattened

Runner: TypeAlias = Callable[[Mapping[str, Any]], dict[str, Any]]
RIVALS = "onnxruntime", "litert", "torch"
_MICRO_ARENA_BYTES = 1 << 28


def usual_rival(source: Source | Program, rounding: str | None = None) -> str:
    if isinstance(source, Program):
        return "torch"
    return (rounding or "litert") if is_tflite(source) else "onnxruntime"


def open_rival(
    name: str,
    source: Source | Program,
    threads: int,
    is_oracle: bool,
    outputs: Sequence[str] | None = None,
) -> Runner:
    """An oracle is exact where the runtime's default trades that for speed."""
    if name not in (usual_rival(source), usual_rival(source, "tflite-micro")):
        raise OptionError(f"{name!r} cannot run this model. Use {usual_rival(source)}.")
    with _explained(name):
        if isinstance(source, Program):
            run = source.runner(threads, outputs)
        else:
            run = {"litert": _litert, "tflite-micro": _micro}.get(name, _onnx_runtime)(
                source, threads, is_oracle, outputs
            )
    return _explained(name)(run) if is_oracle else run


def rival_inputs(model: Model, feeds: Mapping[str, Array], options: Options) -> dict[str, Any]:
    """It takes sequences as lists, and has to be told what we were given as constants."""
    own = unflattened(model, feeds, model.inputs)
    constants = {name: np.asarray(data) for name, data in (options.constants or {}).items()}
    return {x: y[0] if x in model.metadata.ports.keys else y for x, y in own.items()} | constants


def difference(ours: Array, theirs: Array) -> float:
    """The largest: for floats relative to the largest magnitude, and for all else absolute."""
    if ours.shape != theirs.shape:
        return np.inf
    unequal = (ours != theirs) & ((ours == ours) | (theirs == theirs))
    if not unequal.any():
        return 0.0
    with np.errstate(all="ignore"):
        a, b = ours.astype(float), theirs.astype(float)
        largest = np.nan_to_num(np.abs(a - b)[unequal], nan=np.inf, posinf=np.inf).max()
        if theirs.dtype.kind in "biu":
            return float(max(largest, 1))
        return float(largest / (np.abs(b[np.isfinite(b)]).max(initial=0) or 1))


def _onnx_runtime(
    source: Source, threads: int, is_oracle: bool, outputs: Sequence[str] | None
) -> Runner:
    runtime, path = onnx_runtime(), path_of(source)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.x64quantprecision", str(int(is_oracle)))
    if outputs is not None:
        source = with_outputs(_loaded(source), outputs)
    given = source.SerializeToString() if isinstance(source, ModelProto) else path or source
    session = runtime.InferenceSession(given, options, providers=["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds)))


def _loaded(source: Source) -> ModelProto:
    if isinstance(source, ModelProto):
        return source
    return onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)


def _litert(source: Any, threads: int, is_oracle: bool, outputs: Sequence[str] | None) -> Runner:
    module = optional_module("ai_edge_litert.interpreter", "litert")
    kernels = module.OpResolverType
    inner = module.Interpreter(
        model_content=Path(source).read_bytes() if path_of(source) else source,
        experimental_op_resolver_type=kernels.BUILTIN_REF if is_oracle else kernels.AUTO,
        experimental_preserve_all_tensors=outputs is not None,
        num_threads=threads,
    )
    inputs = {each["name"]: each["index"] for each in inner.get_input_details()}
    named = {each["name"]: each["index"] for each in inner.get_tensor_details()}
    wanted = {name: named[name] for name in outputs or ()} or {
        each["name"]: each["index"] for each in inner.get_output_details()
    }
    shapes: dict[str, object] = {}

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        if (given := {name: x.shape for name, x in feeds.items()}) != shapes or not feeds:
            for name, shape in given.items():
                inner.resize_tensor_input(inputs[name], shape)
            inner.allocate_tensors()
            shapes.update(given)
        for name, array in feeds.items():
            inner.set_tensor(inputs[name], array)
        inner.invoke()
        return {name: inner.get_tensor(at) for name, at in wanted.items()}

    return run


def _micro(source: Any, threads: int, is_oracle: bool, outputs: Sequence[str] | None) -> Runner:
    runtime = optional_module("tflite_micro.python.tflite_micro.runtime", "test")
    (main, *_), _ = read_tflite(source)
    numbers = {each.name: at for at, each in enumerate(main.tensors)}
    wanted = [numbers[name] for name in outputs or ()] or main.outputs
    inner = runtime.Interpreter.from_bytes(
        Path(source).read_bytes() if path_of(source) else source,
        arena_size=_MICRO_ARENA_BYTES,
        intrepreter_config=runtime.InterpreterConfig.kPreserveAllTensors,
    )

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        for position, at in enumerate(main.inputs):
            inner.set_input(feeds[main.tensors[at].name], position)
        inner.invoke()
        return {
            main.tensors[at].name: inner.GetTensor(at, 0)["tensor_data"].copy() for at in wanted
        }

    return run


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise ModelError(
            f"{name} cannot run this ({summary(error)}). Verify against the interpreter instead."
        ) from error
