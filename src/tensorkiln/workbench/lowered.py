"""What a build's lower precision costs against float32, and in which layers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, Array
from tensorkiln.graph import Value, apply
from tensorkiln.ops import compute
from tensorkiln.pipeline.build import Build
from tensorkiln.pipeline.options import Options
from tensorkiln.portable.products import PRODUCTS, is_deep
from tensorkiln.portable.quantise_weights import WEIGHTS, in_blocks, is_worth_quantising
from tensorkiln.quantising.probing import Lowered, errors_by_layer, relative_error

_FRACTION_BITS = {"tf32": 10, "float16": 10, "bfloat16": 7}
_LAYERS_SHOWN = 5


@dataclass(frozen=True)
class Cost:
    errors: dict[str, float]
    """For each output, the length of its difference from float32's over the length of that."""
    layers: list[tuple[str, float]]
    """The costliest, each with its share of the squared error."""


def in_float32(options: Options) -> Options:
    return replace(options, precision="float32", quantize=None, calibration=None, activations=None)


def cost(
    build: Build, feeds: Mapping[str, Array], ours: Mapping[str, Array], exact: Mapping[str, Array]
) -> Cost:
    """The shares come from lowering one layer at a time, in a build for this machine."""
    graph = build.int8.graph if build.int8 else build.portable
    products = (x.results[0] for x in graph.nodes if isinstance(x.op, PRODUCTS))
    lowered = {x: each for x in products if x.dtype == FLOAT32 and (each := _lowered(build, x))}
    of_outputs = {name: relative_error(array, exact[name]) for name, array in ours.items()}
    has_cost = lowered and any(of_outputs.values())
    errors = errors_by_layer(graph, lowered, [feeds], build.in_float32) if has_cost else {}
    total, worst = sum(errors.values()), sorted(errors, key=lambda x: -errors[x])[:_LAYERS_SHOWN]
    return Cost(of_outputs, [(str(x.node.origin), errors[x] / total) for x in worst if errors[x]])


def _lowered(build: Build, layer: Value) -> Lowered | None:
    if build.int8 and (found := build.int8.lowered(layer)):
        return found
    bits, weight = WEIGHTS.get(build.options.quantize or ""), layer.operands[1]
    if bits and isinstance(layer.op, ops.Dense) and is_worth_quantising(weight):
        return partial(in_blocks, weight, bits)
    kept = _FRACTION_BITS.get(build.device.precision)
    return partial(_on_rounded_operands, layer, kept) if kept and is_deep(layer) else None


def _on_rounded_operands(layer: Value, kept: int, *given: Value) -> Value:
    def rounded(x: Value) -> Value:
        bits = compute("add", compute("to_bits", x), 1 << 22 - kept)
        return ops.deferred(compute("from_bits", compute("bit_and", bits, -1 << 23 - kept)))

    return apply(layer.op, *map(rounded, (*given, *layer.operands[len(given) :])))
