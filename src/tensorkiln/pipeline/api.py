"""`tensorkiln.compile` and its options."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike
from onnx import ModelProto

from tensorkiln import passes
from tensorkiln.errors import OptionError
from tensorkiln.frontends.onnx import Source, from_onnx
from tensorkiln.frontends.tflite import from_tflite, is_tflite
from tensorkiln.frontends.tflite.quantisation import ROUNDINGS
from tensorkiln.graph import Graph, Rule, RuleLog
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.memory import OwnPlanner, PlanFault, Policy, Pool
from tensorkiln.pipeline.admission import require_possible_sizes, require_static
from tensorkiln.pipeline.order import build
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.model import Model, thread_count
from tensorkiln.targets import find_target
from tensorkiln.toolchain import find_compiler

_COSTLY_IN_MEMORY = ("winograd", *(name for name in passes.OPTIONAL if name.startswith("combine_")))


def compile(
    source: Source | Graph,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    freeze_params: bool = True,
    target: str = "native",
    executor: str = "aot",
    threads: int | None = None,
    name: str | None = None,
    disable: Collection[str] = (),
    rules: Sequence[Rule] = (),
    goal: str | None = None,
    pools: Sequence[Pool | Mapping[str, Any]] = (),
    planner: str | OwnPlanner = "hill_climb",
    io_in_workspace: bool = False,
    rounding: str = "litert",
) -> Model:
    """Compile a model to native code.

    Args:
        source: an ONNX or TFLite file's path or bytes, an `onnx.ModelProto` or a `Graph`.
        shapes: input name to shape; an entry is a size or the name of a dimension.
        dims: the name of a dimension to its size, or to inclusive bounds. Others stay symbolic.
        constants: input name to a value that is fixed now.
        freeze_params: whether initializers are constants, or `set_params` may replace them.
        target: `native`, `generic`, or one such as `x86-64-v3`, `aarch64` or `cortex-m4`.
        executor: `aot` is one native call for a run; `graph` and `vm` step from Python.
        threads: how many work on a run. By default, the CPUs that this process may use.
        name: the prefix of files and C symbols. By default it comes from the file's name.
        disable: the names of passes (`passes.OPTIONAL`) and rules (`passes.RULES`) to leave out.
        rules: rewrites of your own, made with `passes.rule`, for `simplify` to apply.
        goal: `speed` or `memory`. By default, `memory` for a microcontroller.
        pools: the memories to spread the workspace and the weights over.
        planner: `greedy_by_size`, `greedy_by_conflicts`, `hill_climb` or a function.
        io_in_workspace: whether inputs and outputs share the workspace with all else.
        rounding: whose integer arithmetic a TFLite model follows, `litert` or `tflite-micro`.
    """
    options = Options(
        shapes,
        dims,
        constants,
        freeze_params,
        target,
        executor,
        threads,
        name,
        disable,
        rules,
        goal,
        pools,
        planner,
        io_in_workspace,
        rounding,
    )
    return compile_with(source, options, Stages())


@dataclass(frozen=True)
class Options:
    shapes: Shapes | None = None
    dims: Dims | None = None
    constants: Mapping[str, ArrayLike] | None = None
    freeze_params: bool = True
    target: str = "native"
    executor: str = "aot"
    threads: int | None = None
    name: str | None = None
    disable: Collection[str] = ()
    rules: Sequence[Rule] = ()
    goal: str | None = None
    pools: Sequence[Pool | Mapping[str, Any]] = ()
    planner: str | OwnPlanner = "hill_climb"
    io_in_workspace: bool = False
    rounding: str = "litert"

    def __post_init__(self) -> None:
        for option in ("shapes", "dims", "constants"):
            if not isinstance(getattr(self, option), Mapping | None):
                raise OptionError(f"{option} must be a dict with names as keys.")
        if self.executor not in ("aot", "graph", "vm"):
            raise OptionError(f"there is no executor {self.executor!r}. Use aot, graph or vm.")
        if self.name is not None and not re.fullmatch(
            r"[a-z][a-z0-9]*(_[a-z0-9]+)*", str(self.name)
        ):
            raise OptionError(
                f"name {self.name!r} must be a C name in lower case, such as 'my_model'."
            )
        if self.goal not in (None, "speed", "memory"):
            raise OptionError(f"there is no goal {self.goal!r}. Use speed or memory.")
        if self.rounding not in ROUNDINGS:
            raise OptionError(
                f"there is no rounding {self.rounding!r}. Use {' or '.join(ROUNDINGS)}."
            )
        self._check_rewrites()

    def _check_rewrites(self) -> None:
        if not (isinstance(self.rules, Sequence) and all(isinstance(x, Rule) for x in self.rules)):
            raise OptionError("rules must be a list of functions decorated with passes.rule(...).")
        if isinstance(self.disable, str) or not isinstance(self.disable, Collection):
            raise OptionError("disable must be a list of names, such as ['winograd'].")
        known = [*passes.OPTIONAL, *(each.name for each in (*passes.RULES, *self.rules))]
        for name in (name for name in self.disable if name not in known):
            raise OptionError(f"{name!r} is no pass or rule. `tensorkiln passes` lists them.")
        if self.rules and "simplify" in self.disable:
            raise OptionError("rules are applied by simplify. Leave that on, or give no rules.")


def compile_with(source: Source | Graph, options: Options, stage: Stages) -> Model:
    threads, target = thread_count(options.threads), find_target(options.target)
    if options.goal:
        target = replace(target, saves_memory=options.goal == "memory")
    alignment = 8 if target.saves_memory else 64
    policy = Policy.of(options.pools, options.planner, options.io_in_workspace, alignment)
    graph = stage("import", _graph, source, options)
    graph = replace(graph, name=options.name or graph.name)
    require_possible_sizes(graph)
    if options.executor == "graph":
        require_static(graph)
    stage.log = RuleLog(frozenset([*options.disable, *_COSTLY_IN_MEMORY * target.saves_memory]))
    try:
        bundle = build(graph, find_compiler(target), options.executor, stage, options.rules, policy)
    except PlanFault as fault:
        if policy.has_own_planner:
            raise OptionError(f"the planner's plan is unsound: {fault}.") from None
        raise
    return Model(bundle, threads)


def _graph(source: Source | Graph, options: Options) -> Graph:
    shapes, dims, constants = options.shapes, options.dims, options.constants
    if is_tflite(source) and not isinstance(source, Graph | ModelProto):
        return from_tflite(
            source, shapes=shapes, dims=dims, constants=constants, rounding=options.rounding
        )
    if not isinstance(source, Graph):
        frozen = options.freeze_params
        return from_onnx(
            source, shapes=shapes, dims=dims, constants=constants, freeze_params=frozen
        )
    if shapes or dims or constants:
        return passes.dynamic_to_static(source.specialize(shapes, dims).freeze(constants or {}))
    return source
