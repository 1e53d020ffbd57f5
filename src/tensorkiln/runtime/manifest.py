"""What a compiled model says about itself."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tensorkiln import host
from tensorkiln.dtypes import DType
from tensorkiln.errors import StorageError


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DType
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class KernelInfo:
    name: str
    key: str
    ops: tuple[str, ...]


@dataclass(frozen=True)
class Report:
    workspace_bytes: int
    """For one thread, scratch included."""
    live_peak_bytes: int
    """What any plan needs that never works in place."""
    weight_bytes: int
    stages: dict[str, float]
    """Seconds for each stage of the compilation."""
    kernels: tuple[KernelInfo, ...]
    """One for each call, in order."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)


@dataclass(frozen=True)
class Platform:
    target: str
    system: str
    architecture: str
    features: tuple[str, ...]

    def require_host(self) -> None:
        lacks = ", ".join(feature for feature in self.features if feature not in host.features())
        if (self.system, self.architecture) != (host.system(), host.architecture()):
            lacks = f"{self.system} on {self.architecture}"
        if lacks:
            raise StorageError(
                f"this model was built for target {self.target} and needs {lacks}, which this "
                "machine lacks. Compile it again with target 'native', or run it elsewhere."
            )


@dataclass(frozen=True)
class Manifest:
    name: str
    platform: Platform
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    report: Report

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self), default=str))
        return plain

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Manifest:
        inputs, outputs = (
            tuple(
                TensorInfo(x["name"], np.dtype(x["dtype"]), tuple(x["shape"])) for x in data[side]
            )
            for side in ("inputs", "outputs")
        )
        kernels = (
            KernelInfo(x["name"], x["key"], tuple(x["ops"])) for x in data["report"]["kernels"]
        )
        platform = Platform(**data["platform"] | {"features": tuple(data["platform"]["features"])})
        report = Report(**data["report"] | {"kernels": tuple(kernels)})
        return Manifest(data["name"], platform, inputs, outputs, report)
