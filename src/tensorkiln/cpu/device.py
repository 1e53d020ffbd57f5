"""A CPU as a device, for each of the two goals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tensorkiln import memory
from tensorkiln.base.dtypes import FLOAT32, DType
from tensorkiln.base.narrow import FLOAT16, HALVES
from tensorkiln.codegen.fuse import fuse
from tensorkiln.cpu.emit.source import CpuSources
from tensorkiln.cpu.kernels import anchor_of, generate
from tensorkiln.cpu.passes.attend_in_place import attend_in_place
from tensorkiln.cpu.passes.concat_in_place import concat_in_place
from tensorkiln.cpu.passes.direct import direct_rules
from tensorkiln.cpu.passes.halves import half_type
from tensorkiln.cpu.passes.pack_weights import pack_weights
from tensorkiln.cpu.passes.round_products import Rounder
from tensorkiln.cpu.passes.thin_products import thin_products
from tensorkiln.cpu.passes.winograd import winograd
from tensorkiln.emit import Interface, Settings, Sources
from tensorkiln.graph import Graph, GraphPass
from tensorkiln.portable.combine_parallel import COMBINE_PARALLEL
from tensorkiln.portable.expand_conv_transpose import expand_conv_transpose
from tensorkiln.portable.fold_scale_axis import fold_scale_axis
from tensorkiln.portable.loops import hoist
from tensorkiln.portable.shuffles import absorb_shuffles
from tensorkiln.portable.spell_narrow_casts import spell_narrow_casts
from tensorkiln.program import Generated, Program, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target

_FOLD_SCALES = fold_scale_axis(must_keep=lambda product: half_type(product) is not None)


@dataclass(frozen=True)
class _Cpu:
    target: Target
    allowed: str = "float32"
    """The least precision."""

    @property
    def half(self) -> DType | None:
        """The type to which weights may be rounded."""
        half = HALVES.get(self.allowed)
        return half if half and self.target.product(FLOAT32, half) else None

    @property
    def precision(self) -> str:
        return self.allowed if self.half else "float32"

    @property
    def _narrow_casts(self) -> GraphPass:
        return spell_narrow_casts([FLOAT16] if "to_float16" in self.target.spellings else [])

    def with_precision(self, precision: str) -> Self:
        return replace(self, allowed=precision)

    def kernel(self, body: Graph, sizes: Sequence[Symbol], schedule: Schedule) -> Generated:
        return generate(body, sizes, self.target, schedule)

    def sources(self, interface: Interface, is_stepped: bool, settings: Settings) -> Sources:
        return CpuSources(interface, is_stepped, settings)


class Fast(_Cpu):
    """For the least time."""

    alignment = 64

    @property
    def precision(self) -> str:
        return self.allowed if Rounder(self.target, self.allowed).gain > 1 else super().precision

    @property
    def passes(self) -> Sequence[GraphPass]:
        rounder = Rounder(self.target, self.allowed)
        return (
            attend_in_place,
            _FOLD_SCALES,
            absorb_shuffles,
            *COMBINE_PARALLEL,
            expand_conv_transpose,
            winograd(self.target, rounder.gain),
            thin_products(self.target),
            rounder.as_pass,
            pack_weights(self.target, self.half),
            self._narrow_casts,
            hoist,
            concat_in_place(self.target),
            fuse(anchor_of),
        )

    def arranged(self, program: Program) -> Program:
        return program


class Small(_Cpu):
    """For the least memory."""

    alignment = 8

    @property
    def passes(self) -> Sequence[GraphPass]:
        return (
            attend_in_place,
            _FOLD_SCALES,
            expand_conv_transpose,
            pack_weights(self.target, self.half, first=direct_rules(self.target)),
            self._narrow_casts,
            concat_in_place(self.target),
            fuse(anchor_of, fuses_tables=True),
        )

    def arranged(self, program: Program) -> Program:
        return memory.reorder(program)
