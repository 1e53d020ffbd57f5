"""The whole way through, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tensorkiln import emit, memory, passes
from tensorkiln.cpu.kernels import Schedule
from tensorkiln.graph import Graph, Rule
from tensorkiln.lower import lower
from tensorkiln.offload import Backend
from tensorkiln.offload.partition import partition
from tensorkiln.pipeline import packaging
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Program
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.targets import Target


@dataclass(frozen=True)
class Recipe:
    target: Target
    executor: str = "aot"
    rules: Sequence[Rule] = ()
    backends: Sequence[Backend] = ()
    schedules: Mapping[str, Schedule] | None = None
    """By the keys of kernels."""
    policy: memory.Policy = field(default_factory=memory.Policy)
    library: str = "shared"
    settings: emit.Settings = field(default_factory=emit.Settings)


def build(graph: Graph, recipe: Recipe, stage: Stages) -> Bundle:
    return assemble(plan(optimise(graph, recipe, stage), recipe, stage), recipe, stage)


def optimise(graph: Graph, recipe: Recipe, stage: Stages) -> Graph:
    target, optional, log = recipe.target, stage.optional, stage.log
    graph = stage("integer_products", passes.integer_products, graph, log)
    graph = optional(passes.fold_constants, graph, log)
    graph = optional(passes.layout, graph, log)
    graph = optional(passes.simplify, graph, log, recipe.rules)
    graph = optional(passes.matmul_to_dense, graph, log)
    graph = optional(passes.merge_common_subexpressions, graph, log)
    if recipe.backends:
        graph = stage("offload", partition, graph, recipe.backends)
    graph = optional(passes.fold_scale_axis, graph, log)
    graph = optional(passes.combine_parallel_dense, graph, log)
    graph = optional(passes.combine_parallel_conv, graph, log)
    graph = optional(passes.combine_parallel_batch_matmul, graph, log)
    graph = stage("expand_conv_transpose", passes.expand_conv_transpose, graph)
    graph = optional(passes.winograd, graph, target, log)
    graph = stage("pack_weights", passes.pack_weights, graph, target)
    graph = stage("spell_narrow_casts", passes.spell_narrow_casts, graph)
    graph = optional(passes.concat_in_place, graph, target, log)
    return stage("fuse", passes.fuse, graph)


def plan(fused: Graph, recipe: Recipe, stage: Stages) -> Program:
    program, policy = stage("lower", lower, fused, recipe.target, recipe.schedules), recipe.policy
    if policy.io_in_workspace:
        program = stage("io_in_workspace", memory.with_io_in_workspace, program)
    program = stage.optional(memory.remove_reshapes, program)
    if recipe.target.saves_memory:
        program = stage("reorder", memory.reorder, program)
    program = stage("plan_memory", memory.plan_memory, program, recipe.executor != "vm", policy)
    stage("check_plan", memory.check_plan, program)
    return program


def assemble(program: Program, recipe: Recipe, stage: Stages) -> Bundle:
    callbacks = packaging.callbacks(program, recipe.executor)
    interface = emit.Interface(program, recipe.target)
    sources = stage("emit", emit.Sources, interface, recipe.executor != "aot", recipe.settings)
    weights = stage("write_weights", packaging.packed_weights, interface, sources)
    embedded = weights if recipe.settings.embeds_weights else None
    library, files = stage(
        "c_compiler", packaging.compiled, interface, sources, embedded, recipe.library
    )
    manifest = packaging.describe(
        interface, sources, recipe.executor, recipe.settings, recipe.schedules, stage
    )
    return Bundle(manifest, library, files, weights, callbacks=callbacks)
