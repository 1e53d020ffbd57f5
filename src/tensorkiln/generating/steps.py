"""From a graph that takes and gives its cache to one step of a generator, which keeps it."""

import re
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, INT64, is_integer
from tensorkiln.errors import UnsupportedError
from tensorkiln.generating.caches import NOT_FOUND, with_caches
from tensorkiln.generating.encoders import with_encoder_run_once
from tensorkiln.generating.last_position import last_position
from tensorkiln.graph import Graph, Input, TensorType, Value, apply, rewrite
from tensorkiln.portable.common_subexpressions import reuse_equal_node
from tensorkiln.portable.dynamic_to_static import dynamic_to_static
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.rules.views import RULES
from tensorkiln.symbolic import Condition, Dim, Symbol, as_symbol, from_atom, symbols_in

SOURCE = "source"
"""The input of an encoder, in a graph that has one."""
_MOST_AT_ONCE = 256
_TOKENS = "decoder_input_ids", "input_ids"
_PAST = re.compile(r"past(?!_seq)|cache(?!_position|_branch)")


def step_of(graph: Graph, context: int) -> Graph:
    """It takes `tokens` and the `position` of the first, and gives the `logits` of the last."""
    position = Symbol("position", 0, context - 1)
    graph = _for_one_sequence(graph, from_atom(position), context)
    graph = _with_own_inputs(graph, position, context)
    graph = with_caches(graph, from_atom(position), context)
    tokens, *_ = graph.inputs
    logits = last_position(graph, tokens.shape[0])
    graph = replace(graph, outputs=(ops.cast(logits, FLOAT32),), output_names=("logits",))
    return with_encoder_run_once(graph) if SOURCE in graph.named_inputs else graph


def _tokens(graph: Graph) -> tuple[str, Value]:
    for name in (name for name in _TOKENS if name in graph.named_inputs):
        if (value := graph.named_inputs[name]).rank == 2 and is_integer(value.dtype):
            return name, value
    raise UnsupportedError(
        "a generator needs an integer input 'input_ids' of [batch, length], and a cache. "
        f"{NOT_FOUND.format(', '.join(graph.named_inputs))}"
    )


def _pasts(graph: Graph) -> dict[str, Value]:
    found = {name: x for name, x in graph.named_inputs.items() if _PAST.search(name) and x.rank > 2}
    if not found:
        raise UnsupportedError(
            f"the model has no cache. {NOT_FOUND.format(', '.join(graph.named_inputs))}"
        )
    return found


def _for_one_sequence(graph: Graph, position: Dim, context: int) -> Graph:
    """Gives each open size of the inputs its meaning."""
    tokens, pasts = _tokens(graph)[1], _pasts(graph)
    batches = symbols_in(*(x.shape[0] for x in graph.inputs if x.rank > 1))
    known: dict[Symbol, Dim] = dict.fromkeys(batches, 1)
    known |= _fixed_by_conditions([each.substitute(known) for each in graph.conditions])
    count = tokens.type.substitute(known).shape[1]
    if each := as_symbol(count):
        known[each] = count = from_atom(Symbol("tokens", 1, min(_MOST_AT_ONCE, context)))
    elif count != 1:
        raise UnsupportedError(f"the model takes exactly {count} tokens. Export it for any number.")
    lengths = {name: symbols_in(*past.shape) - known.keys() for name, past in pasts.items()}
    for name, own in lengths.items():
        if len(own) != 1:
            raise UnsupportedError(
                f"the cache {name!r} is {pasts[name].type}, and should have one open size, "
                "its length. Export it so, or fix its other sizes with `dims`."
            )
        known |= dict.fromkeys(own, position)
    of_source = symbols_in(*graph.named_inputs.get(SOURCE, tokens).shape)
    for name, x in graph.named_inputs.items():
        if x.rank and (each := as_symbol(x.shape[-1])) and each not in of_source:
            known.setdefault(each, position + count if "mask" in name else count)
    return graph.substitute(known)


def _fixed_by_conditions(conditions: list[Condition]) -> dict[Symbol, Dim]:
    """Some exporters leave the size of a head open."""
    pairs = [each.equations[0] for each in conditions if len(each.equations) == 1]
    sides = ((as_symbol(a), b) for pair in pairs for a, b in (pair, pair[::-1]))
    return {
        each: size
        for each, size in sides
        if each and "#" not in each.name and isinstance(size, int)
    }


def _with_own_inputs(graph: Graph, position: Symbol, context: int) -> Graph:
    """Masks and positions are computed, and all that follows from them is folded."""
    (name, given), pasts, start = _tokens(graph), _pasts(graph), from_atom(position)
    count = given.shape[1]
    tokens = apply(Input("tokens", TensorType(INT64, (count,))))
    place = apply(Input("position", TensorType(INT64, ())))
    never_negative = ops.compute("select", ops.compute("less", tokens, 0), 2**31 - 1, tokens)
    made = {
        x: _made_up(label, x.type, start)
        for label, x in graph.named_inputs.items()
        if label not in (name, SOURCE, *pasts)
    }
    made[given] = ops.reshape(ops.cast(never_negative, given.dtype), given.shape)
    binding = apply(ops.Bind((position,), at_most=context - 1), place)
    binding.node.origin = f"the position, in a context of {context}"
    fits = Condition.at_most(start + count, context)
    new = graph.with_values(graph.copy(lambda op: op, made))
    return rewrite(
        dynamic_to_static(
            replace(
                new,
                inputs=(tokens, place, *new.inputs),
                bindings=(binding, *new.bindings),
                conditions=(
                    fits.otherwise(f"the tokens go past the context of {context}"),
                    *new.conditions,
                ),
            )
        ),
        [*RULES, fold_constant, reuse_equal_node],
    )


def _made_up(name: str, type_: TensorType, start: Dim) -> Value:
    if name.endswith("attention_mask") and type_.rank == 2:
        return ops.full(type_.shape, 1, type_.dtype)
    if name in ("position_ids", "cache_position") and type_.rank:
        return ops.cast(
            ops.compute("add", ops.iota(type_.shape, type_.rank - 1), start), type_.dtype
        )
    if name in ("use_cache_branch", "num_logits_to_keep", "token_type_ids"):
        return ops.full(type_.shape, int(name != "token_type_ids"), type_.dtype)
    raise UnsupportedError(
        f"a generator has no value for the input {name!r}. Give it one with `constants`."
    )
