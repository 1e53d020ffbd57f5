"""A CPU as a device, for each of the two goals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from tensorkiln import memory
from tensorkiln.base import narrow
from tensorkiln.base.dtypes import DType
from tensorkiln.codegen.fuse import fuse
from tensorkiln.codegen.loop import LoopKernel, Pointer
from tensorkiln.codegen.loop.statements import Verbatim, aligned
from tensorkiln.cpu.emit.kernels import kernel_source
from tensorkiln.cpu.kernels import anchor_of, generate
from tensorkiln.cpu.passes.concat_in_place import concat_in_place
from tensorkiln.cpu.passes.halves import half_type
from tensorkiln.cpu.passes.pack_weights import convolve_directly, pack_weights, pool_directly
from tensorkiln.cpu.passes.winograd import winograd
from tensorkiln.graph import Graph, GraphPass
from tensorkiln.ops import CCode
from tensorkiln.portable.combine_parallel import COMBINE_PARALLEL
from tensorkiln.portable.expand_conv_transpose import expand_conv_transpose
from tensorkiln.portable.fold_scale_axis import fold_scale_axis
from tensorkiln.portable.spell_narrow_casts import spell_narrow_casts
from tensorkiln.program import Generated, Kernel, KernelSource, Program, Schedule
from tensorkiln.symbolic import Symbol
from tensorkiln.targets import Target

_FOLD_SCALES = fold_scale_axis(must_keep=lambda product: half_type(product) is not None)


@dataclass(frozen=True)
class _Cpu:
    target: Target

    def kernel(self, body: Graph, sizes: Sequence[Symbol], schedule: Schedule) -> Generated:
        return generate(body, sizes, self.target, schedule)

    def external_kernel(self, region: Graph, code: CCode) -> Kernel:
        operands = _pointers("x", (value.dtype for value in region.inputs))
        return LoopKernel(
            inputs=operands + _pointers("w", (array.dtype for array in code.weights)),
            outputs=_pointers("y", (value.dtype for value in region.outputs)),
            body=(Verbatim(code.body),),
            scratch_bytes=aligned(code.scratch_bytes),
        )

    def source(
        self, kernels: Mapping[str, Kernel], on_indices: Callable[[str], str]
    ) -> KernelSource:
        return kernel_source(cast(Mapping[str, LoopKernel], kernels), self.target, on_indices)


class Fast(_Cpu):
    """For the least time."""

    alignment = 64

    @property
    def passes(self) -> Sequence[GraphPass]:
        return (
            _FOLD_SCALES,
            *COMBINE_PARALLEL,
            expand_conv_transpose,
            winograd(self.target),
            pack_weights(self.target),
            spell_narrow_casts,
            concat_in_place(self.target),
            fuse(anchor_of),
        )

    def ordered(self, program: Program) -> Program:
        return program


class Small(_Cpu):
    """For the least memory."""

    alignment = 8

    @property
    def passes(self) -> Sequence[GraphPass]:
        return (
            _FOLD_SCALES,
            expand_conv_transpose,
            pack_weights(self.target, first=[convolve_directly, pool_directly]),
            spell_narrow_casts,
            concat_in_place(self.target),
            fuse(anchor_of),
        )

    def ordered(self, program: Program) -> Program:
        return memory.reorder(program)


def _pointers(letter: str, dtypes: Iterable[DType]) -> tuple[Pointer, ...]:
    return tuple(Pointer(f"{letter}_{at}", narrow.storage(x)) for at, x in enumerate(dtypes))
