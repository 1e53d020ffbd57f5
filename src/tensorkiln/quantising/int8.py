"""Decides which layers multiply bytes, and which tensors are stored as bytes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, Array
from tensorkiln.errors import OptionError
from tensorkiln.graph import Graph, Node, Plan, Renaming, Value, apply, with_replacements
from tensorkiln.portable.products import depth_of, is_deep, is_depthwise
from tensorkiln.portable.tails import Chains, keeps_channels
from tensorkiln.quantising.calibration import Calibration, observe
from tensorkiln.quantising.codes import LARGEST_WEIGHT, STEPS, Coding
from tensorkiln.quantising.in_each_run import product_in_each_run
from tensorkiln.quantising.probing import Compile, Lowered, errors_by_layer
from tensorkiln.quantising.ranges import best_coding
from tensorkiln.symbolic import provably_le, typical

_DEEPEST = 2**31 // (STEPS * LARGEST_WEIGHT)
_PROBED_SAMPLES, _FEWEST_PROBED_LAYERS, _PROBED_WORK = 4, 6, 3e11
"""The trials may multiply about that often."""
_NEGLIGIBLE_ERROR = 0.02
_TIMES_THE_OTHERS = 4
_SHARE_IN_FLOAT = 0.1


@dataclass(frozen=True)
class Int8:
    graph: Graph
    codings: Mapping[Value, Coding] = field(default_factory=dict)
    """By `source_of` the data. Layers without one find their ranges in each run."""
    shares: Mapping[Value, Array] = field(default_factory=dict)
    """For tensors that calibration found no one range for, the channels' relative scales."""
    in_float: Sequence[Value] = ()
    saves_memory: bool = False

    @staticmethod
    def planned(
        graph: Graph, samples: Calibration | None, saves_memory: bool, build: Compile
    ) -> "Int8":
        if not any(_is_layer(node.results[0]) for node in graph.all_nodes()):
            raise OptionError(
                "the model has no product or convolution with frozen float32 weights that is 8 "
                "deep or more. Leave `quantize` out."
            )
        readers: dict[Value, list[Value]] = defaultdict(list)
        for layer in _layers(graph):
            readers[source_of(layer.operands[0])].append(layer)
        if samples is None or not readers:
            return Int8(graph)
        tensors = list(dict.fromkeys([*readers, *(_feature_maps(graph) if saves_memory else ())]))
        seen, feeds = observe(graph, tensors, samples, build)
        best = {x: best_coding(seen[x], readers[x]) for x in tensors if seen[x].has_range}
        dense = {
            x for x in best if readers[x] and all(isinstance(y.op, ops.Dense) for y in readers[x])
        }
        shares = {x: best[x][0].shares for x in dense if not seen[x].has_one_range(len(feeds))}
        plan = Int8(
            graph, {x: best[x][0] for x in best if x not in shares}, shares, (), saves_memory
        )
        noises = {layer: noise for _, each in best.values() for layer, noise in each.items()}
        return replace(plan, in_float=plan._costliest(noises, feeds, build)) if noises else plan

    def lowered(self, layer: Value) -> Lowered | None:
        """The layer alone, from floats to floats.

        Finding the range of a depthwise one in each run would take as long as the layer does.
        """
        if layer in self.in_float or not _is_layer(layer):
            return None
        if coding := self.codings.get(source_of(layer.operands[0])):
            return lambda x: coding.product(layer, coding.encoded(x))
        shares = self.shares.get(source_of(layer.operands[0]))
        return None if is_depthwise(layer) else partial(product_in_each_run, layer, shares=shares)

    def quantised(self) -> Graph:
        return with_replacements(self.graph, lambda region: _Planner(self, region).plan())

    def _costliest(
        self, noises: Mapping[Value, float], feeds: list[dict[str, Array]], build: Compile
    ) -> list[Value]:
        """Of the noisiest layers, a few whose errors stand out in the outputs."""
        work = {layer: typical(layer.type.size * depth_of(layer)) for layer in noises}
        whole, trials = sum(work.values()), feeds[:: -(-len(feeds) // _PROBED_SAMPLES)]
        count = max(int(_PROBED_WORK / (whole * len(trials) + 1)), _FEWEST_PROBED_LAYERS)
        suspects = sorted(noises, key=lambda layer: -noises[layer])[:count]
        lowered = {layer: each for layer in suspects if (each := self.lowered(layer))}
        errors = errors_by_layer(self.graph, lowered, trials, build)
        least = max(_TIMES_THE_OTHERS * float(np.median([*errors.values()])), _NEGLIGIBLE_ERROR**2)
        kept: list[Value] = []
        for layer in sorted(errors, key=lambda layer: -errors[layer]):
            if (
                errors[layer] > least
                and sum(work[x] for x in (*kept, layer)) <= _SHARE_IN_FLOAT * whole
            ):
                kept.append(layer)
        return kept


class _Planner:
    """Each tensor is encoded once, whatever reads its bytes."""

    def __init__(self, int8: Int8, graph: Graph) -> None:
        self._int8, self._graph, self._encoded = int8, graph, dict[Value, Value]()
        self._layers = {x: each for x in _layers(graph) if (each := int8.lowered(x))}

    def plan(self) -> Plan:
        stored = {
            x
            for x in self._graph.users
            if source_of(x) in self._int8.codings and self._has_no_floats(x)
        }
        readers = (user for x in stored for user in self._graph.users[x] if user)
        plan = {x.results[0]: partial(self._reading_bytes, x, stored) for x in readers}
        return plan | {layer: partial(self._layer, layer) for layer in self._layers}

    def _has_no_floats(self, x: Value) -> bool:
        """Whether its other readers do with the bytes too.

        The residual connections of a convolutional network do. Those of a transformer would lose
        too much.
        """
        ends = list(self._readers(source_of(x)))
        if not source_of(x).operands or any(
            end is None or end.op.regions or end in self._int8.in_float for end in ends
        ):
            return False
        others = [end for end in ends if end and end not in self._layers]
        is_map = any(end and isinstance(end.op, ops.Conv) for end in ends) or not any(
            end in self._layers for end in ends
        )
        return is_map and (self._int8.saves_memory or all(x.op == ops.Map("add") for x in others))

    def _readers(self, x: Value) -> Iterator[Value | None]:
        """`None` stands for an output."""
        waiting = [x]
        while waiting:
            for user in self._graph.users[waiting.pop()]:
                if user and _passes_codes(user.results[0]):
                    waiting += user.results
                else:
                    yield user.results[0] if user else None

    def _codes(self, x: Value, new: Renaming) -> Value:
        path = [x]
        while path[-1] not in self._encoded and _passes_codes(path[-1]):
            path += path[-1].operands
        if path[-1] not in self._encoded:
            self._encoded[path[-1]] = self._int8.codings[path[-1]].encoded(new[path[-1]])
        for value in reversed(path[:-1]):
            self._encoded[value] = apply(value.op, self._encoded[value.operands[0]])
        return self._encoded[x]

    def _layer(self, layer: Value, new: Renaming) -> Value:
        x = layer.operands[0]
        coding = self._int8.codings.get(source_of(x))
        return coding.product(layer, self._codes(x, new)) if coding else self._layers[layer](new[x])

    def _reading_bytes(self, reader: Node, stored: set[Value], new: Renaming) -> Value:
        """Each reader decodes for itself, so that the floats are never stored."""
        codings = self._int8.codings
        operands = [
            codings[source_of(x)].decoded(self._codes(x, new)) if x in stored else new[x]
            for x in reader.operands
        ]
        return reader.rebuilt(reader.op, operands).results[0]


def source_of(x: Value) -> Value:
    """The tensor whose coding it shares."""
    while _passes_codes(x):
        (x,) = x.operands
    return x


def _passes_codes(value: Value) -> bool:
    is_peak = isinstance(value.op, ops.Pool) and value.op.combine == "max"
    return is_peak or (isinstance(value.op, ops.Reshape) and keeps_channels(value))


def _feature_maps(graph: Graph) -> list[Value]:
    """What the kernels of the convolutions store."""
    chains = Chains(graph)
    ends = (
        chains.after(x, _keeps_channels)[-1] for x in _layers(graph) if isinstance(x.op, ops.Conv)
    )
    return [source_of(each) for each in ends if each.dtype == FLOAT32]


def _keeps_channels(node: Node, _: list[Value]) -> bool:
    return keeps_channels(node.results[0])


def _layers(graph: Graph) -> list[Value]:
    return [node.results[0] for node in graph.nodes if _is_layer(node.results[0])]


def _is_layer(value: Value) -> bool:
    if not isinstance(value.op, ops.Dense | ops.Conv) or value.dtype != FLOAT32:
        return False
    weight = value.operands[1]
    fits = ops.is_known(weight) and weight.type.size != 0 and provably_le(depth_of(value), _DEEPEST)
    return fits and is_deep(value) and bool(np.isfinite(ops.contents(weight)).all())
