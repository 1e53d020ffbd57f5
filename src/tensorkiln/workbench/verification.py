"""Holds a build against an oracle, and finds out where a difference starts."""

import importlib.util
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import Array
from tensorkiln.frontends.exported import Exported, SourceNode
from tensorkiln.frontends.formats import exported
from tensorkiln.frontends.outline import outline
from tensorkiln.graph import Graph, interpret
from tensorkiln.measuring.rivals import difference, open_rival, rival_inputs, usual_rival
from tensorkiln.measuring.samples import Samples
from tensorkiln.measuring.watching import Pending, WatchedBuild, build_here
from tensorkiln.ops.movement import concrete
from tensorkiln.pipeline import compile_with
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime import Model
from tensorkiln.runtime.model import flattened, run_flat
from tensorkiln.workbench import lowered

Tensors = Mapping[str, Array]
TOLERANCE, LOWERED_TOLERANCE = 1e-4, 0.1


@dataclass(frozen=True)
class Cause:
    kind: str
    """`import`, `pass`, `kernel`, `memory`, `executor` or `rounding`."""
    name: str
    tensor: str | None
    """The first of the file's tensors that is wrong."""
    node: str | None


@dataclass(frozen=True)
class Verdict:
    against: str
    tolerance: float
    inputs: dict[str, list[int]]
    differences: dict[str, float]
    matches: bool
    cause: Cause | None
    cost: lowered.Cost | None = None
    """If the precision was lowered. The differences are then those of a build in float32."""


def verify(
    source: Any,
    options: Options,
    samples: Samples,
    against: str | None,
    tolerance: float | None,
    stages: Stages,
) -> Verdict:
    """The interpreter draws the random numbers of seed 0."""
    file, options = exported(source), replace(options, library="shared", seed=options.seed or 0)
    if not (options.quantize or options.activations or options.precision != "float32"):
        limit = TOLERANCE if tolerance is None else tolerance
        return _against_oracle(file, options, samples, against, limit, stages)[0]
    build = build_here(file, options, stages)
    model = Model(build.bundle, options.threads)
    verdict, exact = _against_oracle(
        file, lowered.in_float32(options), samples, against, TOLERANCE, Stages()
    )
    feeds = samples.for_model(model)
    cost = stages(
        "find_the_costliest_layers", lowered.cost, build, feeds, run_flat(model, feeds), exact
    )
    limit = LOWERED_TOLERANCE if tolerance is None else tolerance
    matches = verdict.matches and all(error <= limit for error in cost.errors.values())
    return replace(verdict, tolerance=limit, matches=matches, cost=cost)


def _against_oracle(
    file: Exported,
    options: Options,
    samples: Samples,
    against: str | None,
    tolerance: float,
    stages: Stages,
) -> tuple[Verdict, Tensors]:
    """With our results."""
    model = compile_with(file, options, stages)
    feeds = samples.for_model(model)
    against = against or _available_oracle(file.source, model.report.rounding)
    search = _Search(file, options, model, feeds, against, tolerance)
    expected, results = search.expected(options.outputs), run_flat(model, feeds)
    differences = {name: difference(ours, expected[name]) for name, ours in results.items()}
    wrong = next((name for name, error in differences.items() if error > tolerance), None)
    cause = None if wrong is None else stages("find_the_cause", search.cause, wrong, expected)
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    return Verdict(against, tolerance, shapes, differences, wrong is None, cause), results


def _available_oracle(source: Any, rounding: str | None) -> str:
    name = usual_rival(source, rounding)
    module = "ai_edge_litert" if name == "litert" else name.replace("-", "_")
    return name if importlib.util.find_spec(module) else "interpreter"


class _Search:
    def __init__(
        self,
        file: Exported,
        options: Options,
        model: Model,
        feeds: Tensors,
        against: str,
        tolerance: float,
    ) -> None:
        self.file, self.options, self.model, self.feeds = file, options, model, feeds
        self.against, self.tolerance = against, tolerance

    def expected(self, outputs: Sequence[str] | None) -> Tensors:
        if self.against == "interpreter":
            return self._interpreted(self._graphs(outputs)["import"])
        rival = open_rival(self.against, self.file.source, 1, True, outputs)
        results = rival(rival_inputs(self.model, self.feeds, self.options))
        given = [info for info in self.model.outputs if info.name in results]
        return (
            {name: np.asarray(x) for name, x in flattened(self.model, results, given).items()}
            if given
            else results
        )

    def cause(self, output: str, expected: Tensors) -> Cause:
        """The interpreter tries the graph after each pass, and then each call on its operands."""
        graphs, nodes = self._graphs(self.options.outputs), outline(self.file.source).nodes
        for name, graph in graphs.items():
            if self._differs(self._interpreted(graph), expected):
                tensor, node = self._first_wrong(output, nodes, name)
                return Cause("import" if name == "import" else "pass", name, tensor, node)
        wrong: list[Pending] = []
        build = WatchedBuild(self.file, self.options, Stages())
        results = build.run(self.feeds, lambda call: self._check(call, wrong))
        if wrong:
            made = {each.origin: each.outputs[0] for each in nodes}
            node = next((x for x in reversed(wrong[0].call.source.origins) if x in made), None)
            return Cause("kernel", wrong[0].call.name, node and made[node], node)
        if not self._differs(results, expected):
            return Cause("executor", self.options.executor, output, None)
        unplanned = compile_with(
            self.file, replace(self.options, executor="vm", pools=()), Stages()
        )
        if not self._differs(run_flat(unplanned, self.feeds), expected):
            return Cause("memory", "plan_memory", *self._first_wrong(output, nodes))
        return Cause(
            "rounding", "no pass or kernel is wrong by itself", *self._first_wrong(output, nodes)
        )

    def _first_wrong(
        self, tensor: str, nodes: list[SourceNode], stage: str | None = None
    ) -> tuple[str, str | None]:
        """By bisection. Each trial asks for one tensor, so all before it is optimised as usual."""
        producers = {name: node for node in nodes for name in node.outputs}
        cleared: set[str] = set()
        while before := _ancestors(tensor, producers) & producers.keys() - cleared:
            suspects = [name for name in producers if name in before]
            middle = suspects[len(suspects) // 2]
            if self._is_wrong(middle, stage):
                tensor = middle
            else:
                cleared |= {middle, *_ancestors(middle, producers)}
        return tensor, producers[tensor].origin if tensor in producers else None

    def _is_wrong(self, tensor: str, stage: str | None) -> bool:
        """After a stage, or in compiled code."""
        if stage:
            ours = self._interpreted(self._graphs([tensor])[stage])
        else:
            options = replace(self.options, outputs=[tensor])
            ours = run_flat(compile_with(self.file, options, Stages()), self.feeds)
        return ours.keys() == {tensor} and self._differs(ours, self.expected([tensor]))

    def _check(self, pending: Pending, wrong: list[Pending]) -> None:
        operands, results = pending.arrays()
        operands, body = [each.copy() for each in operands], pending.body()
        pending.run()
        if isinstance(insert := body.outputs[0].op, ops.Insert):
            body = replace(body, outputs=body.outputs[0].operands[-1:])
            start, length = concrete((insert.start, body.outputs[0].shape[insert.axis]))
            results = [results[0].take(range(start, start + length), insert.axis)]
        if not wrong and max(map(difference, results, interpret(body, operands))) > self.tolerance:
            wrong.append(pending)

    def _graphs(self, outputs: Sequence[str] | None) -> dict[str, Graph]:
        """The graph after each stage, by the stage's name."""
        stages = Stages()
        stages.graphs = {}
        _ = build_here(self.file, replace(self.options, outputs=outputs), stages).fused
        return stages.graphs

    def _interpreted(self, graph: Graph) -> Tensors:
        inputs = [self.feeds[name] for name in graph.named_inputs]
        return dict(zip(graph.output_names, interpret(graph, inputs)))

    def _differs(self, ours: Tensors, expected: Tensors) -> bool:
        return any(difference(array, expected[x]) > self.tolerance for x, array in ours.items())


def _ancestors(tensor: str, producers: Mapping[str, SourceNode]) -> set[str]:
    found: set[str] = set()
    stack = [tensor]
    while stack:
        if node := producers.get(stack.pop()):
            stack += set(node.inputs) - found
            found.update(node.inputs)
    return found
