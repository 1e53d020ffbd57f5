"""`tensorkiln.compile`."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike
from onnx import ModelProto

from tensorkiln import passes
from tensorkiln.base import host
from tensorkiln.errors import OptionError
from tensorkiln.frontends.formats import exported
from tensorkiln.frontends.onnx.importer import import_onnx
from tensorkiln.frontends.tflite import from_tflite, is_tflite
from tensorkiln.graph import Graph, Rule, RuleLog
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.memory import MemoryPool, OwnPlanner, PlanFault
from tensorkiln.offload import Backend
from tensorkiln.pipeline.admission import require_possible_sizes, require_static
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.order import Recipe, assemble, optimise, plan
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Program
from tensorkiln.runtime.model import Model

_COSTLY_IN_MEMORY = ("winograd", *(name for name in passes.OPTIONAL if name.startswith("combine_")))
_DEFAULT_ROUNDING = "litert"


def compile(
    source: Any,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    freeze_params: bool | None = None,
    target: str | Sequence[str] = "native",
    executor: str = "aot",
    threads: int | None = None,
    name: str | None = None,
    disable: Collection[str] = (),
    rules: Sequence[Rule] = (),
    goal: str | None = None,
    pools: Sequence[MemoryPool | Mapping[str, Any]] = (),
    planner: str | OwnPlanner = "hill_climb",
    io_in_workspace: bool = False,
    rounding: str | None = None,
    outputs: Sequence[str] | None = None,
    system: str | None = None,
    library: str = "shared",
    embed_weights: bool = False,
    offload: str | Backend | Sequence[str | Backend] = (),
    tuning: str | os.PathLike[str] | None = None,
    seed: int | None = None,
    flush_denormals: bool = False,
) -> Model:
    """Compile a model to native code.

    Args:
        source: a model's path or `hf://` address; the bytes of an ONNX or TFLite file; an
            `onnx.ModelProto`, an `ExportedProgram`, a TensorFlow or Keras model, or a `Graph`.
        shapes: input name to shape; an entry is a size or the name of a dimension.
        dims: the name of a dimension to its size, or to inclusive bounds. Others stay symbolic.
        constants: input name to a value that is fixed now.
        freeze_params: `False` lets `set_params` replace an ONNX model's initializers.
        target: `native`, `generic`, or one such as `x86-64-v3`, `aarch64` or `cortex-m4`.
            With several levels of one architecture, the best that a CPU runs is chosen at load.
        executor: `aot` is one native call for a run; `graph` and `vm` step from Python.
        threads: how many work on a run. By default, the CPUs that this process may use.
        name: the prefix of files and C symbols. By default it comes from the file's name.
        disable: the names of passes (`passes.OPTIONAL`) and rules (`passes.RULES`) to leave out.
        rules: rewrites of your own, made with `passes.rule`, for `simplify` to apply.
        goal: `speed` or `memory`. By default, `memory` for a microcontroller.
        pools: the memories to spread the workspace and the weights over.
        planner: `greedy_by_size`, `greedy_by_conflicts`, `hill_climb` or a function.
        io_in_workspace: whether inputs and outputs share the workspace with all else.
        rounding: whose integer arithmetic a TFLite model follows: `litert`, the default, or
            `tflite-micro`.
        outputs: the tensors to give in place of the file's outputs. Inner ones will do.
        system: `linux`, `macos` or `windows`, to build for another than this machine's.
        library: `static` adds a static library to the shared one; `source` builds neither.
        embed_weights: whether the libraries hold the weights.
        offload: external back ends, by name or as objects.
        tuning: the path of a database that `tune` wrote.
        seed: for the random operators that have none. By default each loaded model draws one.
        flush_denormals: whether kernels take floats below the normal range for zero.
    """
    given = dict(locals())
    return compile_with(given.pop("source"), Options(**given), Stages())


@host.default_arithmetic()
def compile_with(source: Any, options: Options, stage: Stages) -> Model:
    recipes = options.recipes()
    graph = imported(source, options, recipes[0], stage)
    stages = [stage, *(stage.for_level(each.target.name) for each in recipes[1:])]
    first, *better = (assemble(planned(graph, options, *x), *x) for x in zip(recipes, stages))
    return Model(replace(first, levels=tuple(better)), options.threads)


def imported(source: Any, options: Options, recipe: Recipe, stage: Stages) -> Graph:
    graph = stage("import", _graph, source, options, recipe)
    graph = replace(graph, name=options.name or graph.name)
    require_possible_sizes(graph)
    if options.executor == "graph":
        require_static(graph, "use the graph executor", "use --executor aot")
    if recipe.backends:
        require_static(graph, "be offloaded", "leave --offload out")
    return graph


def optimised(graph: Graph, options: Options, recipe: Recipe, stage: Stages) -> Graph:
    disabled = [*options.disable, *_COSTLY_IN_MEMORY * recipe.target.saves_memory]
    stage.log = RuleLog(frozenset(disabled))
    return optimise(graph, recipe, stage)


def planned(graph: Graph, options: Options, recipe: Recipe, stage: Stages) -> Program:
    try:
        return plan(optimised(graph, options, recipe, stage), recipe, stage)
    except PlanFault as fault:
        if recipe.policy.has_own_planner:
            raise OptionError(f"the planner's plan is unsound: {fault}.") from None
        raise


def _graph(source: Any, options: Options, recipe: Recipe) -> Graph:
    graph = (
        _narrowed(source, options) if isinstance(source, Graph) else _read(source, options, recipe)
    )
    if options.rounding not in (None, graph.rounding or _DEFAULT_ROUNDING):
        raise OptionError(
            f"rounding {options.rounding!r} applies while a TFLite file is read. "
            "Give it with that file, or to from_tflite; leave it out for any other model."
        )
    return graph


def _narrowed(graph: Graph, options: Options) -> Graph:
    """What the options can still change once a model has been read."""
    if options.outputs is not None:
        raise OptionError("a Graph has lost its inner names. Give `outputs` to its frontend.")
    if options.keeps_parameters and not graph.parameters():
        raise OptionError("this Graph's weights are frozen. Give `freeze_params` to from_onnx.")
    frozen = graph.parameters() if options.freeze_params else []
    constants = {**{each.label: each.evaluate() for each in frozen}, **(options.constants or {})}
    if not (options.shapes or options.dims or constants):
        return graph
    return passes.dynamic_to_static(
        graph.specialize(options.shapes, options.dims).freeze(constants)
    )


def _read(source: Any, options: Options, recipe: Recipe) -> Graph:
    file, shapes, constants = exported(source), options.shapes or {}, options.constants or {}
    dims, outputs, freezes = file.dims(options.dims), options.outputs, not options.keeps_parameters
    if is_tflite(file.source) and not isinstance(file.source, ModelProto):
        if not freezes:
            raise OptionError("a TFLite model's weights are constants. Leave `freeze_params` out.")
        return from_tflite(
            file.source,
            shapes=shapes,
            dims=dims,
            constants=constants,
            rounding=options.rounding or _DEFAULT_ROUNDING,
            outputs=outputs,
        )
    adopt = next((each.adopt for each in recipe.backends if each.adopt), None)
    graph = import_onnx(file.source, shapes, dims, constants, freezes, outputs, adopt)
    return replace(graph, name=file.name or graph.name)
