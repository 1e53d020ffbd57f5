"""Measures what it costs a model's outputs to lower the precision of one layer at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT64, INT32, Array
from tensorkiln.graph import Graph, Input, Renaming, TensorType, Value, apply, with_replacements
from tensorkiln.runtime import Model
from tensorkiln.runtime.model import run_flat

Lowered: TypeAlias = Callable[..., Value]
"""What stands for a layer, given those of its operands that are not constants."""
Compile: TypeAlias = Callable[[Graph], Model]
"""In float32, for this machine."""

_CHOICE = "the lowered layer"


def relative_error(ours: Array, exact: Array) -> float:
    """The length of the difference over the exact one's. For integers, the share that differ."""
    if ours.shape != exact.shape:
        return 1.0
    a, b = ours.astype(FLOAT64), exact.astype(FLOAT64)
    differs = (a != b) & ((a == a) | (b == b))
    if exact.dtype.kind in "biu" or not differs.any():
        return float(differs.sum() / max(differs.size, 1))
    with np.errstate(all="ignore"):
        error = np.linalg.norm(a[differs] - b[differs]) / (np.linalg.norm(b[np.isfinite(b)]) or 1)
    return float(error) if np.isfinite(error) else np.inf


def errors_by_layer(
    graph: Graph,
    lowered: Mapping[Value, Lowered],
    samples: Sequence[Mapping[str, Array]],
    build: Compile,
) -> dict[Value, float]:
    """Each is the mean square of the outputs' relative errors. One build serves all trials."""
    choice = apply(Input(_CHOICE, TensorType(INT32, ())))
    plan = {
        x: partial(_switched, x, lowered[x], ops.compute("equal", choice, at))
        for at, x in enumerate(lowered)
    }
    switched = with_replacements(graph, lambda each: plan if each is graph else {})
    model = build(replace(switched, inputs=(*switched.inputs, choice)))

    def outputs(number: int) -> list[Array]:
        model.reset()
        runs = (run_flat(model, {**each, _CHOICE: np.array(number, INT32)}) for each in samples)
        return [array for results in runs for array in results.values()]

    exact = outputs(-1)
    errors = (list(map(relative_error, outputs(at), exact)) for at in range(len(lowered)))
    return {layer: float(np.mean(np.square(each))) for layer, each in zip(lowered, errors)}


def _switched(layer: Value, lowered: Lowered, is_chosen: Value, new: Renaming) -> Value:
    given = [x for at, x in enumerate(layer.operands) if at == 0 or not ops.is_known(x)]

    def branch(compute: Lowered) -> Graph:
        inputs = [apply(Input(f"x_{at}", x.type)) for at, x in enumerate(given)]
        return Graph(tuple(inputs), (compute(*inputs),))

    exact = branch(lambda *inputs: apply(layer.op, *inputs, *layer.operands[len(inputs) :]))
    return apply(
        ops.Cond(branch(lowered), exact, (layer.type,)), is_chosen, *(new[x] for x in given)
    )
