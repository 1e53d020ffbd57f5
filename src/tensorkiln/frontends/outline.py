"""A model's nodes as the file has them, for tools that speak the user's language."""

from tensorkiln.errors import located
from tensorkiln.frontends.exported import Outline, Program, SourceNode
from tensorkiln.frontends.onnx import Source, structure
from tensorkiln.frontends.onnx.reader import ModelFile, path_of
from tensorkiln.frontends.onnx.survey import Survey, qualified
from tensorkiln.frontends.tflite import is_tflite
from tensorkiln.frontends.tflite.reader import read
from tensorkiln.frontends.tflite.registry import CONVERTERS


def outline(source: Source | Program) -> Outline:
    if isinstance(source, Program):
        return source.outline()
    path = path_of(source)
    with located(str(path) if path else None):
        return _of_tflite(source) if is_tflite(source) else _of_onnx(source)


def _of_onnx(source: Source) -> Outline:
    model = ModelFile(source).proto
    live = structure.live_nodes(model.graph, structure.declared_names(model.graph))
    stored = {tensor.name for tensor in model.graph.initializer}
    return Outline(
        "ONNX",
        [info.name for info in model.graph.input if info.name not in stored],
        [info.name for info in model.graph.output],
        [
            SourceNode(
                structure.describe(x),
                tuple(structure.needed_names(x)),
                tuple(filter(None, x.output)),
            )
            for x in live
        ],
        list(map(qualified, structure.with_inner_nodes(live))),
        Survey(model).problems(live),
    )


def _of_tflite(source: Source) -> Outline:
    main, *_ = subgraphs = read(source)[0]

    def names(numbers: tuple[int, ...]) -> tuple[str, ...]:
        return tuple(main.tensors[at].name for at in numbers if at >= 0)

    operators = [operator.name for each in subgraphs for operator in each.operators]
    return Outline(
        "TFLite",
        list(names(main.inputs)),
        list(names(main.outputs)),
        [
            SourceNode(main.describe(each), names(each.inputs), names(each.outputs))
            for each in main.operators
        ],
        operators,
        [f"operator {name}" for name in sorted(set(operators) - CONVERTERS.keys())],
    )
