"""Makes one graph of the three that optimum exports for a model with an encoder."""

from collections.abc import Mapping
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.generating.steps import SOURCE
from tensorkiln.graph import Graph, Input, Value, apply
from tensorkiln.portable.dynamic_to_static import dynamic_to_static
from tensorkiln.symbolic import Dim, Shape, Symbol, as_symbol, symbols_in


def with_encoder(
    decoder: Graph, first_step: Graph, encoder: Graph, features: Shape | None
) -> Graph:
    """Of the `first_step`, only the keys and values of the encoder's result are needed."""
    given = next(x for name, x in encoder.named_inputs.items() if "mask" not in name)
    shape = (1, *given.shape[1:]) if features is None else (1, *features)
    source = apply(Input(SOURCE, given.type.with_shape(shape)))
    ones = ops.full(shape[:2], 1, given.dtype)
    inputs = {x: ones if "mask" in x else source for x in encoder.named_inputs}
    encoder = _given(encoder, inputs)
    known = {"encoder_hidden_states": encoder.outputs[0], "encoder_attention_mask": ones}
    first_step = _given(first_step, known)
    names = (x.replace("present", "past_key_values") for x in first_step.output_names)
    decoder = _given(decoder, known | dict(zip(names, first_step.outputs)))
    earlier = [x for each in (encoder, first_step) for x in each.conditions]
    return dynamic_to_static(
        replace(
            decoder,
            inputs=(*decoder.inputs, source),
            bindings=(*encoder.bindings, *decoder.bindings),
            conditions=(
                *(x for x in earlier if x.symbols <= symbols_in(*shape)),
                *decoder.conditions,
            ),
        )
    )


def _given(graph: Graph, values: Mapping[str, Value]) -> Graph:
    """With these in place of its inputs of the same names."""
    sizes: dict[Symbol, Dim] = {
        each: size
        for name, x in graph.named_inputs.items()
        if name in values
        for own, size in zip(x.shape, values[name].shape)
        if (each := as_symbol(own))
    }
    graph = graph.substitute(sizes)
    put_in = {
        x: ops.cast(values[name], x.dtype)
        for name, x in graph.named_inputs.items()
        if name in values
    }
    new = graph.with_values(graph.copy(lambda op: op, put_in))
    return replace(new, inputs=tuple(x for x in new.inputs if x not in values.values()))
