"""What has to be found out about an ONNX graph before any node is converted."""

from collections.abc import Container, Iterable, Iterator

from onnx import GraphProto, NodeProto

from tensorkiln.errors import ModelError


def label(node: NodeProto) -> str:
    return repr(node.name or next(iter(node.output), ""))


def describe(node: NodeProto) -> str:
    return f"{node.op_type} node {label(node)}"


def declared_names(graph: GraphProto) -> set[str]:
    sparse = (each.values for each in graph.sparse_initializer)
    return {info.name for info in graph.input} | {x.name for x in (*graph.initializer, *sparse)}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def with_inner_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from with_inner_nodes(graph.node)


def needed_names(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from outside."""
    names = list(filter(None, node.input))
    for graph in subgraphs(node):
        own = {name for inner in graph.node for name in inner.output}
        own |= declared_names(graph)
        used = [name for inner in graph.node for name in needed_names(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in own]
    return names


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
            stack += [(each, False) for each in reversed(needed_names(nodes[number]))]
        elif not finished[number]:
            raise ModelError(f"{describe(nodes[number])} depends on its own output {name!r}.")
