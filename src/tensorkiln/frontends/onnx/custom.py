"""Operators of the user's own, written in terms of those that are there."""

from collections.abc import Callable, Sequence
from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np
from onnx import helper

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.base.narrow import wide
from tensorkiln.errors import OptionError, require
from tensorkiln.frontends.onnx.containers import Item
from tensorkiln.frontends.onnx.importer import Importer
from tensorkiln.frontends.onnx.reader import ModelFile
from tensorkiln.frontends.onnx.registry import Function, converts
from tensorkiln.frontends.onnx.survey import OPSETS
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Value

REGISTERED: list[str] = []
"""The cache cannot see into their functions, so it keeps no whole build while there are any."""


def onnx_operator(
    name: str, *, domain: str, since: int = 1, opset: int = 21
) -> Callable[[Function], Function]:
    """Give a meaning to the nodes of an operator, from version `since` of its domain on.

    The function takes a builder, then the node's inputs, and its attributes as keywords. The
    builder has a method for each operator that tensorkiln supports, with its meaning at `opset`.
    """
    if opset not in OPSETS:
        raise OptionError(f"opset must be from {OPSETS[0]} to {OPSETS[-1]}, not {opset!r}.")

    def register(function: Function) -> Function:
        def convert(*inputs: Value | None, scope: Scope, **attributes: Any) -> Sequence[Value]:
            results = function(Builder(scope, opset), *inputs, **attributes)
            results = results if isinstance(results, list | tuple) else [results]
            require(
                all(isinstance(x, Value) for x in results),
                f"{function.__name__} must return tensors",
            )
            return results

        own = list(signature(function, eval_str=True).parameters.values())[1:]
        asked = sorted([*own, Parameter("scope", Parameter.KEYWORD_ONLY)], key=lambda x: x.kind)
        convert.__signature__ = signature(function).replace(parameters=asked)  # type: ignore[attr-defined]
        converts(name if domain in ("", "ai.onnx") else f"{domain}.{name}", since)(convert)
        REGISTERED.append(name)
        return function

    return register


class Builder:
    """`op.Add(x, 1)` adds a node. `outputs=2` asks for two results, `domain` for another domain.

    An operand is a tensor, `None`, an array, or Python numbers. A list of ints is int64, and a
    single number has the type of the first tensor among the operands.
    """

    def __init__(self, scope: Scope, opset: int) -> None:
        self._scope = scope
        graph = helper.make_graph([], "", [], [helper.make_empty_tensor_value_info("y")])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        self._importer = Importer(ModelFile(model), freeze_params=True)

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return partial(self._apply, operator)

    def _apply(
        self,
        operator: str,
        *operands: Any,
        outputs: int | None = None,
        domain: str = "",
        **attributes: Any,
    ) -> Any:
        inputs = ["" if x is None else f"x{at}" for at, x in enumerate(operands)]
        results = [f"y{at}" for at in range(outputs or 1)]
        node = helper.make_node(operator, inputs, results, domain=domain, **attributes)
        survey, tensors = self._importer.survey, [_as_item(x, operands) for x in operands]
        survey.require_supported([node])
        items = self._importer.convert_node(node, tensors, survey.opsets, self._scope, {})
        return items if outputs else items[0]


def _as_item(operand: Any, all_operands: Sequence[Any]) -> Item | None:
    if operand is None or isinstance(operand, Item):
        return operand
    array, tensors = np.asarray(operand), [x for x in all_operands if isinstance(x, Value)]
    if type(operand) in (int, float) and tensors:
        like = next((x for x in tensors if x.dtype != bool), None)
        if like and (wide(like.dtype).kind == "f" or isinstance(operand, int)):
            return ops.constant(array, like.dtype)
    return ops.constant(
        array, FLOAT32 if array.dtype == float and not hasattr(operand, "dtype") else None
    )
