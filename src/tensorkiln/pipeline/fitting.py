"""Chooses how much of a model runs depth first, by planning the memory of a few candidates."""

from collections.abc import Callable

from tensorkiln.cpu.chains import Chaining, chainings
from tensorkiln.graph import Graph
from tensorkiln.memory import Policy, PoolOverflow

_MOST_SLOWDOWN = 0.13
"""What saving memory may cost where no budget asks for more."""
_TRIED = 3


def fitted(graph: Graph, policy: Policy, workspace_of: Callable[[Graph], int]) -> Graph:
    """With a budget, the fastest that fits. Without one, or if none does, the smallest."""
    fronts = [chainings(graph, policy.io_in_workspace, overlaps) for overlaps in (True, False)]
    if not any(each.chains for front in fronts for each in front):
        return graph
    modest = [[x for x in front if x.slowdown <= _MOST_SLOWDOWN][-1] for front in fronts]
    candidates = [Chaining(), *modest]
    if (budget := policy.budget) is not None:
        for front in fronts:
            candidates += [*[x for x in front if x.peak <= budget][:_TRIED], *front[-_TRIED:]]
    needs: dict[Graph, int] = {}
    for each in _distinct(sorted(candidates, key=lambda x: x.slowdown)):
        chained = each.applied(graph)
        try:
            needs[chained] = workspace_of(chained)
        except PoolOverflow as overflow:
            needs[chained] = overflow.needed
        else:
            if budget is not None:
                return chained
    return min(needs, key=needs.__getitem__)


def _distinct(candidates: list[Chaining]) -> list[Chaining]:
    return list(
        {tuple((x.result, len(x.layers)) for x in y.chains): y for y in candidates}.values()
    )
