"""A whole model after lowering."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tensorkiln.base.metadata import Metadata
from tensorkiln.ops import Handle
from tensorkiln.program.external import ExternalKernel
from tensorkiln.program.kernel import Kernel
from tensorkiln.program.pools import FilledPool
from tensorkiln.program.steps import Buffer, Call, Draw, Place, Steps, walk
from tensorkiln.symbolic import Dim, Symbol, as_symbol, symbols_in


@dataclass(frozen=True, kw_only=True)
class Program:
    name: str
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    steps: Steps
    entry: Steps = ()
    """Checks and definitions that need only the inputs' shapes, and so come before all else."""
    limits: Mapping[Symbol, Dim] = field(default_factory=dict)
    """For sizes that depend on data, what they are known not to exceed."""
    parameters: tuple[Buffer, ...] = ()
    prepare: Steps = ()
    """Makes the weights that follow from the parameters. It runs when those are replaced."""
    reset: Steps = ()
    """Gives the state its first values."""
    quantisation: Mapping[str, tuple[float, int]] = field(default_factory=dict)
    metadata: Metadata = field(default_factory=Metadata)
    pools: tuple[FilledPool, ...] = ()
    """The pools that the user asked for."""
    offsets: Mapping[Buffer, Dim] = field(default_factory=dict)
    """Where buffers lie in the workspace or the weights, once memory is planned."""
    shared_bytes: Dim = 0
    """The workspace of one thread."""
    scratch_bytes: Dim = 0
    """What each further thread adds to it."""
    alignment: int = 64

    @cached_property
    def dims(self) -> tuple[Symbol, ...]:
        """The symbols in the inputs' shapes, in their order."""
        found = (as_symbol(dim) for buffer in self.inputs for dim in buffer.shape)
        return tuple(dict.fromkeys(filter(None, found)))

    def is_known_on_entry(self, *dims: Dim) -> bool:
        return symbols_in(*dims).issubset(self.dims)

    @cached_property
    def calls(self) -> list[Call]:
        return [step for step in walk(self.steps) if isinstance(step, Call)]

    @cached_property
    def draws(self) -> list[Draw]:
        return [step for step in walk(self.steps) if isinstance(step, Draw)]

    @cached_property
    def caches(self) -> list[Buffer]:
        return [each for each in self.buffers(Place.WORKSPACE) if each.lasts]

    def buffers(self, place: Place) -> list[Buffer]:
        """In the order of their first use."""
        steps = walk(self.steps + self.prepare + self.reset)
        used = (x for step in steps for x in (*step.reads, *step.writes))
        return [x for x in dict.fromkeys((*used, *self.parameters)) if x.place is place]

    def pools_of(self, place: Place) -> list[FilledPool]:
        kinds = {Place.WEIGHTS: True, Place.WORKSPACE: False}
        return [each for each in self.pools if each.pool.constant == kinds.get(place)]

    def locate(self, buffer: Buffer) -> tuple[int | None, Dim]:
        """Its pool's number among those of its kind, if there are any, and its offset there."""
        offset, pools = self.offsets[buffer], self.pools_of(buffer.place)
        if not (pools and isinstance(offset, int)):
            return None, offset
        number = max(
            at for at, each in enumerate(pools) if each.start <= offset and (each.nbytes or not at)
        )
        return number, offset - pools[number].start

    def kernels(self) -> dict[str, Kernel]:
        return {x.name: x.kernel for x in walk(self.steps + self.prepare) if isinstance(x, Call)}

    def external_kernels(self) -> dict[str, ExternalKernel]:
        return {name: x for name, x in self.kernels().items() if isinstance(x, ExternalKernel)}

    @cached_property
    def handles(self) -> list[Handle]:
        found = (each.code.handle for each in self.external_kernels().values())
        return list(dict.fromkeys(filter(None, found)))
