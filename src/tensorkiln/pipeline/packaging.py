"""The parts of a bundle that are not code."""

import mmap
import tempfile
from typing import IO, Any

from tensorkiln import emit, host
from tensorkiln.errors import storage
from tensorkiln.loop import Buffer
from tensorkiln.loop.steps import Draw, walk
from tensorkiln.ops.movement import concrete
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.bundle import map_file
from tensorkiln.runtime.manifest import KernelInfo, Manifest, Platform, Report, TensorInfo
from tensorkiln.toolchain.cache import cache_folder


def map_weights(interface: emit.Interface) -> mmap.mmap:
    """They go to a file without a name, which disappears with the model."""
    advice = "Free some space, or point TENSORKILN_CACHE at a larger disk."
    with storage("write the packed weights", advice), _unnamed_file() as file:
        file.writelines(emit.weight_chunks(interface.program, interface.footprint.weight_bytes))
        file.flush()
        return map_file(file)


def _unnamed_file() -> IO[bytes]:
    """The cache comes first, since the temporary folder is often small or held in memory."""
    try:
        return tempfile.TemporaryFile(dir=cache_folder())
    except OSError:
        return tempfile.TemporaryFile()


def describe(
    interface: emit.Interface,
    executor: str,
    table: dict[str, Any] | None,
    stages: Stages,
    firmware: dict[str, int],
) -> Manifest:
    program, target, sizes = interface.program, interface.target, interface.footprint
    architecture = target.architecture or host.architecture()
    system = host.system() if architecture == host.architecture() else "linux"
    kernels = tuple(KernelInfo(call.name, call.key, call.ops) for call in program.calls)
    return Manifest(
        interface.name,
        Platform(target.name, system, architecture, target.features),
        tuple(_info(x, program.quantisation.get(x.name)) for x in program.inputs),
        tuple(_info(x, program.quantisation.get(x.name)) for x in program.outputs),
        Report(
            sizes.workspace_bytes,
            sizes.live_peak_bytes,
            sizes.weight_bytes,
            stages.seconds,
            kernels,
            dict(stages.log.fired),
            {each.pool.name: each.nbytes for each in program.pools},
            **firmware,
        ),
        tuple(
            (_info(buffer), concrete([program.offsets[buffer]])[0]) for buffer in program.parameters
        ),
        bool(program.reset) or any(isinstance(step, Draw) for step in walk(program.steps)),
        bool(target.firmware_flags),
        executor,
        table,
    )


def _info(buffer: Buffer, quantisation: tuple[float, int] | None = None) -> TensorInfo:
    return TensorInfo(
        buffer.name,
        buffer.dtype,
        tuple(x if isinstance(x, int) else str(x) for x in buffer.shape),
        quantisation,
    )
