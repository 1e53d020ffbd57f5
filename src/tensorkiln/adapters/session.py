"""ONNX Runtime's everyday interface, so that `import tensorkiln as ort` moves a program here."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any, NamedTuple

from onnx import TensorProto, helper

from tensorkiln.base.metadata import Metadata
from tensorkiln.errors import InputError, OptionError
from tensorkiln.pipeline import compile
from tensorkiln.runtime import Model, load
from tensorkiln.runtime.loading import is_saved_model
from tensorkiln.runtime.manifest import TensorInfo

_PROVIDER = "CPUExecutionProvider"
_FLUSH_DENORMALS = "session.set_denormal_as_zero"
_WRITING_FILES = {
    "optimized_model_filepath": "session.model.save(folder)",
    "enable_profiling": "`tensorkiln profile`",
}


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """ONNX Runtime's hints about its own optimiser, memory and logs can be set here too."""

    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.dims: dict[str, int] = {}
        self._entries: dict[str, str] = {}

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"there is no entry {key!r}.")
        return self._entries[key]


class RunOptions:
    def __init__(self) -> None:
        self.terminate = False
        """Setting it, from any thread, stops the runs that were given these options."""


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str]


def get_available_providers() -> list[str]:
    return [_PROVIDER]


class InferenceSession:
    """Takes a saved model too. Further keywords are options of `tensorkiln.compile`."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **options: Any,
    ) -> None:
        names = (each if isinstance(each, str) else each[0] for each in providers or ())
        if others := [name for name in names if name != _PROVIDER]:
            warnings.warn(f"tensorkiln runs on the CPU, not on {', '.join(others)}.", stacklevel=2)
        options = _as_keywords(sess_options) | options
        if isinstance(path_or_bytes, str | os.PathLike) and is_saved_model(path_or_bytes):
            self.model = _loaded(path_or_bytes, options)
        else:
            dims = {**getattr(sess_options, "dims", {}), **(options.pop("dims", None) or {})}
            self.model = compile(path_or_bytes, dims=dims, **options)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        known = [info.name for info in self.model.outputs]
        if unknown := [name for name in output_names or () if name not in known]:
            raise InputError(f"there is no output {unknown[0]!r}. The model gives {known}.")
        should_stop = None if run_options is None else lambda: run_options.terminate
        results = self.model.run(input_feed, should_stop=should_stop)
        return [results[name] for name in output_names or results]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_argument, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_argument, self.model.outputs))

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_modelmeta(self) -> Metadata:
        return self.model.metadata


def _as_keywords(options: Any) -> dict[str, Any]:
    """From our session options or ONNX Runtime's."""
    if options is None:
        return {}
    for name, instead in _WRITING_FILES.items():
        if getattr(options, name, None):
            warnings.warn(f"tensorkiln writes no file for {name}. Use {instead}.", stacklevel=3)
    keywords = {"threads": getattr(options, "intra_op_num_threads", 0) or None}
    with suppress(RuntimeError, AttributeError):
        if options.get_session_config_entry(_FLUSH_DENORMALS) == "1":
            keywords["flush_denormals"] = True
    return keywords


def _loaded(path: str | os.PathLike[str], options: dict[str, Any]) -> Model:
    taken = {x: options.pop(x) for x in ("threads", "seed", "map_weights") if x in options}
    model = load(path, **taken)
    if options.get("flush_denormals") == model.flushes_denormals:
        del options["flush_denormals"]
    if options:
        raise OptionError(f"{path} is compiled already. Give {min(options)} to tensorkiln.compile.")
    return model


def _argument(info: TensorInfo) -> NodeArg:
    element = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(info.dtype)).lower()
    kind = f"seq(tensor({element}))" if info.is_sequence else f"tensor({element})"
    shape = [] if info.is_sequence else list(info.shape)
    return NodeArg(info.name, f"optional({kind})" if info.is_optional else kind, shape)
