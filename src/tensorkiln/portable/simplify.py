"""Local identities. They run after constant folding, which exposes their operands."""

from tensorkiln.graph import Graph, PassContext, graph_pass, rewrite
from tensorkiln.portable.fold_constants import fold_constant
from tensorkiln.portable.rules import algebra, views, windows

_RULES = (*views.RULES, *windows.RULES, *algebra.RULES, fold_constant)


@graph_pass("apply the local rules", exact=False, rules=_RULES)
def simplify(graph: Graph, context: PassContext) -> Graph:
    """The user's rules are tried before the built-in ones."""
    return rewrite(graph, [*context.user_rules, *_RULES], context.log)
