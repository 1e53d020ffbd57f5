"""The typed tensor graph. Nodes are immutable: a rewrite builds new ones and shares the rest."""

from tensorkiln.graph.graph import Graph
from tensorkiln.graph.interpreter import interpret
from tensorkiln.graph.node import Node, Op, TensorType, Value, apply, unvisited
from tensorkiln.graph.printer import format_graph
from tensorkiln.graph.rewrite import (
    Plan,
    Renaming,
    Rewriter,
    Rule,
    RuleLog,
    SharingRewriter,
    rewrite,
    rule,
    with_replacements,
)
from tensorkiln.graph.sources import Constant, Input, Parameter
from tensorkiln.graph.verifier import verify

__all__ = [
    "Constant",
    "Graph",
    "Input",
    "Node",
    "Op",
    "Parameter",
    "Plan",
    "Renaming",
    "Rewriter",
    "Rule",
    "RuleLog",
    "SharingRewriter",
    "TensorType",
    "Value",
    "apply",
    "format_graph",
    "interpret",
    "rewrite",
    "rule",
    "unvisited",
    "verify",
    "with_replacements",
]
