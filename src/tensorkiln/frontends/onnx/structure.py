"""What has to be found out about an ONNX graph before any node is converted."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, NodeProto

from tensorkiln.errors import ModelError, UnsupportedError
from tensorkiln.frontends.onnx.registry import find_converter

DEFAULT_DOMAINS = ("", "ai.onnx")
OPSETS = range(7, 30)


def describe(node: NodeProto) -> str:
    return f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"


def with_functions_inlined(model: ModelProto) -> ModelProto:
    if not model.functions:
        return model
    try:
        return onnx.inliner.inline_local_functions(model)
    except Exception as error:  # the C++ inliner raises types of its own
        raise ModelError(f"its local functions cannot be inlined: {error}") from error


def opset_of(model: ModelProto) -> int:
    versions = [entry.version for entry in model.opset_import if entry.domain in DEFAULT_DOMAINS]
    if not versions:
        raise ModelError("it does not say which ONNX opset it uses. Export it again.")
    if versions[0] not in OPSETS:
        raise UnsupportedError(
            f"it uses opset {versions[0]}. Export it with one from {OPSETS[0]} to {OPSETS[-1]}."
        )
    return int(versions[0])


def declared_names(graph: GraphProto) -> set[str]:
    return {info.name for info in graph.input} | {tensor.name for tensor in graph.initializer}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _with_inner_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _with_inner_nodes(graph.node)


def _needed_names(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = list(filter(None, node.input))
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= declared_names(graph)
        used = [name for inner in graph.node for name in _needed_names(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return names


def require_supported(nodes: Sequence[NodeProto], opset: int) -> None:
    missing = Counter(
        str(node.op_type) if node.domain in DEFAULT_DOMAINS else f"{node.domain}.{node.op_type}"
        for node in _with_inner_nodes(nodes)
        if node.domain not in DEFAULT_DOMAINS or not find_converter(node.op_type, opset)
    )
    if missing:
        listed = ", ".join(f"{name} ({count}x)" for name, count in sorted(missing.items()))
        raise UnsupportedError(
            f"these operators are not supported at opset {opset}: {listed}. "
            "Export the model without them; docs/operators.md lists those that are."
        )


def live_nodes(graph: GraphProto, given: Container[str]) -> list[NodeProto]:
    """The nodes that the outputs need, each after its producers, however the file orders them."""
    nodes = list(graph.node)
    declared = declared_names(graph)
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in declared or producers.setdefault(name, number) != number:
                raise ModelError(f"tensor {name!r} is defined twice.")
    return [nodes[number] for number in _post_order(graph, nodes, producers, given)]


def _post_order(
    graph: GraphProto, nodes: list[NodeProto], producers: dict[str, int], given: Container[str]
) -> Iterator[int]:
    finished: dict[int, bool] = {}
    stack = [(output.name, False) for output in reversed(graph.output)]
    while stack:
        name, ready = stack.pop()
        if name not in producers:
            if name in given:
                continue
            raise ModelError(f"tensor {name!r} is used, but nothing defines it.")
        number = producers[name]
        if ready:
            finished[number] = True
            yield number
        elif number not in finished:
            finished[number] = False
            stack.append((name, True))
            stack += [(each, False) for each in reversed(_needed_names(nodes[number]))]
        elif not finished[number]:
            raise ModelError(f"{describe(nodes[number])} depends on its own output {name!r}.")
