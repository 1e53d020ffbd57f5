"""What an external back end provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from onnx import ModelProto

from tensorkiln import ops
from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Graph, Node


class Backend(ABC):
    name = "external"
    """What the report calls it."""

    takes_symbolic_sizes = False
    """Otherwise a model must have all of its sizes fixed."""

    uses_gpu = False
    """Whether its C works on a GPU's memory, and not on the host's."""

    adopt: Callable[[ModelProto], ops.Foreign] | None = None
    """Optional. Gives a meaning to an ONNX node that we lack, which comes as a model of its own."""

    def with_precision(self, precision: str) -> "Backend":
        """The back end for a build whose products may have this precision."""
        return self

    @abstractmethod
    def claims(self, node: Node) -> bool:
        """Asked for the layers of the simplified graph, and then for the nodes that are left."""

    @abstractmethod
    def compile(self, region: Graph) -> ops.CCode | Callable[..., Sequence[Array]]:
        """For claimed nodes and their constants: C, or a function from inputs to outputs."""
