"""An NVIDIA GPU as a device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorkiln.base.narrow import HALVES
from tensorkiln.codegen.fuse import fuse
from tensorkiln.cuda.emit.source import CudaSources
from tensorkiln.cuda.kernels import ANCHORS, generate
from tensorkiln.cuda.passes.find_attention import find_attention
from tensorkiln.cuda.passes.keys_by_position import keys_by_position
from tensorkiln.cuda.passes.pack_weights import pack_weights
from tensorkiln.cuda.staging import with_transfers
from tensorkiln.emit import Interface, Settings, Sources
from tensorkiln.graph import Graph, GraphPass
from tensorkiln.portable.combine_parallel import COMBINE_PARALLEL
from tensorkiln.portable.expand_conv_transpose import expand_conv_transpose
from tensorkiln.portable.fold_scale_axis import fold_scale_axis
from tensorkiln.portable.loops import hoist
from tensorkiln.portable.spell_narrow_casts import spell_narrow_casts
from tensorkiln.program import Generated, Program, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target


@dataclass(frozen=True)
class Cuda:
    target: Target
    precision: str
    alignment = 256

    @property
    def passes(self) -> Sequence[GraphPass]:
        return (
            fold_scale_axis(must_keep=lambda _: False),
            *COMBINE_PARALLEL,
            expand_conv_transpose,
            keys_by_position,
            find_attention,
            pack_weights(self.precision),
            spell_narrow_casts(HALVES.values()),
            hoist,
            fuse(ANCHORS.of),
        )

    def with_precision(self, precision: str) -> "Cuda":
        return replace(self, precision=precision)

    def kernel(self, body: Graph, sizes: Sequence[Symbol], schedule: Schedule) -> Generated:
        return generate(body, sizes, self.target, self.precision, schedule)

    def arranged(self, program: Program) -> Program:
        return with_transfers(program)

    def sources(self, interface: Interface, is_stepped: bool, settings: Settings) -> Sources:
        return CudaSources(interface, is_stepped, settings)
