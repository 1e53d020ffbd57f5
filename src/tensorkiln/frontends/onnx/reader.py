"""Opens a model, and gives its tensors as views of the mapped files."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, SparseTensorProto, TensorProto, numpy_helper

from tensorkiln.base import dtypes, narrow
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.base.metadata import Metadata
from tensorkiln.errors import ModelError, OptionError, UnreadableError, UnsupportedError, require
from tensorkiln.frontends.onnx.wire import THIS_FILE, without_large_tensors
from tensorkiln.locating.weights import mapped, places_of
from tensorkiln.symbolic import ceil_div

Source: TypeAlias = str | os.PathLike[str] | bytes | ModelProto

_DTYPES: dict[int, DType] = {
    code: dtype
    for code in onnx.helper.get_all_tensor_dtypes()
    if (dtype := onnx.helper.tensor_dtype_to_np_dtype(code)) in (*dtypes.SUPPORTED, *narrow.NARROW)
}
_LARGEST_DENSE = 2**32
_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to get the model",
    b"PK\x03\x04": "a ZIP archive, such as a PyTorch checkpoint. Export it with torch.export.save",
    b"<!DOCTYPE": "a web page. Download the raw file",
}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code).lower() if known else code
        raise UnsupportedError(
            f"element type {name} is not supported. Only real numbers and truth values are."
        )
    return _DTYPES[code]


def path_of(source: Source) -> Path | None:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, bytes | bytearray | memoryview | ModelProto):
        return None
    kind = type(source).__name__
    raise OptionError(f"a model is a path, bytes, an onnx.ModelProto or a Graph, not {kind}.")


class ModelFile:
    def __init__(self, source: Source) -> None:
        self.path = path_of(source)
        self._files: dict[str, memoryview] = {}
        if isinstance(source, ModelProto):
            self.proto = source
        else:
            data = (
                _map(Path(source), "the file") if isinstance(source, str | os.PathLike) else source
            )
            self._files[THIS_FILE] = memoryview(data)
            self.proto = _parse(self._files[THIS_FILE])
        if not (self.proto.HasField("graph") and self.proto.graph.output):
            raise UnreadableError("this is not an ONNX model: it has no graph with outputs.")
        if not all(isinstance(name, str) for name in _public_names(self.proto.graph)):
            raise ModelError("a name in it is not valid UTF-8. Download or export it again.")

    @property
    def metadata(self) -> Metadata:
        model, graph = self.proto, self.proto.graph
        return Metadata(
            producer_name=_text(model.producer_name),
            graph_name=_text(graph.name),
            domain=_text(model.domain),
            description=_text(model.doc_string),
            graph_description=_text(graph.doc_string),
            version=model.model_version,
            custom_metadata_map={_text(x.key): _text(x.value) for x in model.metadata_props},
        )

    def array(self, tensor: TensorProto | SparseTensorProto) -> Array:
        if isinstance(tensor, SparseTensorProto):
            return self._dense(tensor)
        is_text, shape = tensor.data_type == TensorProto.STRING, tuple(tensor.dims)
        dtype = np.dtype(object) if is_text else dtype_of(tensor.data_type)
        damaged = f"tensor {tensor.name!r} does not hold the {dtype}{list(shape)} that it declares"
        require(min(shape, default=0) >= 0, damaged)
        try:
            if is_text or not tensor.external_data or tensor.HasField("raw_data"):
                return numpy_helper.to_array(_inline(tensor))
            data = self._external(tensor, ceil_div(math.prod(shape) * narrow.bit_count(dtype), 8))
            if narrow.bit_count(dtype) >= 8:
                return data.view(dtype).reshape(shape)
            packed = TensorProto(dims=shape, data_type=tensor.data_type, raw_data=data.tobytes())
            return numpy_helper.to_array(packed)
        except (ValueError, KeyError, OverflowError, TypeError) as error:
            raise ModelError(f"{damaged}. Is the file complete?") from error

    def _dense(self, sparse: SparseTensorProto) -> Array:
        values = self.array(sparse.values)
        places = self.array(sparse.indices)
        shape = tuple(sparse.dims)
        damaged = f"sparse tensor {sparse.values.name!r} does not fit its shape {list(shape)}"
        require(math.prod(shape) <= _LARGEST_DENSE and (places >= 0).all(), damaged)
        try:
            dense = np.zeros(shape, values.dtype)
            dense.reshape(-1)[
                places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)
            ] = values
        except (ValueError, IndexError, TypeError) as error:
            raise ModelError(damaged) from error
        return dense

    def _external(self, tensor: TensorProto, nbytes: int) -> Array:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries["location"]
        if location not in self._files:
            self._files[location] = _map(self._locate(location), f"the weights file {location!r}")
        length = int(entries.get("length", 0)) or nbytes
        return np.frombuffer(self._files[location], np.uint8, length, int(entries.get("offset", 0)))

    def _locate(self, location: str) -> Path:
        if self.path is None:
            raise ModelError(
                f"weights are in {location!r}, beside the model. Pass the model's path."
            )
        if not (places := places_of(location, self.path)):
            raise ModelError(
                f"the weights file {location!r} is outside the model's folder. Copy it there."
            )
        return next(filter(os.path.exists, places), places[0])


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def _public_names(graph: GraphProto) -> Iterator[str | bytes]:
    """Protobuf hands over bytes where a string does not decode."""
    for info in (*graph.input, *graph.output):
        yield info.name
        yield from (dim.dim_param for dim in info.type.tensor_type.shape.dim)


def _inline(tensor: TensorProto) -> TensorProto:
    """`onnx` would go looking for the file if a tensor that holds its data still named one."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor
    copy = TensorProto()
    copy.CopyFrom(tensor)
    copy.ClearField("data_location")
    return copy


def _map(path: Path, role: str) -> memoryview:
    try:
        return memoryview(mapped(path))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ModelError(f"cannot read {role}: {reason}. Check the path.") from error


def _parse(data: memoryview) -> ModelProto:
    for start, what in _LOOKALIKES.items():
        if data[: len(start)] == start:
            raise UnreadableError(f"this is not an ONNX model but {what}.")
    if bytes(data[4:8]) == b"TFL3":
        raise UnsupportedError("this is a TFLite model. Use `from_tflite` or `compile`.")
    try:
        return ModelProto.FromString(without_large_tensors(data))
    except (DecodeError, UnicodeDecodeError) as error:
        raise UnreadableError(
            "this is not an ONNX model, or it is cut off or damaged. Download or export it again."
        ) from error
