"""Local identities. They run after constant folding, which exposes their operands."""

from collections.abc import Iterable

from tensorkiln.graph import Graph, Rule, RuleLog, rewrite
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.rules import algebra, views, windows

RULES = (*views.RULES, *windows.RULES, *algebra.RULES)


def simplify(graph: Graph, log: RuleLog | None = None, rules: Iterable[Rule] = ()) -> Graph:
    """The given `rules` are tried before the built-in ones."""
    return rewrite(graph, [*rules, *RULES, fold_constant], log)
