"""Converts a TFLite model operator by operator."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import tensorkiln.frontends.tflite.operators  # noqa: F401 (registers the converters)
from tensorkiln import ops
from tensorkiln.base import host, narrow
from tensorkiln.base.dtypes import is_integer
from tensorkiln.errors import ModelError, OptionError, UnsupportedError, located, require
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.custom import called
from tensorkiln.frontends.tflite.cutting import cut, require_supported
from tensorkiln.frontends.tflite.quantisation import ROUNDINGS, Format, Tensor
from tensorkiln.frontends.tflite.reader import Operator, Subgraph, TensorInfo, custom_name, read
from tensorkiln.frontends.tflite.registry import CONVERTERS, Takes
from tensorkiln.frontends.tflite.variables import Variables
from tensorkiln.graph import Constant, Graph, Input, TensorType, Value, apply
from tensorkiln.graph.signature import (
    Dims,
    Shapes,
    constant_for,
    parse_shape,
    require_known,
    symbol_values,
)
from tensorkiln.portable.dynamic_to_static import without_impossible_zeros

_DEEPEST = 32


@host.default_arithmetic()
def from_tflite(
    source: str | os.PathLike[str] | bytes,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    rounding: str = "litert",
    outputs: Sequence[str] | None = None,
    signature: str | None = None,
    custom: Mapping[str, str] | None = None,
) -> Graph:
    """Read a model, given as a path or bytes, into a graph as static as can be.

    The options are those of `tensorkiln.compile`.
    """
    if rounding not in ROUNDINGS:
        raise OptionError(f"there is no rounding {rounding!r}. Use {' or '.join(ROUNDINGS)}.")
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    with located(str(path) if path else None):
        (main, *others), metadata = read(source, signature)
        main = main if outputs is None else cut(main, outputs)
        if not all(isinstance(x, str) for pair in (custom or {}).items() for x in pair):
            raise OptionError("custom must map the names of operators to C source, as text.")
        supplied = {custom_name(code): (code, text) for code, text in (custom or {}).items()}
        require_supported([main, *others], CONVERTERS.keys() | supplied)
        importer = _Importer([main, *others], rounding, supplied)
        with importer.scope.lineage.advising():
            graph = importer.run(shapes or {}, dims or {}, constants or {})
    name = path.stem if path else "model"
    return replace(graph, name=name, metadata=metadata, rounding=rounding)


class _Importer:
    def __init__(
        self, subgraphs: list[Subgraph], rounding: str, custom: Mapping[str, tuple[str, str]]
    ) -> None:
        self._custom = custom
        self.subgraphs, self.rounding, self.scope = subgraphs, rounding, Scope()
        self.variables, self._depth = Variables(self.scope), 0

    def run(self, shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike]) -> Graph:
        main = self.subgraphs[0]
        fed, results = _named(main, main.inputs, "input"), _named(main, main.outputs, "output")
        values = self.scope.settle(*_input_values(fed, shapes, dims, constants))
        wide = zip(self.call(0, self.scope, *values), results.values())
        outputs = self.scope.settle(*(ops.cast(x, info.dtype) for x, info in wide))
        self.variables.remember_all()
        inputs = tuple(value for value in values if isinstance(value.op, Input))
        graph = self.scope.sweep.run(Graph(inputs, tuple(outputs), tuple(results)))
        scales = {name: pair for name, x in (fed | results).items() if (pair := _single_scale(x))}
        return without_impossible_zeros(replace(graph, quantisation=scales))

    def call(self, number: int, scope: Scope, *inputs: Value) -> list[Value]:
        """Convert a subgraph into a scope."""
        require(self._depth < _DEEPEST, "subgraphs call each other without end")
        subgraph, enclosing = self._subgraph(number), scope.origin
        require(len(inputs) == len(subgraph.inputs), f"subgraph {number} takes other operands")
        known: dict[int, Any] = dict(zip(subgraph.inputs, inputs))
        self._depth += 1
        for operator in subgraph.operators:
            scope.origin = subgraph.describe(operator)
            with located(scope.origin):
                operands = [self._operand(subgraph, each, known, scope) for each in operator.inputs]
                results = self._convert(operator, subgraph, operands, scope)
            known.update(zip(operator.outputs, results))
        self._depth -= 1
        scope.origin = enclosing
        outputs = [self._operand(subgraph, at, known, scope) for at in subgraph.outputs]
        require(all(isinstance(each, Tensor) for each in outputs), "an output is not a tensor")
        return [each.value for each in outputs]

    def unchanged_by(self, number: int) -> set[int]:
        """The positions at which a subgraph gives back what it was given."""
        subgraph = self._subgraph(number)
        return {at for at, (a, b) in enumerate(zip(subgraph.inputs, subgraph.outputs)) if a == b}

    def _subgraph(self, number: int) -> Subgraph:
        require(0 <= number < len(self.subgraphs), f"there is no subgraph {number}")
        return self.subgraphs[number]

    def _operand(self, subgraph: Subgraph, at: int, known: dict[int, Any], scope: Scope) -> Any:
        if at < 0:
            return None
        info = subgraph.tensors[at]
        if info.is_variable:
            return self.variables.tensor(
                (id(subgraph), at), info.name, _format(info), info.shape, scope
            )
        if at not in known:
            require(
                info.data is not None or 0 in info.shape,
                f"tensor {info.name!r} is read before it is written",
            )
            array = info.array().astype(narrow.wide(info.dtype), copy=False)
            (known[at],) = scope.settle(apply(Constant.of(array)))
        if not isinstance(known[at], Value):
            return known[at]
        (value,) = scope.settle(ops.cast(known[at], narrow.wide(known[at].dtype)))
        return Tensor(value.dtype, info.quantisation, value)

    def _convert(
        self, operator: Operator, subgraph: Subgraph, operands: list[Any], scope: Scope
    ) -> list[Any]:
        infos = [subgraph.tensors[at] for at in operator.outputs]
        if operator.name in self._custom:
            values = [each.value for each in operands if isinstance(each, Tensor)]
            return list(scope.settle(*called(*self._custom[operator.name], values, infos)))
        entry = CONVERTERS[operator.name]
        if operator.obstacle:
            raise UnsupportedError(operator.obstacle)
        while operands and operands[-1] is None:
            operands.pop()
        is_handle = [not isinstance(each, Tensor | None) for each in operands]
        require(
            any(is_handle[1:]) is False and any(is_handle) == operator.name.endswith("_VARIABLE"),
            "an operand is of the wrong kind",
        )
        if entry.takes is Takes.PLAIN_VALUES and any(x and x.is_quantised for x in operands):
            raise UnsupportedError("it is not supported on quantised tensors. Leave it in float32.")
        if entry.takes is not Takes.TENSORS:
            operands = [each and each.value for each in operands]
        options = {
            name: value
            for name, value in operator.options.items()
            if entry.converter.names(name) or value != operator.defaults[name]
        }
        offered: dict[str, Any] = {"scope": scope, "rounding": self.rounding, "model": self}
        offered["intermediates"] = [
            subgraph.tensors[at].quantisation for at in operator.intermediates
        ]
        if entry.converter.names("out") or entry.converter.names("declared_shape"):
            require(infos, "it has no output")
            offered |= {"out": _format(infos[0]), "declared_shape": infos[0].shape}
        results = entry.converter(operands, options, result_count=len(infos), **offered)
        require(len(results) >= len(infos), f"it has {len(infos)} outputs, not {len(results)}")
        return [
            _as_declared(x, info, scope) if isinstance(x, Value) else x
            for x, info in zip(results, infos)
        ]


def _format(info: TensorInfo) -> Format:
    return Format(info.dtype, info.quantisation)


def _single_scale(info: TensorInfo) -> tuple[float, int] | None:
    given = info.quantisation
    if given and is_integer(info.dtype) and given.scales.size == 1 and 0 < given.scales[0] < np.inf:
        return float(given.scales[0]), int(given.zeros[0])
    return None


def _as_declared(value: Value, info: TensorInfo, scope: Scope) -> Value:
    """Indices and sizes are computed in int64, and 16-bit floats in float32."""
    is_index = value.dtype == np.int64 and is_integer(info.dtype)
    if value.dtype != narrow.wide(info.dtype) and not is_index:
        raise ModelError(f"its result is {value.dtype}, but is declared as {info.dtype}")
    return scope.settle(ops.cast(value, info.dtype))[0]


def _named(subgraph: Subgraph, numbers: Sequence[int], stem: str) -> dict[str, TensorInfo]:
    named: dict[str, TensorInfo] = {}
    for at, info in enumerate(subgraph.tensors[number] for number in numbers):
        name = info.name or f"{stem}_{at}"
        while name in named:
            name += f"_{at}"
        named[name] = info
    return named


def _input_values(
    infos: dict[str, TensorInfo], shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike]
) -> list[Value]:
    require_known("input", [*shapes, *constants], list(infos))
    types = {name: _input_type(name, info, shapes.get(name)) for name, info in infos.items()}
    arrays = {name: constant_for(name, data, types) for name, data in constants.items()}
    values = symbol_values(types, {name: array.shape for name, array in arrays.items()}, dims)
    return [
        ops.constant(arrays[name])
        if name in arrays
        else apply(Input(name, type_).substitute(values))
        for name, type_ in types.items()
    ]


def _input_type(name: str, info: TensorInfo, given: Sequence[int | str] | None) -> TensorType:
    shape = info.shape if given is None else parse_shape(name, given)
    fixed = [axis for axis in range(len(info.shape)) if axis not in info.open_axes]
    if len(shape) != len(info.shape) or any(shape[axis] != info.shape[axis] for axis in fixed):
        allowed = [size if axis in fixed else "any" for axis, size in enumerate(info.shape)]
        raise OptionError(f"input {name!r} takes shapes {allowed}, not {list(shape)}.")
    return TensorType(info.dtype, shape)
