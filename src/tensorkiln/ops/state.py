"""Tensors that a model keeps from one run to the next."""

from dataclasses import dataclass, field

import numpy as np

from tensorkiln.base.dtypes import BOOL, Array
from tensorkiln.errors import require
from tensorkiln.graph import Constant, Op, TensorType
from tensorkiln.symbolic import Dim, Symbol


@dataclass(frozen=True)
class Recall(Op):
    """What the last run remembered. To the interpreter, every run is the first."""

    label: str
    initial: Constant = field(repr=False)

    def infer(self) -> TensorType:
        return self.initial.type

    def evaluate(self) -> Array:
        return self.initial.load()


@dataclass(frozen=True)
class Remember(Op):
    """Takes effect when a run has succeeded. It binds a symbol only to count among the roots."""

    state: Recall = field(repr=False)
    mark: Symbol

    @property
    def binds(self) -> tuple[Symbol, ...]:
        return (self.mark,)

    def infer(self, x: TensorType) -> TensorType:
        require(x == self.state.infer(), f"the variable is {self.state.infer()}, not {x}")
        return TensorType(BOOL, (0,))

    def evaluate(self, x: Array) -> Array:
        return np.empty(0, BOOL)

    def bound_values(self, x: Array) -> dict[Symbol, Dim]:
        return {self.mark: 0}
