"""One batch of random graphs against its oracle: after each pass, and in compiled code."""

import traceback
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from tensorkiln.graph import interpret, verify
from tensorkiln.pipeline import compile_with
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.targets import TARGETS, runs_here
from tests.fuzzing.growing import Cut
from tests.fuzzing.onnx_graphs import OnnxGrower
from tests.fuzzing.tflite_graphs import TfliteGrower
from tests.support import run

TOLERANCE = 2e-4
_FIRMWARE = [x.name for x in TARGETS.values() if x.firmware]
_TARGETS = [
    x.name
    for x in TARGETS.values()
    if runs_here(x)
    and x.name not in ("cortex-m0", "cortex-m3", "cortex-m7", "cortex-m33", "cortex-m85")
]


@dataclass(frozen=True)
class Failure:
    stage: str
    detail: str
    output: str | None = None


class Trial:
    """The graphs of a batch are one model, which saves starting the C compiler for each."""

    def __init__(self, seed, graphs, on_a_gpu=False):
        self.grower = g = (TfliteGrower if seed % 4 == 3 else OnnxGrower)(seed)
        outputs, dead = zip(*(g.graph() for _ in range(graphs)))
        self.cut = Cut(tuple(chain(*outputs)), dead=tuple(chain(*dead)))
        self.options = Options(
            target=g.pick(_TARGETS),
            executor=g.pick(["aot", "aot", "vm", "graph"]),
            threads=g.pick([1, 2, 3]),
            goal=g.pick(["speed", "speed", "memory"]),
        )
        if on_a_gpu:
            self.options = replace(self.options, target="cuda", goal="speed")
        if g.suffix == "onnx":
            target = "generic" if self.options.target in _FIRMWARE else self.options.target
            self.options = replace(
                self.options, target=target, executor=self.options.executor.replace("graph", "vm")
            )
        elif self.options.target in _FIRMWARE:
            self.options = replace(self.options, executor="aot")

    def failure(self, cut=None):
        cut = cut or self.cut
        data, feeds = self.grower.serialise(cut)
        expected, started = self.grower.oracle(data, feeds), []
        stage = Stages(on_start=started.append)
        stage.graphs = {}
        try:
            model, checked = compile_with(data, self.options, stage), None
            for name, graph in stage.graphs.items():
                started.append(name)
                if graph.outputs != checked:
                    verify(graph)
                    results = interpret(graph, [feeds[x] for x in graph.named_inputs])
                    if found := _difference(name, cut, results, expected):
                        return found
                checked = graph.outputs
            started.append("compiled code")
            return _difference(started[-1], cut, run(model, feeds), expected)
        except Exception:
            return Failure(started[-1], traceback.format_exc(-3))

    def shrunk(self, failure):
        """A smaller part that fails at the same stage, with its failure."""
        cut, is_smaller = self.cut, True
        while is_smaller:
            is_smaller = False
            for candidate in _smaller(cut, failure):
                found = self.grower.expected(candidate) and self.failure(candidate)
                if found and found.stage == failure.stage:
                    cut, failure, is_smaller = candidate, found, True
                    break
        return cut, failure


def _smaller(cut, failure):
    outputs, half = cut.outputs, len(cut.outputs) // 2
    if half:
        wrong = tuple(x for x in outputs if x.name == failure.output)
        fewer = [outputs[:at] + outputs[at + 1 :] for at in range(len(outputs))]
        for part in filter(None, [wrong, outputs[:half], outputs[half:], *fewer]):
            yield Cut(part, cut.fed)
    if cut.dead:
        yield Cut(outputs, cut.fed)
    inner = dict.fromkeys(
        x for step in cut.walk()[1] for x in step.tensors if x.step and x not in cut.fed
    )
    for tensor in (x for x in reversed(inner) if x not in outputs):
        yield from [Cut((tensor,), cut.fed)] * (not half)
        yield Cut(outputs, cut.fed | {tensor})


def _difference(stage, cut, results, expected):
    for tensor, ours, theirs in zip(cut.outputs, results, expected, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            detail = f"{ours.dtype}{ours.shape}, not {theirs.dtype}{theirs.shape}"
            return Failure(stage, detail, tensor.name)
        wrong = ours != theirs
        if ours.dtype.kind == "f" and not tensor.is_exact:
            wrong = ~(np.abs(ours - theirs) <= TOLERANCE * np.abs(theirs).max(initial=1))
        if wrong.any():
            return Failure(stage, f"{ours[wrong][:4]}, not {theirs[wrong][:4]}", tensor.name)
    return None
