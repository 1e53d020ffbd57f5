"""Converts a functional graph of ATen's operators, node by node."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.fx.node import map_aggregate

import tensorkiln.frontends.pytorch.operators  # noqa: F401 (registers the converters)
from tensorkiln import ops
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import BOOL, FLOAT64, INT64, UINT8
from tensorkiln.errors import Error, UnsupportedError, located
from tensorkiln.frontends.formula import Term
from tensorkiln.frontends.fourier import Complex
from tensorkiln.frontends.pytorch import numbers, origins
from tensorkiln.frontends.pytorch.arguments import used_results
from tensorkiln.frontends.pytorch.registry import (
    OF_COMPLEX_NUMBERS,
    AtenConverter,
    find_converter,
    name_of,
)
from tensorkiln.frontends.pytorch.sizes import Sizes
from tensorkiln.frontends.pytorch.tensors import array_of, dtype_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.precision import demoted, widened
from tensorkiln.graph import Value
from tensorkiln.symbolic import Polynomial

_STORAGE = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_WAY_OUT = "Write it with other operators, or run that part in PyTorch."


class Importer:
    """For one graph, or one branch or loop body."""

    def __init__(self, module: fx.GraphModule, sizes: Sizes) -> None:
        self.module, self.sizes, self.scope = module, sizes, sizes.scope
        self.items: dict[fx.Node, Any] = {}

    def run(self, inputs: Sequence[Any], wanted: Sequence[Any] | None = None) -> list[Any]:
        graph, enclosing = self.module.graph, self.scope.origin
        self._take(graph.find_nodes(op="placeholder"), inputs)
        wanted = (
            torch.utils._pytree.tree_leaves(graph.output_node().args) if wanted is None else wanted
        )
        for node in needed_nodes(graph, wanted):
            if node.op == "get_attr":
                self.items[node] = self._attribute(node)
            elif node.op == "call_function":
                self.scope.origin = origins.describe(node)
                try:
                    self.items[node] = self._converted(node)
                except Error:
                    with located(origins.with_source(node)):
                        raise
        self.scope.origin = enclosing
        return [self.items[x] if isinstance(x, fx.Node) else x for x in wanted]

    def _take(self, placeholders: Sequence[fx.Node], inputs: Sequence[Any]) -> None:
        pairs = [
            (node, node.meta.get("val"), x) for node, x in zip(placeholders, inputs, strict=True)
        ]
        self.sizes.learn(
            pair
            for _, example, x in pairs
            for pair in (
                zip(example.shape, x.shape)
                if isinstance(x, Value) and torch.is_tensor(example)
                else ()
            )
        )
        for node, example, x in pairs:
            self.items[node] = self._like(example, x)

    def _attribute(self, node: fx.Node) -> Any:
        found = operator.attrgetter(str(node.target))(self.module)
        return constant_of(found) if torch.is_tensor(found) else partial(self._inner, found)

    def _inner(self, module: fx.GraphModule, scope: Scope, *inputs: Any) -> list[Any]:
        return Importer(module, Sizes(scope, self.sizes.known)).run(inputs)

    def _converted(self, node: fx.Node) -> Any:
        given = list(fx.map_arg(_arguments(node), self.items.__getitem__))
        if node.target is operator.getitem:
            return given[0][given[1]]
        example = node.meta.get("val")
        if not find_converter(node.target) and numbers.is_operation(name_of(node.target)):
            return self._like(example, numbers.compute(self.scope, name_of(node.target), *given))
        results = self._results(node, given)
        if not isinstance(example, list | tuple):
            return self._like(example, results[0]) if example is not None else None
        used = used_results(node)
        if missing := [at for at in used if at >= len(results) or results[at] is None]:
            raise UnsupportedError(f"its result {missing[0]} is not supported. {_WAY_OUT}")
        return [self._like(x, results[at]) if at in used else None for at, x in enumerate(example)]

    def _results(self, node: fx.Node, given: list[Any]) -> Sequence[Any]:
        converter = find_converter(node.target)
        if not has_complex_numbers(node):
            assert converter
            return self._call(converter, node, given)
        if special := find_converter(node.target, OF_COMPLEX_NUMBERS):
            return self._call(special, node, given)
        assert converter
        real, imag = (
            self._call(converter, node, _each(given, Complex, part))
            for part in (lambda z: z.real.value, lambda z: z.imag.value)
        )
        return [Complex(Term(a), Term(b)) for a, b in zip(real, imag)]

    def _call(self, converter: AtenConverter, node: fx.Node, given: list[Any]) -> Sequence[Any]:
        first = next(iter(torch.utils._pytree.tree_leaves(node.meta.get("val"))), None)
        offered: dict[str, Any] = {"scope": self.scope, "node": node, "importer": self}
        sees_narrow = converter.sees in ("narrow", "moved")
        if torch.is_tensor(first):
            stored = dtype_of(first.dtype)
            offered["to"] = stored if sees_narrow else narrow.wide(stored)
            offered["shape"] = (
                tuple(map(self.sizes.of, first.shape)) if converter.names("shape") else ()
            )
        self.scope.precisions.note(self.scope.origin, (x for x in given if isinstance(x, Value)))
        if not sees_narrow:
            given = _each(given, Value, lambda x: self.scope.settle(widened(x))[0])
        if converter.sees == "promoted":
            dtype = UINT8 if offered["to"] == BOOL else offered["to"]
            given = _each(
                given, Value | Polynomial | int | float, lambda x: numbers.as_term(x, dtype)
            )
        return converter(given, {}, **offered)

    def _like(self, example: Any, x: Any) -> Any:
        """An item of the kind, type and shape that PyTorch traced."""
        if x is None:
            return self.sizes.of(example) if isinstance(example, torch.SymInt) else None
        if isinstance(x, Complex):
            return x.each(lambda part: Term(self._like(example, part)))
        x = x.value if isinstance(x, Term) else x
        if torch.is_tensor(example):
            if not isinstance(x, Value):
                x = numbers.as_term(x, narrow.wide(dtype_of(example.dtype))).value
            if x.dtype != (dtype := dtype_of(example.dtype)):
                x = demoted(widened(x), dtype)
            return self.scope.settle(self.sizes.conformed(x, example.shape))[0]
        if isinstance(example, torch.SymInt | torch.SymBool):
            x = numbers.as_size(self.scope, x, numbers.least(example))
            self.sizes.learn([(example, x)])
        return x


def constant_of(tensor: torch.Tensor) -> Value | Complex:
    array = array_of(tensor)
    if np.iscomplexobj(array):
        return Complex(Term(ops.constant(array.real)), Term(ops.constant(array.imag)))
    return ops.constant(array)


def as_tensor(item: Any, source: Any) -> Value:
    if isinstance(item, Complex):
        return item.as_pairs().value
    if isinstance(item, Value):
        return item
    example = source.meta["val"] if isinstance(source, fx.Node) else source
    dtype = (
        BOOL
        if isinstance(example, bool | torch.SymBool)
        else FLOAT64
        if isinstance(item, float)
        else INT64
    )
    return numbers.as_term(item, dtype).value


def needed_nodes(graph: fx.Graph, wanted: Sequence[Any]) -> list[fx.Node]:
    """With the assertions. The first that we cannot convert is refused."""
    needed = {x for x in wanted if isinstance(x, fx.Node)}
    for node in reversed(graph.nodes):
        if node in needed or (node.op == "call_function" and not node.users and _asserts(node)):
            needed.update([node, *node.all_input_nodes])
    nodes = [node for node in graph.nodes if node in needed]
    for node in unsupported(nodes):
        kind = " for complex numbers" * has_complex_numbers(node)
        raise UnsupportedError(f"{origins.with_source(node)} is not supported{kind}. {_WAY_OUT}")
    return nodes


def _asserts(node: fx.Node) -> bool:
    """Or has another effect, which is then refused."""
    return node.is_impure(impure_random=False) or not torch.utils._pytree.tree_leaves(
        node.meta.get("val")
    )


def unsupported(nodes: Sequence[fx.Node]) -> Iterator[fx.Node]:
    for node in (x for x in nodes if x.op == "call_function" and x.target is not operator.getitem):
        converter = find_converter(node.target)
        if has_complex_numbers(node):
            is_moved = converter and converter.sees == "moved" and _is_all_complex(node)
            is_known = bool(is_moved or find_converter(node.target, OF_COMPLEX_NUMBERS))
        else:
            is_known = bool(converter) or numbers.is_operation(name_of(node.target))
        if not is_known:
            yield node


def has_complex_numbers(node: fx.Node) -> bool:
    return any(x.is_complex() for x in _tensors_at(node))


def _is_all_complex(node: fx.Node) -> bool:
    return not any(x.is_floating_point() for x in _tensors_at(node))


def _tensors_at(node: fx.Node) -> Iterator[torch.Tensor]:
    examples = [each.meta.get("val") for each in (node, *node.all_input_nodes)]
    for each in examples:
        yield from filter(torch.is_tensor, each if isinstance(each, list | tuple) else [each])


def _arguments(node: fx.Node) -> list[Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return [*node.args, *node.kwargs.values()]
    schema = node.target._schema.arguments
    given = node.kwargs | {each.name: x for each, x in zip(schema, node.args)}
    return [given.get(x.name, x.default_value) for x in schema if x.name not in _STORAGE]


def _each(given: list[Any], kind: Any, change: Callable[[Any], Any]) -> list[Any]:
    return list(map_aggregate(given, lambda x: change(x) if isinstance(x, kind) else x))
