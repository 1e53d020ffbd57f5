"""From a planned Program to a bundle: the files of a compiled model, in memory."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tensorkiln import emit
from tensorkiln.base.dtypes import Array
from tensorkiln.caching.store import Files
from tensorkiln.cpu.emit.levels import LevelSources
from tensorkiln.device import Device
from tensorkiln.emit.packages import package_files
from tensorkiln.ops.movement import concrete
from tensorkiln.pipeline.callbacks import callbacks
from tensorkiln.pipeline.options import BuildOptions
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Buffer, Program
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.manifest import KernelInfo, Manifest, Platform, Report, TensorInfo
from tensorkiln.runtime.raw import allocate
from tensorkiln.toolchain import find_compiler, firmware


class Packager:
    def __init__(
        self, program: Program, device: Device, options: BuildOptions, stages: Stages
    ) -> None:
        self._program, self._device, self._options, self._stages = program, device, options, stages
        self._callbacks = callbacks(program, options.executor)
        self._sources = stages("emit", self._emitted, emit.Interface(program, device.target))
        self._interface = self._sources.interface

    def _emitted(self, interface: emit.Interface) -> emit.Sources:
        is_stepped = self._options.executor != "aot"
        return self._device.sources(interface, is_stepped, self._options.settings)

    def bundle(
        self,
        fired: Mapping[str, int],
        tuned_keys: Collection[str] | None = None,
        in_float: Sequence[str] = (),
        rounding: str | None = None,
    ) -> Bundle:
        weights = self._stages("write_weights", self._weights)
        library, files = self._stages("c_compiler", self._compiled, weights)
        manifest = self._manifest(self._report(fired, tuned_keys, in_float, rounding))
        return Bundle(manifest, library, files, weights, callbacks=self._callbacks)

    def _weights(self) -> Array:
        weights, done = allocate(self._interface.footprint.weight_bytes), 0
        for chunk in emit.weight_chunks(self._program, self._sources.weights_header, weights.size):
            weights.data[done : (done := done + len(chunk))] = chunk
        return weights

    def _compiled(self, weights: Array) -> tuple[bytes, dict[str, bytes]]:
        """The shared library, and the other files for C programs."""
        package, kind = self._options.package, self._options.library
        texts = self._sources.files | (package_files(package, self._interface) if package else {})
        files = {name: text.encode() for name, text in texts.items()}
        if kind == "source" or (kind == "shared" and self._interface.target.firmware):
            return b"", files
        name, compiler = self._interface.name, find_compiler(self._interface.target)
        inputs: Files = (
            {**files, f"{name}.weights": weights.data} if self._options.embed_weights else files
        )
        library = compiler.shared_library(name, inputs, self._sources.libraries)
        if kind == "static":
            return library, files | {f"lib{name}.a": compiler.static_library(name, inputs)}
        return library, files

    def _report(
        self,
        fired: Mapping[str, int],
        tuned_keys: Collection[str] | None,
        in_float: Sequence[str],
        rounding: str | None,
    ) -> Report:
        program, interface, sizes = self._program, self._interface, self._interface.footprint
        tunable = {x.key for x in program.calls if x.source.choices and tuned_keys is not None}
        hits = len(tunable.intersection(tuned_keys or ()))
        return Report(
            workspace_bytes=sizes.workspace_bytes,
            live_peak_bytes=sizes.live_peak_bytes,
            weight_bytes=sizes.weight_bytes,
            stages=self._stages.seconds,
            kernels=tuple(KernelInfo(x.name, x.key, x.ops, x.backend) for x in program.calls),
            rules=dict(fired),
            pools={each.pool.name: each.nbytes for each in program.pools},
            precision=self._device.precision,
            tuning_hits=hits,
            tuning_misses=len(tunable) - hits,
            float_layers=tuple(in_float),
            rounding=rounding,
            **firmware.measure(interface.target, interface.name, self._sources.files),
        )

    def _manifest(self, report: Report) -> Manifest:
        program, target, settings = self._program, self._interface.target, self._options.settings
        return Manifest(
            name=self._interface.name,
            platform=Platform(target.name, *target.platform, tuple(sorted(target.features))),
            inputs=tuple(_info(x, program.quantisation.get(x.name)) for x in program.inputs),
            outputs=tuple(_info(x, program.quantisation.get(x.name)) for x in program.outputs),
            report=report,
            parameters=tuple(
                (_info(x), concrete([program.offsets[x]])[0]) for x in program.parameters
            ),
            has_state=bool(program.reset or program.draws or program.caches),
            has_cache=bool(program.caches),
            has_built_in_weights=bool(target.firmware) or settings.embeds_weights,
            executor=self._options.executor,
            table=self._sources.table,
            metadata=program.metadata,
            flushes_denormals=settings.flushes_denormals,
            state_bytes=self._interface.state_bytes,
        )


class LevelPackager(Packager):
    """For the most portable level, whose library and weights hold the better levels too."""

    def __init__(
        self,
        program: Program,
        device: Device,
        options: BuildOptions,
        stages: Stages,
        better: Sequence[tuple[emit.Interface, Bundle]],
    ) -> None:
        self._better = better
        super().__init__(program, device, options, stages)

    def _emitted(self, interface: emit.Interface) -> emit.Sources:
        sources = LevelSources([interface, *(x for x, _ in self._better)], self._options.settings)
        self._starts = tuple(sources.starts[1:])
        return sources

    def _weights(self) -> Array:
        weights = super()._weights()
        for start, (_, level) in zip(self._starts, self._better):
            weights[start : start + level.weights.size] = level.weights
        return weights

    def _manifest(self, report: Report) -> Manifest:
        return replace(super()._manifest(report), level_starts=self._starts)


def _info(buffer: Buffer, quantisation: tuple[float, int] | None = None) -> TensorInfo:
    return TensorInfo(
        buffer.name,
        buffer.dtype,
        tuple(x if isinstance(x, int) else str(x) for x in buffer.shape),
        quantisation,
    )
