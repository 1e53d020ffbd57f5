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

    adopt: Callable[[ModelProto], ops.Foreign] | None = None
    """Optional. Gives a meaning to an ONNX node that we lack, which comes as a model of its own."""

    @abstractmethod
    def claims(self, node: Node) -> bool:
        """Asked for the nodes of the static, simplified graph."""

    @abstractmethod
    def compile(self, region: Graph) -> ops.CCode | Callable[..., Sequence[Array]]:
        """For claimed nodes and their constants: C, or a function from inputs to outputs."""
