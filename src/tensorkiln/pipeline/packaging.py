"""From a planned Program to the parts of a bundle."""

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from tensorkiln import emit
from tensorkiln.base.dtypes import Array
from tensorkiln.errors import OptionError
from tensorkiln.ops.movement import concrete
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Buffer, Call, Program
from tensorkiln.runtime.manifest import KernelInfo, Manifest, Platform, Report, TensorInfo
from tensorkiln.runtime.raw import allocate, array_at
from tensorkiln.toolchain import find_compiler, firmware
from tensorkiln.toolchain.cache import Files


def packed_weights(interface: emit.Interface, sources: emit.Sources) -> Array:
    weights, done = allocate(interface.footprint.weight_bytes), 0
    for chunk in emit.weight_chunks(interface.program, sources.weights_header, weights.size):
        weights.data[done : (done := done + len(chunk))] = chunk
    return weights


def compiled(
    interface: emit.Interface, sources: emit.Sources, embedded: Array | None, kind: str
) -> tuple[bytes, dict[str, bytes]]:
    """The shared library, and the other files for C programs."""
    name, files = interface.name, {name: text.encode() for name, text in sources.files.items()}
    if kind == "source":
        return b"", files
    compiler = find_compiler(interface.target)
    inputs: Files = files if embedded is None else {**files, f"{name}.weights": embedded.data}
    library = compiler.shared_library(name, inputs, interface.program.libraries)
    archive = {f"lib{name}.a": compiler.static_library(name, inputs)} if kind == "static" else {}
    return library, files | archive


def callbacks(program: Program, executor: str) -> dict[int, Callable[[Sequence[int]], None]]:
    calls = {at: call for at, call in enumerate(program.calls) if call.callback}
    if calls and executor != "vm":
        backend = next(iter(calls.values())).backend
        raise OptionError(f"the back end {backend} runs in Python. Use the executor vm.")
    return {at: partial(_call_back, call) for at, call in calls.items()}


def _call_back(call: Call, addresses: Sequence[int]) -> None:
    assert call.callback
    values = zip(addresses, (*call.source.body.inputs, *call.source.body.outputs))
    arrays = [array_at(address, x.dtype, concrete(x.shape)) for address, x in values]
    inputs, outputs = arrays[: len(call.inputs)], arrays[len(call.inputs) :]
    for array in inputs:
        array.flags.writeable = False
    results = list(map(np.asarray, call.callback(*inputs)))
    given, wanted = ([f"{x.dtype}{list(x.shape)}" for x in side] for side in (results, outputs))
    if given != wanted:
        raise OptionError(f"the back end {call.backend} must return {wanted}, not {given}.")
    for output, result in zip(outputs, results):
        output[...] = result


def describe(
    interface: emit.Interface,
    sources: emit.Sources,
    executor: str,
    settings: emit.Settings,
    schedules: Collection[str] | None,
    stages: Stages,
) -> Manifest:
    program, target, sizes = interface.program, interface.target, interface.footprint
    tunable = {call.key for call in program.calls if call.source.choices and schedules is not None}
    hits = len(tunable.intersection(schedules or ()))
    report = Report(
        sizes.workspace_bytes,
        sizes.live_peak_bytes,
        sizes.weight_bytes,
        stages.seconds,
        tuple(KernelInfo(x.name, x.key, x.ops, x.backend) for x in program.calls),
        dict(stages.log.fired),
        {each.pool.name: each.nbytes for each in program.pools},
        tuning_hits=hits,
        tuning_misses=len(tunable) - hits,
        **firmware.measure(target, interface.name, sources.files),
    )
    return Manifest(
        interface.name,
        Platform(target.name, *target.platform, target.features),
        tuple(_info(x, program.quantisation.get(x.name)) for x in program.inputs),
        tuple(_info(x, program.quantisation.get(x.name)) for x in program.outputs),
        report,
        tuple((_info(x), concrete([program.offsets[x]])[0]) for x in program.parameters),
        bool(program.reset or program.draws),
        bool(target.firmware_flags) or settings.embeds_weights,
        executor,
        sources.table,
        program.metadata,
        settings.flushes_denormals,
        interface.state_bytes,
    )


def _info(buffer: Buffer, quantisation: tuple[float, int] | None = None) -> TensorInfo:
    return TensorInfo(
        buffer.name,
        buffer.dtype,
        tuple(x if isinstance(x, int) else str(x) for x in buffer.shape),
        quantisation,
    )
