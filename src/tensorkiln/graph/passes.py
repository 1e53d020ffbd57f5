"""A pass is one record, which a build runs and from which every list of passes is made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

from tensorkiln.graph.graph import Graph
from tensorkiln.graph.rewrite import Rule, RuleLog, rewrite

Subject = TypeVar("Subject")


@dataclass(frozen=True)
class PassContext:
    log: RuleLog = field(default_factory=RuleLog)
    user_rules: Sequence[Rule] = ()


@dataclass(frozen=True)
class Pass(Generic[Subject]):
    name: str
    run: Callable[[Subject, PassContext], Subject] = field(repr=False)
    summary: str
    optional: bool = True
    """Whether a build can do without it."""
    exact: bool = True
    """Whether floating-point results keep every bit."""
    rules: Sequence[Rule] = field(default=(), repr=False)
    """Those that it writes to the log, and that a user can therefore see and turn off."""

    def __call__(self, subject: Subject, context: PassContext | None = None) -> Subject:
        return self.run(subject, context or PassContext())


GraphPass: TypeAlias = Pass[Graph]


def graph_pass(
    summary: str, *, optional: bool = True, exact: bool = True, rules: Sequence[Rule] = ()
) -> Callable[[Callable[[Graph, PassContext], Graph]], GraphPass]:
    """Makes a function a pass of the same name."""
    return lambda run: Pass(run.__name__, run, summary, optional, exact, rules)


def rule_pass(name: str, summary: str, rules: Sequence[Rule], *, exact: bool = True) -> GraphPass:
    """An optional pass that is one sweep with these rules."""

    def run(graph: Graph, context: PassContext) -> Graph:
        return rewrite(graph, rules, context.log)

    return Pass(name, run, summary, exact=exact, rules=rules)
