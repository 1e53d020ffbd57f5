"""ONNX Runtime's everyday interface, so that `import tensorkiln as ort` moves a program here."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

from onnx import ModelProto, TensorProto, helper

from tensorkiln.errors import InputError
from tensorkiln.frontends.formats import exported
from tensorkiln.frontends.onnx.reader import ModelFile
from tensorkiln.frontends.tflite import is_tflite
from tensorkiln.graph import Graph
from tensorkiln.pipeline import compile
from tensorkiln.runtime import load
from tensorkiln.runtime.bundle import is_saved_model
from tensorkiln.runtime.manifest import TensorInfo

_PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class SessionOptions:
    """Only the thread count and fixed dimensions matter. Anything else can be set, to no effect."""

    def __init__(self) -> None:
        self.intra_op_num_threads = self.inter_op_num_threads = 0
        self.graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
        self.execution_mode = ExecutionMode.ORT_SEQUENTIAL
        self.dims: dict[str, int] = {}

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        pass


class NodeArg(NamedTuple):
    name: str
    type: str
    shape: list[int | str]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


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
        threads = options.pop("threads", getattr(sess_options, "intra_op_num_threads", 0) or None)
        source, proto = path_or_bytes, ModelProto()
        if isinstance(source, str | os.PathLike) and is_saved_model(source) and not options:
            self.model = load(source, threads=threads)
        else:
            source = source if isinstance(source, Graph) else exported(source)
            dims = getattr(sess_options, "dims", None)
            self.model = compile(source, **{"threads": threads, "dims": dims, **options})
            if not (isinstance(source, Graph) or is_tflite(source.source)):
                proto = ModelFile(source.source).proto
        self._metadata = _metadata(proto)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        results = self.model.run(input_feed)
        if unknown := [name for name in output_names or () if name not in results]:
            raise InputError(f"there is no output {unknown[0]!r}. The model gives {list(results)}.")
        return [results[name] for name in output_names or results]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_argument, self.model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_argument, self.model.outputs))

    def get_providers(self) -> list[str]:
        return get_available_providers()

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata


def _argument(info: TensorInfo) -> NodeArg:
    element = TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(info.dtype)).lower()
    kind = f"seq(tensor({element}))" if info.is_sequence else f"tensor({element})"
    shape = [] if info.is_sequence else list(info.shape)
    return NodeArg(info.name, f"optional({kind})" if info.is_optional else kind, shape)


def _metadata(proto: ModelProto) -> ModelMetadata:
    custom = {each.key: each.value for each in proto.metadata_props}
    return ModelMetadata(
        proto.producer_name,
        proto.graph.name,
        proto.domain,
        proto.doc_string,
        proto.model_version,
        custom,
    )
