"""The whole way through, in order."""

from tensorkiln import emit, memory, passes
from tensorkiln.graph import Graph
from tensorkiln.lower import lower
from tensorkiln.pipeline.packaging import describe, map_weights
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.toolchain import Compiler


def build(graph: Graph, compiler: Compiler, executor: str, stage: Stages) -> Bundle:
    target = compiler.target

    graph = stage("fold_constants", passes.fold_constants, graph)
    graph = stage("simplify", passes.simplify, graph)
    graph = stage("matmul_to_dense", passes.matmul_to_dense, graph)
    graph = stage("common_subexpressions", passes.merge_common_subexpressions, graph)
    graph = stage("pack_weights", passes.pack_weights, graph, target)
    graph = stage("fuse", passes.fuse, graph)

    program = stage("lower", lower, graph, target)
    program = stage("remove_reshapes", memory.remove_reshapes, program)
    program = stage("plan_memory", memory.plan_memory, program, executor != "vm")
    stage("check_plan", memory.check_plan, program)

    interface = emit.Interface(program, target)
    sources = stage("emit", emit.Sources, interface, executor != "aot")
    library = stage("c_compiler", compiler.shared_library, interface.name, sources.files)
    weights = stage("write_weights", map_weights, interface)

    files = {name: text.encode() for name, text in sources.files.items()}
    return Bundle(
        describe(interface, executor, sources.table, stage.seconds), library, files, weights
    )
