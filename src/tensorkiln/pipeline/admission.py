"""Graphs that cannot be built, or not for the executor that was asked for."""

import shlex

from tensorkiln.errors import OptionError, UnsupportedError
from tensorkiln.graph import Graph, Input, Node
from tensorkiln.symbolic import LARGEST_SIZE, Symbol, provably_le, symbols_in


def require_possible_sizes(graph: Graph) -> None:
    for node in graph.all_nodes():
        for result in node.results:
            if provably_le(LARGEST_SIZE, result.type.nbytes):
                raise UnsupportedError(f"{_place(node)}: no machine can hold {result.type}.")


def require_static(graph: Graph, wish: str, alternative: str) -> None:
    """Names the first node that is dynamic, its symbols, and where each comes from."""
    dynamic = [node for node in graph.all_nodes() if node.is_dynamic]
    if not dynamic:
        return
    node = min(dynamic, key=lambda each: (not _sizes(each), isinstance(each.op, Input)))
    sizes = _sizes(node)
    if sizes:
        shapes = " and ".join(str(list(result.shape)) for result in node.results)
        lines = [f"{_place(node)} has shape {shapes}."]
    else:
        lines = [f"data decides {'a path' if node.op.regions else 'a size'} in {_place(node)}."]
    lines += dict.fromkeys(
        f"{repr(size.name) if size in graph.symbols else 'A size'} {_source(graph, size)}."
        for size in sorted(sizes, key=str)
    )
    flags = " ".join(
        f"--dim {shlex.quote(f'{size.name}={size.nearest(1)}')}"
        for size in sorted(graph.symbols, key=str)
    )
    remedy = (
        f"Fix the sizes ({flags})" if sizes & graph.symbols else "Fix that data with `constants`"
    )
    lines.append(f"{remedy}, or {alternative}.")
    raise OptionError(f"{graph.name} cannot {wish}: " + "\n  ".join(lines))


def dynamic_parts(graph: Graph) -> list[str]:
    """Each symbol and each decision that is left to run time, with its reason."""
    nodes = [node for node in graph.all_nodes() if node.is_dynamic]
    sizes = sorted(frozenset[Symbol]().union(*map(_sizes, nodes)), key=str)
    paths = (node for node in nodes if node.op.regions and node.op.decides_at_run_time)
    return [
        *(f"{size.name!r} {_source(graph, size)}" for size in sizes),
        *(f"data decides a path in {_place(node)}" for node in paths),
    ]


def _sizes(node: Node) -> frozenset[Symbol]:
    return symbols_in(*(dim for result in node.results for dim in result.shape))


def _source(graph: Graph, size: Symbol) -> str:
    for node in graph.all_nodes():
        if size in node.op.binds:
            return f"depends on the data that reaches {_place(node)}"
    inputs = (
        name for name, value in graph.named_inputs.items() if size in symbols_in(*value.shape)
    )
    return f"comes from input {next(inputs)!r}"


def _place(node: Node) -> str:
    return f"input {node.op.label!r}" if isinstance(node.op, Input) else str(node.origin)
