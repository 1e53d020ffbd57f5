"""The whole way through, in order."""

from collections.abc import Sequence

from tensorkiln import emit, memory, passes
from tensorkiln.graph import Graph, Rule
from tensorkiln.lower import lower
from tensorkiln.pipeline.packaging import describe, map_weights
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.toolchain import Compiler, firmware


def build(
    graph: Graph,
    compiler: Compiler,
    executor: str,
    stage: Stages,
    rules: Sequence[Rule] = (),
    policy: memory.Policy | None = None,
) -> Bundle:
    target, optional, log = compiler.target, stage.optional, stage.log
    policy = policy or memory.Policy()

    graph = stage("integer_products", passes.integer_products, graph, log)
    graph = optional(passes.fold_constants, graph, log)
    graph = optional(passes.layout, graph, log)
    graph = optional(passes.simplify, graph, log, rules)
    graph = optional(passes.matmul_to_dense, graph, log)
    graph = optional(passes.merge_common_subexpressions, graph, log)
    graph = optional(passes.fold_scale_axis, graph, log)
    graph = optional(passes.combine_parallel_dense, graph, log)
    graph = optional(passes.combine_parallel_conv, graph, log)
    graph = optional(passes.combine_parallel_batch_matmul, graph, log)
    graph = stage("expand_conv_transpose", passes.expand_conv_transpose, graph)
    graph = optional(passes.winograd, graph, target, log)
    graph = stage("pack_weights", passes.pack_weights, graph, target)
    graph = stage("spell_narrow_casts", passes.spell_narrow_casts, graph)
    graph = optional(passes.concat_in_place, graph, target, log)
    graph = stage("fuse", passes.fuse, graph)

    program = stage("lower", lower, graph, target)
    if policy.io_in_workspace:
        program = stage("io_in_workspace", memory.with_io_in_workspace, program)
    program = optional(memory.remove_reshapes, program)
    if target.saves_memory:
        program = stage("reorder", memory.reorder, program)
    program = stage("plan_memory", memory.plan_memory, program, executor != "vm", policy)
    stage("check_plan", memory.check_plan, program)

    interface = emit.Interface(program, target)
    sources = stage("emit", emit.Sources, interface, executor != "aot")
    library = stage("c_compiler", compiler.shared_library, interface.name, sources.files)
    sizes = firmware.measure(target, interface.name, sources.files)
    weights = stage("write_weights", map_weights, interface)

    files = {name: text.encode() for name, text in sources.files.items()}
    return Bundle(
        describe(interface, executor, sources.table, stage, sizes), library, files, weights
    )
