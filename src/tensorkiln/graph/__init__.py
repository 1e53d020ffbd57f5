"""The typed tensor graph. Nodes are immutable: a rewrite builds new ones and shares the rest."""

from tensorkiln.graph.graph import Graph
from tensorkiln.graph.interpreter import interpret
from tensorkiln.graph.node import Node, Op, TensorType, Value, apply, unvisited
from tensorkiln.graph.passes import GraphPass, Pass, PassContext, graph_pass, rule_pass
from tensorkiln.graph.printer import format_graph
from tensorkiln.graph.rewrite import (
    Plan,
    Renaming,
    Rewriter,
    Rule,
    RuleLog,
    Sharing,
    Watcher,
    rewrite,
    rule,
    with_replacements,
)
from tensorkiln.graph.sources import Constant, Input, Parameter
from tensorkiln.graph.verifier import verify

__all__ = [
    "Constant",
    "Graph",
    "GraphPass",
    "Input",
    "Node",
    "Op",
    "Parameter",
    "Pass",
    "PassContext",
    "Plan",
    "Renaming",
    "Rewriter",
    "Rule",
    "RuleLog",
    "Sharing",
    "TensorType",
    "Value",
    "Watcher",
    "apply",
    "format_graph",
    "graph_pass",
    "interpret",
    "rewrite",
    "rule",
    "rule_pass",
    "unvisited",
    "verify",
    "with_replacements",
]
