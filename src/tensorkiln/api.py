"""`tensorkiln.compile`. It imports the compiler only if the cache lacks the build."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tensorkiln.caching.builds import built_once
from tensorkiln.locating import found
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.model import Model, thread_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from tensorkiln.graph import Rule
    from tensorkiln.graph.signature import Dims, Shapes
    from tensorkiln.memory import MemoryPool, OwnPlanner
    from tensorkiln.offload import Backend
    from tensorkiln.targets import Target


def compile(
    source: Any,
    *,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
    freeze_params: bool | None = None,
    target: str | Sequence[str] | Target = "native",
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
    precision: str = "float32",
    quantize: str | None = None,
    calibration: Iterable[Mapping[str, ArrayLike]] | None = None,
    activations: str | None = None,
    package: str | None = None,
    signature: str | None = None,
    custom: Mapping[str, str] | None = None,
) -> Model:
    """Compile a model to native code.

    Args:
        source: a model's file, folder or `hf://` address; the bytes of an ONNX or TFLite file; an
            `onnx.ModelProto`, an `ExportedProgram`, a TensorFlow or Keras model, or a `Graph`.
        shapes: input name to shape; an entry is a size or the name of a dimension.
        dims: the name of a dimension to its size, or to inclusive bounds. Others stay symbolic.
        constants: input name to a value that is fixed now.
        freeze_params: `False` lets `set_params` replace an ONNX model's initializers.
        target: `native`, `cuda`, or one such as `x86-64-v3`, `cuda-sm_90` or `cortex-m4`.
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
        rounding: whose integer arithmetic a TFLite model follows: `litert`, or `tflite-micro`,
            which is the default for a microcontroller.
        outputs: the tensors to give in place of the file's outputs. Inner ones will do.
        system: `linux`, `macos` or `windows`, to build for another than this machine's.
        library: `static` adds a static library to the shared one; `source` builds neither.
        embed_weights: whether the libraries hold the weights.
        offload: external back ends, by name or as objects.
        tuning: the path of a database that `tune` wrote.
        seed: for the random operators that have none. By default each loaded model draws one.
        flush_denormals: whether kernels take floats below the normal range for zero.
        precision: the least that the operands of products may have: `float32`, `tf32`, `float16`
            or `bfloat16`. A target may use more, and the report says what it used.
        quantize: `int8` multiplies bytes. `int4-weights` or `int8-weights` rounds only the weights
            of matrix products.
        calibration: typical inputs, from which `int8` takes its ranges. Without them, it finds the
            ranges in each run.
        activations: the least that the data of a product with quantised weights may have:
            `float32`, `int16` or `int8`. By default float32, or int16 if the file allows int8.
        package: `arduino`, `zephyr` or `esp-idf` lays firmware out for that framework.
        signature: which of a TFLite model's named signatures to compile.
        custom: the name of a TFLite model's custom operator to C source that defines it.
    """
    options = dict(locals())
    thread_count(threads)
    source = found(options.pop("source"))

    def build() -> Bundle:
        from tensorkiln.pipeline import Options, Stages, bundle_of

        return bundle_of(source, Options(**options), Stages())

    return Model(built_once(source, options, build), threads)
