"""What the launches of one kernel share while they are generated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from tensorkiln.codegen.anchor import Anchors
from tensorkiln.codegen.context import KernelContext
from tensorkiln.cuda.kernel import GpuKernel, Launch
from tensorkiln.cuda.kernels.builder import BlockBuilder
from tensorkiln.errors import UnsupportedError
from tensorkiln.graph import Graph, Value
from tensorkiln.program import Generated, Schedule
from tensorkiln.symbolic import Dim, Symbol, interval
from tensorkiln.targets import Target

_MOST_PARAMETERS = 500
_MOST_PREFETCHED_BYTES = 16 << 20


class GpuContext(KernelContext):
    k: BlockBuilder

    def __init__(
        self,
        body: Graph,
        sizes: Sequence[Symbol],
        target: Target,
        precision: str,
        schedule: Schedule,
    ) -> None:
        super().__init__(body, target, schedule)
        assert target.gpu
        self.gpu, self.precision, self._sizes = target.gpu, precision, tuple(sizes)
        self._launches: list[Launch] = []
        if len(self.inputs) + len(sizes) > _MOST_PARAMETERS:
            raise UnsupportedError(
                f"{self.result.node.origin}: it has {len(self.inputs)} operands, and a GPU kernel "
                f"takes {_MOST_PARAMETERS} at most. Split it up, or compile for a CPU."
            )

    @contextmanager
    def launch(
        self, threads: int, wanted: Dim = 1, weights: Value | None = None
    ) -> Iterator[BlockBuilder]:
        self.k = k = BlockBuilder(threads)
        yield k
        k.report_faults()
        code = k.finish(list(self.inputs.values()), [self.output], self._sizes)
        fits = weights in self.inputs and interval(weights.type.nbytes)[1] <= _MOST_PREFETCHED_BYTES
        self._launches.append(
            Launch(
                code=code,
                threads=threads,
                shared=tuple(k.shared_arrays),
                shared_bytes=k.shared_bytes,
                maps=tuple(k.maps),
                wanted=wanted,
                prefetched=((self.inputs[weights], weights.type.nbytes),)
                if weights and fits
                else (),
            )
        )

    def generated(self) -> Generated:
        sizes = tuple(value.type.nbytes for value in (*self.inputs, self.result))
        kernel = GpuKernel(launches=tuple(self._launches), sizes=self._sizes, buffer_bytes=sizes)
        return Generated(kernel, self.faults, self.choices)


ANCHORS = Anchors[GpuContext]()
generates = ANCHORS.generates
