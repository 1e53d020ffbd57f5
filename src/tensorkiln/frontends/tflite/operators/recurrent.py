"""Recurrent layers. Their state is in variable tensors, and so carries over from run to run."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform, elementwise
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.integer_lstm import IntegerCell
from tensorkiln.frontends.tflite.lstm import FloatCell, LstmWeights, times
from tensorkiln.frontends.tflite.operators.arithmetic import require_bytes
from tensorkiln.frontends.tflite.operators.products import biased, centred_weights, integer_dense
from tensorkiln.frontends.tflite.quantisation import (
    Format,
    Quantisation,
    Tensor,
    activated,
    rescale,
)
from tensorkiln.frontends.tflite.registry import converts
from tensorkiln.frontends.tflite.variables import Model
from tensorkiln.graph import Value
from tensorkiln.ops import compute
from tensorkiln.symbolic import Dim, maximum

Step = Callable[..., Sequence[Value]]
"""From one time's input and the state to the next state, of which the first part is the output."""


def _through_time(
    step: Step, x: Value, state: Sequence[Tensor], time_major: bool, model: Model, scope: Scope
) -> Value:
    """An input of two axes is a single step."""
    require(x.rank in (2, 3), f"its input is {x.type}")
    batch_axis = int(x.rank == 3 and time_major)
    matrices = (each.value for each in state if each.value.rank == 2)
    batch = next((each.shape[0] for each in matrices), x.shape[batch_axis])
    x = conform(x, batch_axis, batch, f"its state is for a batch of {batch}")
    first = [_as_rows(each.value, batch) for each in state]
    if x.rank == 2:
        result, *_ = final = step(x, *first)
    else:
        (sequence,) = scope.settle(x if time_major else ops.move_axis(x, 1, 0))

        def trip(inner: Scope, time: Dim, carried: Sequence[Value]) -> list[Value]:
            item = ops.reshape(ops.slice_axis(sequence, 0, time, 1), sequence.shape[1:])
            following = step(item, *carried)
            return [*following, following[0]]

        *final, stacked = scope.loop(sequence.shape[0], first, trip)
        result = stacked if time_major else ops.move_axis(stacked, 0, 1)
    for variable, value in zip(state, final):
        model.variables.assign(variable, ops.reshape(value, variable.value.shape), scope)
    return result


def _as_rows(state: Value, batch: Dim) -> Value:
    """To LiteRT, only a state's size matters."""
    width = state.type.size // maximum(batch, 1)
    require(batch * width == state.type.size, f"its state {state.type} is not {batch} rows")
    return ops.reshape(state, (batch, width))


@converts("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    x: Tensor,
    weight: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    hidden: Tensor,
    *,
    fused_activation_function: int,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
    model: Model,
    scope: Scope,
) -> Value:
    def step(item: Value, before: Value) -> list[Value]:
        sides = ((item, weight), (before, recurrent))
        total = compute("add", *(times(*side, asymmetric_quantize_inputs) for side in sides))
        return [activated(elementwise("add", total, bias.value), fused_activation_function)]

    return _through_time(step, x.value, [hidden], time_major, model, scope)


@converts("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Tensor,
    *given: Tensor | None,
    fused_activation_function: int,
    cell_clip: float,
    proj_clip: float,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
    diagonal_recurrent_tensors: bool = False,
    intermediates: list[Quantisation | None],
    rounding: str,
    model: Model,
    scope: Scope,
) -> Value:
    """The weights' ranks tell whether they are diagonals."""
    weights = LstmWeights.of(given)
    cell: Step = FloatCell(
        weights, fused_activation_function, cell_clip, proj_clip, asymmetric_quantize_inputs
    )
    if x.is_quantised:
        cell = IntegerCell.of(
            x, weights, fused_activation_function, cell_clip, intermediates, rounding
        )
    return _through_time(cell, x.value, [weights.hidden, weights.cell], time_major, model, scope)


@converts("SVDF")
def svdf(
    x: Tensor,
    features: Tensor,
    memory: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    rank: int,
    fused_activation_function: int,
    asymmetric_quantize_inputs: bool = False,
    out: Format,
    model: Model,
    scope: Scope,
) -> Value:
    require(
        memory.value.rank == 2 and rank > 0 and memory.value.shape[0] % rank == 0,
        f"the rank is {rank}",
    )
    filters, length = memory.value.shape
    if x.is_quantised:
        require_bytes(x)
        require(x.value.rank == features.value.rank == 2, "it needs matrices")
        sums = integer_dense(x, x.value, centred_weights(features, 0))
        newest = state.finished(rescale(sums, x.scale * features.scale / state.scale))
    else:
        newest = times(x.value, features, asymmetric_quantize_inputs)
    batch = state.value.type.size // maximum(filters * length, 1)
    newest = conform(newest, 0, batch, f"its state is for a batch of {batch}")
    history = ops.slice_axis(ops.reshape(state.value, (batch, filters, length)), 2, 1, length - 1)
    history = ops.concat([history, ops.reshape(newest, (batch, filters, 1))], 2)
    model.variables.assign(state, ops.reshape(history, state.value.shape), scope)
    if x.is_quantised:
        weighted = elementwise("mul", replace(state, value=history).centred(), memory.centred())
    else:
        weighted = elementwise("mul", history, memory.as_weights())
    sums = ops.reduce("add", ops.reshape(weighted, (batch, filters // rank, rank * length)), [2])
    sums = biased(ops.reshape(sums, sums.shape[:2]), bias)
    if x.is_quantised:  # the references leave the activation to the result's range
        return out.finished(rescale(sums, state.scale * memory.scale / out.scale))
    return activated(sums, fused_activation_function)
