"""An LSTM's operands, and its step in floats."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tensorkiln import ops
from tensorkiln.errors import ModelError
from tensorkiln.frontends.conventions import elementwise, with_shape
from tensorkiln.frontends.shared.activations import sigmoid
from tensorkiln.frontends.tflite.hybrid import as_data_for
from tensorkiln.frontends.tflite.quantisation import Tensor, activated, clamped
from tensorkiln.graph import Value
from tensorkiln.ops import compute


@dataclass(frozen=True)
class Gate:
    weight: Tensor
    recurrent: Tensor
    peephole: Tensor | None
    bias: Tensor
    norm: Tensor | None

    @property
    def is_plain(self) -> bool:
        has_matrices = self.weight.value.rank == self.recurrent.value.rank == 2
        return has_matrices and not (self.peephole or self.norm)


@dataclass(frozen=True)
class LstmWeights:
    input: Gate | None
    """Without it, what is not kept is let in."""
    forget: Gate
    candidate: Gate
    output: Gate
    projection: Tensor | None
    projection_bias: Tensor | None
    hidden: Tensor
    cell: Tensor

    @staticmethod
    def of(given: Sequence[Tensor | None]) -> "LstmWeights":
        """From the operands after the first. The candidate has no peephole."""
        parts = [*given, *[None] * 23][:23]
        peepholes = [*parts[8:10], None, parts[10]]
        columns = zip(parts[:4], parts[4:8], peepholes, parts[11:15], parts[19:])
        first, forget, candidate, output = (
            Gate(a, b, peephole, bias, norm) if a and b and bias else None
            for a, b, peephole, bias, norm in columns
        )
        hidden, cell = parts[17:19]
        if not (forget and candidate and output and hidden and cell):
            raise ModelError("a gate's weights or its state is missing")
        return LstmWeights(first, forget, candidate, output, parts[15], parts[16], hidden, cell)


def times(x: Value, weight: Tensor, is_asymmetric: bool) -> Value:
    """A vector of weights is the diagonal of a matrix."""
    if weight.value.rank == 1:
        return elementwise("mul", x, weight.as_weights())
    matrix = ops.transpose(weight.as_weights(), [1, 0])
    rows = with_shape(x, (None, matrix.shape[0]), "each step's operand")
    return ops.dense(as_data_for(weight, rows, is_asymmetric), matrix)


@dataclass(frozen=True)
class FloatCell:
    weights: LstmWeights
    activation: int
    cell_clip: float
    projection_clip: float
    is_asymmetric: bool

    def __call__(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        weights, by = self.weights, partial(times, is_asymmetric=self.is_asymmetric)

        def before_activation(gate: Gate, seen: Value) -> Value:
            total = compute("add", by(x, gate.weight), by(hidden, gate.recurrent))
            if gate.peephole:
                total = compute("add", total, elementwise("mul", seen, gate.peephole.as_weights()))
            if gate.norm:
                total = elementwise("mul", ops.layer_norm(total, [1], 1e-8)[0], gate.norm.value)
            return elementwise("add", total, gate.bias.value)

        kept = sigmoid(before_activation(weights.forget, cell))
        let_in = (
            sigmoid(before_activation(weights.input, cell))
            if weights.input
            else compute("sub", 1, kept)
        )
        candidate = activated(before_activation(weights.candidate, cell), self.activation)
        cell = _clipped(
            compute("add", compute("mul", kept, cell), compute("mul", let_in, candidate)),
            self.cell_clip,
        )
        result = compute(
            "mul",
            sigmoid(before_activation(weights.output, cell)),
            activated(cell, self.activation),
        )
        if weights.projection:
            result = by(result, weights.projection)
            if weights.projection_bias:
                result = elementwise("add", result, weights.projection_bias.value)
            result = _clipped(result, self.projection_clip)
        return [result, cell]


def _clipped(x: Value, limit: float) -> Value:
    return clamped(x, (-limit, limit)) if limit > 0 else x
