"""A flatbuffer as plain data. All of it is read and checked here, so nothing later can trip."""

import math
import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import tflite
from flatbuffers import flexbuffers

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.base.metadata import Metadata
from tensorkiln.errors import ModelError, OptionError, UnsupportedError, require
from tensorkiln.frontends.tflite.quantisation import Quantisation
from tensorkiln.frontends.tflite.stored import Level, Sparsity, nibbles

Item = TypeVar("Item")

_EMPTY_TABLE = struct.pack("<IHHi", 8, 4, 4, 4)
_DAMAGED = "the TFLite file is cut off or damaged. Download or convert it again."
_MOST_AXES = 16


@dataclass(frozen=True)
class TensorInfo:
    name: str
    type_name: str
    shape: tuple[int, ...]
    open_axes: tuple[int, ...]
    quantisation: Quantisation | None
    data: Array | None
    """Its bytes."""
    is_variable: bool
    obstacle: str | None
    """Why it cannot be used. A model may be cut before it."""
    sparsity: Sparsity | None

    @property
    def dtype(self) -> DType:
        if self.obstacle:
            raise UnsupportedError(f"tensor {self.name!r} {self.obstacle}")
        return np.dtype(self.type_name.lower().replace("int4", "int8"))

    def array(self) -> Array:
        data = np.empty(0, np.uint8) if self.data is None else self.data
        if self.type_name == "INT4" and data.size == (math.prod(self.shape) + 1) // 2:
            data = nibbles(data)[: math.prod(self.shape)]
        if self.sparsity and data.size % self.dtype.itemsize == 0:
            return self.sparsity.dense(data.view(self.dtype), self.shape)
        fits = data.size == math.prod(self.shape) * self.dtype.itemsize
        require(fits, f"tensor {self.name!r} does not hold the {list(self.shape)} that it declares")
        return np.require(data.view(self.dtype).reshape(self.shape), requirements="A")


@dataclass(frozen=True)
class Operator:
    number: int
    name: str
    inputs: tuple[int, ...]
    """-1 is an absent one."""
    outputs: tuple[int, ...]
    intermediates: tuple[int, ...]
    options: dict[str, Any]
    defaults: dict[str, Any]
    obstacle: str | None

    @property
    def callees(self) -> list[int]:
        return [at for name, at in self.options.items() if name.endswith("_subgraph_index")]


@dataclass(frozen=True)
class Subgraph:
    tensors: list[TensorInfo]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: list[Operator]

    def describe(self, operator: Operator) -> str:
        names = (f" ({self.tensors[each].name!r})" for each in operator.outputs[:1])
        return f"{operator.name} operator {operator.number}{''.join(names)}"


def is_tflite(source: object) -> bool:
    if isinstance(source, str | os.PathLike):
        try:
            with Path(source).open("rb") as file:
                return file.read(8)[4:] == b"TFL3" or Path(source).suffix == ".tflite"
        except (OSError, ValueError):
            return False
    return isinstance(source, bytes | bytearray | memoryview) and bytes(source[4:8]) == b"TFL3"


def read(source: object, signature: str | None = None) -> tuple[list[Subgraph], Metadata]:
    """The first subgraph is the one to compile."""
    data = _contents(source)
    require(data[4:8] == b"TFL3", "this is not a TFLite model. Check the file.")
    try:
        reader = _Reader(data)
        subgraphs, metadata = reader.subgraphs(), reader.metadata()
        if signature is not None:
            subgraphs[0] = reader.signed(signature, subgraphs)
    except (
        struct.error,
        IndexError,
        ValueError,
        TypeError,
        OverflowError,
        AttributeError,
    ) as error:
        raise ModelError(_DAMAGED) from error
    require(subgraphs and subgraphs[0].outputs, "the model has no outputs.")
    return subgraphs, metadata


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _is_text(text: str) -> bool:
    return "\0" not in text and "\ufffd" not in text


def _contents(source: object) -> bytes:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if not isinstance(source, str | os.PathLike):
        raise OptionError(f"a TFLite model is a path or bytes, not {type(source).__name__}.")
    try:
        return Path(source).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the file: {error.strerror}. Check the path.") from error


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._model = data, tflite.Model.GetRootAs(data)
        self._budget = len(data)
        self._names = self._each(self._model, "OperatorCodes", _operator_name)

    def subgraphs(self) -> list[Subgraph]:
        return self._each(self._model, "Subgraphs", self._subgraph)

    def signed(self, name: str, subgraphs: list[Subgraph]) -> Subgraph:
        """A signature's subgraph, with the names that it gives the inputs and outputs."""
        tables = dict(
            self._each(self._model, "SignatureDefs", lambda x: (_text(x.SignatureKey()), x))
        )
        if not (isinstance(name, str) and name in tables):
            choices = f"Choose from: {', '.join(map(repr, tables))}" if tables else "Leave that out"
            raise OptionError(f"the model has no signature {name!r}. {choices}.")
        subgraph: Subgraph = subgraphs[tables[name].SubgraphIndex()]
        inputs, outputs = (
            self._each(tables[name], side, lambda x: (x.TensorIndex(), _text(x.Name())))
            for side in ("Inputs", "Outputs")
        )
        tensors = list(subgraph.tensors)
        for at, own in (*outputs, *inputs):
            tensors[at] = replace(tensors[at], name=own)
        return replace(subgraph, tensors=tensors)

    def metadata(self) -> Metadata:
        """Of the named entries, those that are text."""
        entries = self._each(self._model, "Metadata", self._entry)
        return Metadata(
            description=_text(self._model.Description()),
            custom_metadata_map={name: text for name, text in entries if _is_text(text)},
        )

    def _entry(self, table: Any) -> tuple[str, str]:
        require(table.Buffer() < self._model.BuffersLength(), _DAMAGED)
        buffer = self._model.Buffers(table.Buffer())
        self._budget -= buffer.DataLength() // 8
        require(self._budget >= 0, _DAMAGED)
        data = buffer.DataAsNumpy().tobytes().rstrip(b"\0") if buffer.DataLength() else b""
        return _text(table.Name()), data.decode(errors="replace")

    def _each(self, table: Any, field: str, convert: Callable[[Any], Item]) -> list[Item]:
        """Tables can be shared, so a small file could otherwise describe a huge model."""
        length = getattr(table, f"{field}Length")()
        self._budget -= length
        require(self._budget >= 0, _DAMAGED)
        return [convert(getattr(table, field)(at)) for at in range(length)]

    def _subgraph(self, table: Any) -> Subgraph:
        tensors = self._each(table, "Tensors", self._tensor)
        inputs, outputs = (tuple(self._each(table, side, int)) for side in ("Inputs", "Outputs"))
        numbers = count()
        operators = self._each(table, "Operators", lambda x: self._operator(x, next(numbers)))
        written = (
            *inputs,
            *outputs,
            *(at for x in operators for at in x.outputs + x.intermediates),
        )
        used = (at for x in operators for at in x.inputs if at != -1)
        require(
            all(0 <= at < len(tensors) for at in (*written, *used)),
            "a tensor's number is out of range. " + _DAMAGED.capitalize(),
        )
        return Subgraph(tensors, inputs, outputs, operators)

    def _tensor(self, table: Any) -> TensorInfo:
        name = _text(table.Name())
        shape, signature = (self._each(table, field, int) for field in ("Shape", "ShapeSignature"))
        require(
            min(shape, default=0) >= 0 and len(shape) <= _MOST_AXES,
            f"tensor {name!r} has shape {shape[:_MOST_AXES]}.",
        )
        return TensorInfo(
            name,
            enum_name(tflite.TensorType, table.Type()),
            tuple(shape),
            tuple(axis for axis, size in enumerate(signature[: len(shape)]) if size < 0),
            _quantisation(table.Quantization(), len(shape)),
            data := self._buffer(table.Buffer()),
            table.IsVariable(),
            _obstacle(table, data is not None),
            self._sparsity(table.Sparsity()),
        )

    def _sparsity(self, table: Any) -> Sparsity | None:
        if table is None:
            return None
        order, blocked = (self._each(table, field, int) for field in ("TraversalOrder", "BlockMap"))
        return Sparsity(order, blocked, self._each(table, "DimMetadata", _level))

    def _buffer(self, number: int) -> Array | None:
        if number == 0:
            return None
        require(number < self._model.BuffersLength(), _DAMAGED)
        table = self._model.Buffers(number)
        if table.Offset() > 1:
            return np.frombuffer(self._data, np.uint8, table.Size(), table.Offset())
        return table.DataAsNumpy() if table.DataLength() else None

    def _operator(self, table: Any, number: int) -> Operator:
        lists = (tuple(self._each(table, x, int)) for x in ("Inputs", "Outputs", "Intermediates"))
        inputs, outputs, intermediates = lists
        kind = getattr(tflite, enum_name(tflite.BuiltinOptions, table.BuiltinOptionsType()), None)
        defaults = options = _defaults(kind) if kind else {}
        obstacle = None
        if kind and (stored := table.BuiltinOptions()):
            (given := kind()).Init(stored.Bytes, stored.Pos)
            options, obstacle = _options(given), _newer_field(given)
        name = self._names[table.OpcodeIndex()]
        if name == custom_name("TFLite_Detection_PostProcess") and table.CustomOptionsLength():
            options = dict(flexbuffers.Loads(table.CustomOptionsAsNumpy().tobytes()))
            defaults = dict.fromkeys(options)
        return Operator(number, name, inputs, outputs, intermediates, options, defaults, obstacle)


def _level(table: Any) -> Level:
    def numbers(field: str) -> Array | None:
        if table.Format() == tflite.DimensionType.DENSE:
            return None
        kind = enum_name(tflite.SparseIndexVector, getattr(table, f"{field}Type")())
        stored, vector = getattr(table, field)(), getattr(tflite, kind)()
        vector.Init(stored.Bytes, stored.Pos)
        return np.array(vector.ValuesAsNumpy() if vector.ValuesLength() else [], np.int64)

    return Level(table.DenseSize(), numbers("ArraySegments"), numbers("ArrayIndices"))


def _operator_name(table: Any) -> str:
    name = enum_name(
        tflite.BuiltinOperator, max(table.BuiltinCode(), table.DeprecatedBuiltinCode())
    )
    custom = _text(table.CustomCode())
    return custom_name(custom) if name == "CUSTOM" else name


def custom_name(code: str) -> str:
    return f"{code!r} (custom)"


def _quantisation(table: Any, rank: int) -> Quantisation | None:
    """Some converters gave biases the axis of their weights. A vector has only one to mean."""
    if not (table and table.ScaleLength()):
        return None
    scales = table.ScaleAsNumpy()
    zeros = table.ZeroPointAsNumpy() if table.ZeroPointLength() else np.zeros(1, np.int64)
    axis = 0 if rank < 2 else table.QuantizedDimension()
    return Quantisation(scales, np.broadcast_to(zeros, scales.shape), axis)


def _obstacle(tensor: Any, is_constant: bool) -> str | None:
    type_name = enum_name(tflite.TensorType, tensor.Type())
    if not is_constant and (type_name == "INT4" or tensor.Sparsity()):
        return "is INT4 or sparse, which only constants may be."
    if not re.fullmatch(r"BOOL|INT4|U?INT(8|16|32|64)|FLOAT(16|32|64)|BFLOAT16", type_name):
        return f"has type {type_name}, which is not supported."
    if (quantisation := tensor.Quantization()) and quantisation.DetailsType():
        return "is quantised by blocks, or in another special way. Quantise it by channel."
    return (problem := _newer_field(tensor)) and f"cannot be read: {problem}"


def _newer_field(table: Any) -> str | None:
    """A flatbuffer's reader would pass over what a newer schema added, such as external weights."""
    raw, kind = table._tab, type(table).__name__
    start = raw.Pos - struct.unpack_from("<i", raw.Bytes, raw.Pos)[0]
    slots = range(4 + 2 * _field_count(kind), struct.unpack_from("<H", raw.Bytes, start)[0], 2)
    if not any(map(raw.Offset, slots)):
        return None
    return (
        f"a {kind} in it has a field that is newer than the `tflite` package. "
        "Convert the model without its newest features."
    )


@cache
def _field_count(kind: str) -> int:
    counts: list[int] = []
    getattr(tflite, f"{kind}Start")(SimpleNamespace(StartObject=counts.append))
    return counts[0]


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return _options(kind.GetRootAs(_EMPTY_TABLE))


def _options(table: Any) -> dict[str, Any]:
    options = {}
    for field, getter in vars(type(table)).items():
        name = re.sub(r"(?<=.)(?=[A-Z])", "_", field).lower()
        if hasattr(table, f"{field}AsNumpy"):
            is_there = getattr(table, f"{field}Length")()
            options[name] = getattr(table, f"{field}AsNumpy")().tolist() if is_there else []
        elif field[0].isupper() and not re.match(
            r"GetRoot|Init$|.*(AsNumpy|Length|IsNone|Identifier)$", field
        ):
            options[name] = getter(table)
    return options


def enum_name(enum: Any, number: int) -> str:
    names = (name for name, value in vars(enum).items() if value == number and name[0] != "_")
    return next(names, f"number {number}")
