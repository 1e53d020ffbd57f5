"""From whatever the user gives as a source to a graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import ModelProto

from tensorkiln.errors import OptionError
from tensorkiln.frontends.exported import Program
from tensorkiln.frontends.formats import exported
from tensorkiln.frontends.onnx.importer import import_onnx
from tensorkiln.frontends.tflite import from_tflite, is_tflite
from tensorkiln.graph import Graph
from tensorkiln.offload import Backend
from tensorkiln.pipeline.options import ImportOptions
from tensorkiln.portable.dynamic_to_static import dynamic_to_static

_DEFAULT_ROUNDING = "litert"


def read(
    source: Any, options: ImportOptions, backends: Sequence[Backend], is_firmware: bool = False
) -> Graph:
    """A back end may know operators that the frontend does not."""
    is_read = isinstance(source, Graph)
    rounding = options.rounding or ("tflite-micro" if is_firmware else _DEFAULT_ROUNDING)
    graph = (
        _narrowed(source, options) if is_read else _from_file(source, options, backends, rounding)
    )
    if (options.signature or options.custom) and (is_read or graph.rounding is None):
        raise OptionError(
            "`signature` and `custom` apply while a TFLite file is read. Leave them out."
        )
    if options.rounding not in (None, graph.rounding or _DEFAULT_ROUNDING):
        raise OptionError(
            f"rounding {options.rounding!r} applies while a TFLite file is read. "
            "Give it with that file, or to from_tflite; leave it out for any other model."
        )
    return replace(graph, name=options.name or graph.name)


def _narrowed(graph: Graph, options: ImportOptions) -> Graph:
    """Follows the options that can still change a graph, and refuses those that come too late."""
    if options.outputs is not None:
        raise OptionError("a Graph has lost its inner names. Give `outputs` to its frontend.")
    if options.keeps_parameters and not graph.parameters():
        raise OptionError("this Graph's weights are frozen. Give `freeze_params` to from_onnx.")
    frozen = graph.parameters() if options.freeze_params else []
    constants = {**{each.label: each.evaluate() for each in frozen}, **(options.constants or {})}
    if not (options.shapes or options.dims or constants):
        return graph
    return dynamic_to_static(graph.specialize(options.shapes, options.dims).freeze(constants))


def _from_file(
    source: Any, options: ImportOptions, backends: Sequence[Backend], rounding: str
) -> Graph:
    file, shapes, constants = exported(source), options.shapes or {}, options.constants or {}
    dims, outputs, freezes = options.dims or {}, options.outputs, not options.keeps_parameters
    if isinstance(file.source, Program):
        graph = file.source.graph(shapes, dims, constants, freezes, outputs)
        return replace(graph, name=file.name or graph.name)
    if is_tflite(file.source) and not isinstance(file.source, ModelProto):
        if not freezes:
            raise OptionError("a TFLite model's weights are constants. Leave `freeze_params` out.")
        return from_tflite(
            file.source,
            shapes=shapes,
            dims=dims,
            constants=constants,
            rounding=rounding,
            outputs=outputs,
            signature=options.signature,
            custom=options.custom,
        )
    adopt = next((each.adopt for each in backends if each.adopt), None)
    graph = import_onnx(file.source, shapes, dims, constants, freezes, outputs, adopt)
    return replace(graph, name=file.name or graph.name)
