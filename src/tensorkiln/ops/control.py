"""Branches and loops. A size that differs between paths is a symbol that the node binds."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from tensorkiln.base.dtypes import BOOL, Array
from tensorkiln.errors import ModelError, require
from tensorkiln.graph import Graph, Op, TensorType, interpret
from tensorkiln.ops.pointwise import full
from tensorkiln.symbolic import Condition, Dim, Symbol


@dataclass(frozen=True)
class Cond(Op):
    """Runs one branch on the operands that follow the condition."""

    then: Graph
    otherwise: Graph
    types: tuple[TensorType, ...]
    sizes: tuple[Symbol, ...] = ()
    """Those in `types` that take their values from the branch that ran."""

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.sizes

    @property
    def regions(self) -> tuple[Graph, ...]:
        return self.then, self.otherwise

    @property
    def decides_at_run_time(self) -> bool:
        return True

    def with_regions(self, transform: Callable[[Graph], Graph]) -> Cond:
        return replace(self, then=transform(self.then), otherwise=transform(self.otherwise))

    def substitute(self, values: Mapping[Symbol, Dim]) -> Cond:
        """Sizes that a branch cannot take are an error only if that branch is taken."""

        def branch(region: Graph) -> Graph:
            try:
                return region.substitute(values)
            except ModelError as error:
                return failing_like(region, str(error)).substitute(values)

        types = tuple(type_.substitute(values) for type_ in self.types)
        return replace(self.with_regions(branch), types=types)

    def infer(self, condition: TensorType, *operands: TensorType) -> tuple[TensorType, ...]:
        require(condition.dtype == BOOL and condition.size == 1, f"the condition is {condition}")
        assert all(operands == tuple(x.type for x in region.inputs) for region in self.regions)
        return self.types

    def evaluate(self, condition: Array, *operands: Array) -> tuple[Array, ...]:
        return tuple(interpret(self.then if condition.item() else self.otherwise, operands))


def failing_like(region: Graph, reason: str) -> Graph:
    """A region that can stand in for this one, and fails when it runs."""
    local = {each: 0 for value in region.bindings for each in value.op.binds}
    types = (output.type.substitute(local) for output in region.outputs)
    outputs = tuple(full(type_.shape, 0, type_.dtype) for type_ in types)
    return Graph(region.inputs, outputs, conditions=(Condition.equal(0, 1).otherwise(reason),))


@dataclass(frozen=True)
class Loop(Op):
    """Runs `body` up to `trips` times.

    The first `carried` operands are replaced by the body's first results after each trip, and the
    other operands stay as they are. The body's other results are stacked along a new first axis.
    """

    body: Graph
    counter: Symbol
    """The number of finished trips, in the body and after the loop."""
    trips: Dim | None
    carried: int
    exits_early: bool
    """Whether the first carried value is a truth value that must hold for a trip to start."""
    types: tuple[TensorType, ...]
    sizes: tuple[Symbol, ...] = ()
    """Those in `types` that take their values from the last trip."""
    appended: tuple[int, ...] = ()
    """The carried values for which the body gives only rows to add to their end."""

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return self.counter, *self.sizes

    @property
    def regions(self) -> tuple[Graph, ...]:
        return (self.body,)

    @property
    def decides_at_run_time(self) -> bool:
        return self.exits_early or not isinstance(self.trips, int)

    def with_regions(self, transform: Callable[[Graph], Graph]) -> Loop:
        return replace(self, body=transform(self.body))

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        assert operands[self.carried :] == tuple(x.type for x in self.body.inputs[self.carried :])
        return self.types

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        state, fixed = list(operands[: self.carried]), operands[self.carried :]
        stacks: list[list[Array]] = [[] for _ in self.types[self.carried :]]
        for trip in count():
            if trip == self.trips or (self.exits_early and not state[0].item()):
                break
            results = interpret(self.body, [*state, *fixed], {self.counter: trip})
            state = [
                np.concatenate([old, new]) if at in self.appended else new
                for at, (old, new) in enumerate(zip(state, results))
            ]
            for stack, result in zip(stacks, results[self.carried :]):
                stack.append(result)
        return *state, *map(_stacked, stacks, self.types[self.carried :])


def _stacked(arrays: list[Array], type_: TensorType) -> Array:
    require(len({array.shape for array in arrays}) < 2, "a stacked result changes its shape")
    shape = [dim if isinstance(dim, int) else 0 for dim in type_.shape]
    return np.stack(arrays) if arrays else np.empty(shape, type_.dtype)
