"""The whole way through, in order."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from tensorkiln import cpu, memory, ops, passes
from tensorkiln.cpu.emit.levels import can_share_a_header
from tensorkiln.device import Device
from tensorkiln.emit import Interface
from tensorkiln.errors import OptionError
from tensorkiln.graph import Graph, Pass, PassContext, RuleLog
from tensorkiln.graph.passes import Subject
from tensorkiln.lower import lower
from tensorkiln.offload import find_backends
from tensorkiln.offload.partition import partition
from tensorkiln.pipeline.admission import require_possible_sizes, require_static
from tensorkiln.pipeline.fitting import fitted
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.packaging import LevelPackager, Packager
from tensorkiln.pipeline.reading import read
from tensorkiln.pipeline.records import Database
from tensorkiln.pipeline.stages import Stages
from tensorkiln.portable import PORTABLE
from tensorkiln.portable.combine_parallel import COMBINE_PARALLEL
from tensorkiln.portable.common_subexpressions import merge_common_subexpressions
from tensorkiln.portable.expand_conv_transpose import expand_conv_transpose
from tensorkiln.portable.fold_scale_axis import fold_scale_axis
from tensorkiln.portable.quantise_weights import WEIGHTS, with_activations, with_quantised_weights
from tensorkiln.portable.simplify import simplify
from tensorkiln.program import Program, Schedule
from tensorkiln.quantising.calibration import Calibration
from tensorkiln.quantising.int8 import Int8
from tensorkiln.runtime import Model
from tensorkiln.runtime.bundle import Bundle


class Build:
    """One model for one device. Each stage is made from the one above when it is first used."""

    def __init__(self, source: Any, options: Options, device: Device, stages: Stages) -> None:
        self.source, self.options, self._device, self.stages = source, options, device, stages
        self.backends = [x.with_precision(device.precision) for x in find_backends(options.offload)]
        self.policy = memory.Policy.of(
            options.pools, options.planner, options.io_in_workspace, device.alignment
        )
        self.schedules = self._tuned_schedules()
        self._context = PassContext(RuleLog(frozenset(options.disable)), options.rules)

    def _for_level(self, device: Device) -> "Build":
        """A build for another level of the target, which starts from the same graph."""
        graph = self.graph
        level = Build(self.source, self.options, device, self.stages.for_level(device.target.name))
        level.graph, level.int8 = graph, self.int8
        return level

    @cached_property
    def graph(self) -> Graph:
        is_firmware = bool(self._device.target.firmware)
        graph = self.stages("import", read, self.source, self.options, self.backends, is_firmware)
        require_possible_sizes(graph)
        if self._device.target.gpu and any(isinstance(x.op, ops.Extern) for x in graph.all_nodes()):
            raise OptionError("a custom operator in C runs on a CPU. Choose such a target.")
        if self.options.executor == "graph":
            require_static(graph, "use the graph executor", "use --executor aot")
        for each in (each for each in self.backends if not each.takes_symbolic_sizes):
            require_static(graph, f"be offloaded to {each.name}", "leave --offload out")
        return graph

    @cached_property
    def device(self) -> Device:
        """A model in bfloat16 needs no option to be multiplied in that."""
        own = self.graph.precision
        return self._device if own == "float32" else self._device.with_precision(own)

    @cached_property
    def portable(self) -> Graph:
        return self._through(PORTABLE, self.graph)

    @cached_property
    def int8(self) -> Int8 | None:
        return (
            self.stages("calibrate", self._planned_int8, self.portable)
            if self.options.quantize == "int8"
            else None
        )

    @cached_property
    def fused(self) -> Graph:
        graph = self.portable
        if self.int8:
            graph = self.stages("quantize", self._with_int8, self.int8)
        elif quantize := self.options.quantize:
            graph = self.stages("quantize", with_quantised_weights, graph, WEIGHTS[quantize])
        if activations := self.options.activations:
            graph = self.stages("activations", with_activations, graph, activations)
        if self.backends:
            graph = self.stages("offload", partition, graph, self.backends, self.device.target)
        graph = self._through(self.device.passes, graph)
        if isinstance(self.device, cpu.Small) and self._may_chain:
            graph = self.stages("chain_layers", fitted, graph, self.policy, self._workspace_of)
        return graph

    @property
    def _may_chain(self) -> bool:
        return "chain_layers" not in self.options.disable and self.options.executor != "vm"

    def _workspace_of(self, fused: Graph) -> int:
        trial = Build(self.source, self.options, self._device, Stages())
        trial.graph, trial.fused = self.graph, fused
        return memory.footprint(trial.program).workspace_bytes or 0

    @cached_property
    def program(self) -> Program:
        """Lowered, and with its memory planned."""
        program = self.stages("lower", lower, self.fused, self.device, self.schedules)
        if self.policy.io_in_workspace:
            program = self.stages("io_in_workspace", memory.with_io_in_workspace, program)
        program = self._through([passes.remove_reshapes], program)
        return self._planned(self.stages("arrange", self.device.arranged, program))

    @cached_property
    def bundle(self) -> Bundle:
        return self.packaged(self.options)

    def packaged(self, options: Options) -> Bundle:
        """The same program can be given another executor or kind of library."""
        return self._bundled(Packager(self.program, self.device, options, self.stages))

    def with_levels(self, devices: Sequence[Device]) -> Bundle:
        """With builds for these better levels. Where it can, its own library chooses among all."""
        levels = list(map(self._for_level, devices))
        own, *better = (Interface(each.program, each.device.target) for each in (self, *levels))
        bundles = tuple(each.bundle for each in levels)
        if self.options.executor != "aot" or not can_share_a_header([own, *better]):
            return replace(self.bundle, levels=bundles)
        parts = self.program, self.device, self.options, self.stages
        return replace(
            self._bundled(LevelPackager(*parts, list(zip(better, bundles)))), levels=bundles
        )

    def _bundled(self, packager: Packager) -> Bundle:
        in_float = [str(x.node.origin) for x in self.int8.in_float] if self.int8 else []
        return packager.bundle(
            self._context.log.fired, self.schedules, in_float, self.graph.rounding
        )

    def in_float32(self, graph: Graph) -> Model:
        """For measuring on this machine what lower precision does."""
        options = Options(seed=0)
        bundle = Build(
            replace(graph, precision="float32"), options, options.devices()[0], Stages()
        ).bundle
        return Model(bundle, self.options.threads)

    def _planned_int8(self, graph: Graph) -> Int8:
        """Scales are folded and products combined first, which only floats allow."""
        saves_memory = isinstance(self._device, cpu.Small)
        combining = () if saves_memory else COMBINE_PARALLEL
        for each in (fold_scale_axis(lambda _: False), *combining, expand_conv_transpose):
            graph = graph if each.name in self.options.disable else each(graph, self._context)
        samples = (
            None if self.options.calibration is None else Calibration.of(self.options.calibration)
        )
        return Int8.planned(graph, samples, saves_memory, self.in_float32)

    def _with_int8(self, int8: Int8) -> Graph:
        return merge_common_subexpressions(simplify(int8.quantised()))

    def _through(self, chosen: Iterable[Pass[Subject]], subject: Subject) -> Subject:
        for each in chosen:
            if each.name not in self.options.disable:
                subject = self.stages(each.name, each.run, subject, self._context)
        return subject

    def _planned(self, program: Program) -> Program:
        has_workspace = self.options.executor != "vm"
        try:
            program = self.stages(
                "plan_memory", memory.plan_memory, program, has_workspace, self.policy
            )
            self.stages("check_plan", memory.check_plan, program)
        except memory.PlanFault as fault:
            if self.policy.has_own_planner:
                raise OptionError(f"the planner's plan is unsound: {fault}.") from None
            raise
        return program

    def _tuned_schedules(self) -> Mapping[str, Schedule] | None:
        """By the keys of kernels. Further instructions leave most kernels as they were tuned."""
        if self.options.tuning is None:
            return None
        with Database.open(self.options.tuning) as database:
            names = *self._device.target.extends, self._device.target.name
            return {key: x for name in names for key, x in database.schedules(name).items()}
