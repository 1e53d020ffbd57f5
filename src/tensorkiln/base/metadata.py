"""What a model's file says about the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorkiln.base.ports import Ports


@dataclass(frozen=True)
class Metadata:
    """The fields but the last have the names that ONNX Runtime gives them."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: Mapping[str, str] = field(default_factory=dict)
    ports: Ports = field(default_factory=Ports, repr=False, compare=False)
