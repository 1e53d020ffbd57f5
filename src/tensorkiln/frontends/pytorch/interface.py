"""The inputs and outputs of an `ExportedProgram`: their names, and the symbols of their sizes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import sympy
import torch
from torch import fx
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from tensorkiln.base.dtypes import INT64
from tensorkiln.frontends.pytorch.tensors import dtype_of
from tensorkiln.graph import TensorType
from tensorkiln.symbolic import Dim, symbol

_INT32_LIMIT = 2**31 - 2


def input_types(
    program: ExportedProgram, inputs: Sequence[fx.Node], names: Sequence[Mapping[int, str]]
) -> dict[str, TensorType]:
    """Sizes that are known to be equal are one symbol. A complex input gets a last axis of 2."""
    examples = {node.name: node.meta["val"] for node in inputs}
    axes = [
        (size.node.expr, given.get(axis), f"{name}_{axis}")
        for (name, x), given in zip(examples.items(), names or [{}] * len(inputs))
        for axis, size in enumerate(getattr(x, "shape", ()))
        if isinstance(size, torch.SymInt)
    ]
    called: dict[sympy.Expr, str] = {}
    for formula, given, made_up in sorted(axes, key=lambda each: each[1] is None):
        called.setdefault(formula, given or made_up)
    bounds: dict[str, tuple[int, int | None]] = {}
    for formula, name in called.items():
        bounds[name] = _narrowed(
            bounds.get(name, (0, None)), program.range_constraints.get(formula)
        )

    def dim(size: Any) -> Dim:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        return symbol(name := called[size.node.expr], *bounds[name])

    return {
        name: TensorType(dtype_of(x.dtype), (*map(dim, x.shape), *[2] * x.is_complex()))
        if torch.is_tensor(x)
        else TensorType(INT64, ())
        for name, x in examples.items()
        if isinstance(x, torch.Tensor | torch.SymInt)
    }


def _narrowed(bounds: tuple[int, int | None], known: Any) -> tuple[int, int | None]:
    """PyTorch takes a lower bound of 2 to allow 0 and 1. The limit of int32 is nobody's wish."""
    low, high = bounds
    if known and known.lower > 2:
        low = max(low, int(known.lower))
    if known and known.upper < _INT32_LIMIT:
        high = min(high or _INT32_LIMIT, int(known.upper))
    return low, high


def assumptions(program: ExportedProgram) -> Iterator[sympy.Basic]:
    """What the traced code found to hold of the sizes, except that some are not 0 or 1."""
    examples = [x.meta.get("val") for x in program.graph.find_nodes(op="placeholder")]
    sizes = (n for x in examples for n in getattr(x, "shape", [x]) if isinstance(n, torch.SymInt))
    if (size := next(sizes, None)) is None:
        return
    environment = size.node.shape_env
    if program._guards_code and not environment.guards:
        # A file has them as code. Running that on the symbolic inputs notes them again.
        names = program.graph_signature.input_specs
        given = (x for x, spec in zip(examples, names) if not spec.target)
        module: Any = program.module()
        module._guards_fn(*given)
    for formula in dict.fromkeys(environment.replace(each.expr) for each in environment.guards):
        if not (formula is sympy.true or _rules_out_one(formula)):
            yield formula


def _rules_out_one(formula: sympy.Basic) -> bool:
    """PyTorch asks that of nearly every size, to decide on strides and broadcasting."""
    if isinstance(formula, sympy.Or | sympy.And):
        return (any if isinstance(formula, sympy.Or) else all)(map(_rules_out_one, formula.args))
    if not isinstance(formula, sympy.core.relational.Relational):
        return False
    formula = formula.reversed if formula.lhs.is_number else formula
    limits = {"!=": (0, 1), ">": (0, 1), ">=": (1, 2)}.get(formula.rel_op, ())
    return formula.rhs in limits


def output_names(structure: Any) -> list[str]:
    keys, count = structure.context, structure.num_leaves
    if isinstance(keys, list) and len(keys) == count and all(isinstance(x, str) for x in keys):
        return keys
    return ["output"] if count == 1 else [f"output_{at}" for at in range(count)]


def leaf_names(tree: Any) -> list[str]:
    """For each leaf, the keys and positions that lead to it."""
    paths: Iterator[Any] = (path for path, _ in pytree.tree_flatten_with_path(tree)[0])
    return ["_".join(str(*astuple(key)) for key in path) for path in paths]
