"""A build that Python steps through, so that a tool can look at each call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Graph
from tensorkiln.ops.movement import concrete
from tensorkiln.pipeline.build import Build
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Call
from tensorkiln.runtime.model import Model, run_flat
from tensorkiln.runtime.raw import array_at
from tensorkiln.targets import runs_here


@dataclass(frozen=True)
class Pending:
    """A call that is about to run."""

    number: int
    call: Call
    run: Callable[[], None]
    addresses: list[int]
    sizes: list[int]

    def body(self) -> Graph:
        """With the sizes of this call."""
        return self.call.source.body.substitute(dict(zip(self.call.kernel.sizes, self.sizes)))

    def arrays(self) -> tuple[list[Array], list[Array]]:
        """Views of the operands and of the results."""
        body, first_result = self.body(), len(self.call.inputs)
        operands, results = (
            [array_at(at, x.dtype, concrete(x.shape)) for at, x in zip(addresses, values)]
            for addresses, values in (
                (self.addresses, body.inputs),
                (self.addresses[first_result:], body.outputs),
            )
        )
        return operands, results


def build_here(source: Any, options: Options, stages: Stages) -> Build:
    """The build for the level that this machine would choose."""
    portable, *better = options.devices()
    device = [portable, *(each for each in better if runs_here(each.target))][-1]
    return Build(source, options, device, stages)


class WatchedBuild:
    """Its kernels and its memory plan are those of the build that the options ask for."""

    def __init__(self, source: Any, options: Options, stages: Stages) -> None:
        build = build_here(source, options, stages)
        self.device, self.graph, self.program = build.device, build.portable, build.program
        executor = "vm" if options.executor == "vm" else "graph"
        stepped = replace(options, executor=executor, library="shared", embed_weights=False)
        self.model = Model(build.packaged(stepped), options.threads)

    def run(self, feeds: Mapping[str, Array], visit: Callable[[Pending], None]) -> dict[str, Array]:
        """`visit` has to run the call."""

        def observe(number: int, *rest: Any) -> None:
            visit(Pending(number, self.program.calls[number], *rest))

        self.model.reset()
        return run_flat(self.model, feeds, observe)
