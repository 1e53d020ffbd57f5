"""What another framework's exporter made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from numpy.typing import ArrayLike

from tensorkiln.frontends.onnx import Source, from_onnx
from tensorkiln.graph import Graph
from tensorkiln.graph.signature import Dims, Shapes


@dataclass(frozen=True)
class Exported:
    source: Source
    """ONNX or TFLite."""
    name: str | None = None
    bounds: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    """For named dimensions. ONNX has no place for them."""

    def graph(
        self, shapes: Shapes | None, dims: Dims | None, constants: Mapping[str, ArrayLike] | None
    ) -> Graph:
        graph = from_onnx(self.source, shapes=shapes, dims=self.dims(dims), constants=constants)
        return replace(graph, name=self.name or graph.name)

    def dims(self, given: Dims | None) -> Dims:
        return {**self.bounds, **(given or {})}
