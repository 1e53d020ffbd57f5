"""A source, once it is known which frontend reads it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from tensorkiln.base.dtypes import Array
from tensorkiln.frontends.onnx import Source
from tensorkiln.graph import Graph
from tensorkiln.graph.signature import Dims, Shapes


@dataclass(frozen=True)
class SourceNode:
    origin: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Outline:
    format: str
    inputs: list[str]
    outputs: list[str]
    nodes: list[SourceNode]
    """Those of the main graph, each after its producers."""
    operators: list[str]
    """One for each node, in subgraphs too."""
    unsupported: list[str]


class Program(ABC):
    """A program of PyTorch's, as far as modules that do not import torch need to know it."""

    @abstractmethod
    def graph(
        self,
        shapes: Shapes,
        dims: Dims,
        constants: Mapping[str, ArrayLike],
        freeze_params: bool = True,
        outputs: Sequence[str] | None = None,
    ) -> Graph: ...

    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def runner(
        self, threads: int, outputs: Sequence[str] | None
    ) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
        """In PyTorch itself, for comparing."""


@dataclass(frozen=True)
class Exported:
    source: Source | Program
    name: str | None = None
