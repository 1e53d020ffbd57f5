"""A build that Python steps through, so that a tool can look at each call."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Graph
from tensorkiln.lower import CallSource
from tensorkiln.ops.movement import concrete
from tensorkiln.pipeline.api import imported, planned
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.order import Recipe, assemble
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

    @property
    def source(self) -> CallSource:
        source: CallSource = self.call.source
        return source

    def body(self) -> Graph:
        """With the sizes of this call."""
        return self.source.body.substitute(dict(zip(self.call.kernel.sizes, self.sizes)))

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


def recipe_here(options: Options) -> Recipe:
    """For the level that this machine would choose, with a library that Python can call."""
    first, *better = options.recipes()
    recipe = [first, *(each for each in better if runs_here(each.target))][-1]
    settings = replace(recipe.settings, embeds_weights=False)
    return replace(recipe, library="shared", settings=settings)


class WatchedBuild:
    """Its kernels and its memory plan are those of the build that the options ask for."""

    def __init__(self, source: Any, options: Options, stage: Stages) -> None:
        self.recipe = recipe = recipe_here(options)
        self.graph = imported(source, options, recipe, stage)
        self.program = planned(self.graph, options, recipe, stage)
        stepped = replace(recipe, executor="vm" if recipe.executor == "vm" else "graph")
        self.model = Model(assemble(self.program, stepped, stage), options.threads)

    def run(self, feeds: Mapping[str, Array], visit: Callable[[Pending], None]) -> dict[str, Array]:
        """`visit` has to run the call."""

        def observe(number: int, *rest: Any) -> None:
            visit(Pending(number, self.program.calls[number], *rest))

        self.model.reset()
        return run_flat(self.model, feeds, observe)
