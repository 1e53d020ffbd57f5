"""Runs neighbouring layers depth first, so that the images between them never exist whole."""

from tensorkiln.cpu.chains.search import Chaining, chainings
from tensorkiln.graph import Graph, Pass

__all__ = ["Chaining", "chain_layers", "chainings"]

chain_layers: Pass[Graph] = Pass(
    "chain_layers",
    lambda graph, _: chainings(graph, holds_io=False, overlaps=True)[-1].applied(graph),
    "for the memory goal, run neighbouring layers a line at a time",
)
"""By itself it goes by estimates. A build plans the memory of several candidates."""
