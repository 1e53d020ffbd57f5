"""What a compiled model says about itself."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any

import numpy as np

from tensorkiln.base import host
from tensorkiln.base.dtypes import DType
from tensorkiln.base.metadata import Metadata
from tensorkiln.base.ports import Ports
from tensorkiln.errors import StorageError

INTERFACE = 2


@dataclass(frozen=True)
class TensorInfo:
    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    """A size that is not fixed is given by its name or formula."""
    quantisation: tuple[float, int] | None = None
    """The scale and the zero point, where an element q stands for scale * (q - zero point)."""
    is_sequence: bool = False
    """If so, it is a list of such arrays."""
    is_optional: bool = False
    """If so, it may be `None`."""
    keys: tuple[int | str, ...] | None = None
    """If there are any, an input is a dict with these, and an output a list of such dicts."""

    @property
    def is_numbers(self) -> bool:
        """Whether it is one array of numbers."""
        return not (self.is_sequence or self.is_optional or self.keys or self.dtype == object)

    @property
    def shape_text(self) -> str:
        return f"[{', '.join(map(str, self.shape))}]"

    def __str__(self) -> str:
        kind = "optional " if self.is_optional else ""
        kind += "sequence of " if self.is_sequence else ""
        kind += "" if self.keys is None else "dicts for "
        element = "str" if self.dtype == object else self.dtype
        return f"{self.name}: {kind}{element}{self.shape_text}"


@dataclass(frozen=True)
class KernelInfo:
    name: str
    key: str
    ops: tuple[str, ...]
    backend: str | None = None
    """The external back end that does the work, if any."""


@dataclass(frozen=True, kw_only=True)
class Report:
    workspace_bytes: int | None
    """For one thread, scratch included. `None` if it has no bound."""
    live_peak_bytes: int | None
    """What any plan needs that never works in place."""
    weight_bytes: int
    stages: dict[str, float]
    """Seconds for each stage of the compilation."""
    kernels: tuple[KernelInfo, ...]
    """One for each call, in order."""
    rules: dict[str, int]
    """How often each rewrite fired."""
    pools: dict[str, int]
    """The bytes in each pool that was asked for."""
    flash_bytes: int | None = None
    """For a microcontroller, if its compiler is installed: the code and the weights."""
    context_bytes: int | None = None
    """Likewise. RAM is this, the workspace and the stack."""
    tuning_hits: int = 0
    """With a tuning database: how many distinct workloads it had a record for."""
    tuning_misses: int = 0
    precision: str = "float32"
    """That of the operands of float32 products."""
    float_layers: tuple[str, ...] = ()
    """Those that calibration found too costly in int8."""
    rounding: str | None = None
    """For a TFLite model, whose integer arithmetic it follows."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2)


@dataclass(frozen=True)
class Platform:
    target: str
    system: str
    architecture: str
    features: tuple[str, ...]

    @property
    def is_gpu(self) -> bool:
        return self.target.startswith("cuda")

    def missing_here(self) -> str:
        if (self.system, self.architecture) != (host.system(), host.architecture()):
            return f"{self.system} on {self.architecture}"
        return ", ".join(feature for feature in self.features if feature not in host.features())

    def require_host(self) -> None:
        if lacks := self.missing_here():
            raise StorageError(
                f"this model was built for target {self.target} and needs {lacks}, which this "
                "machine lacks. Compile it again with target 'native', or run it elsewhere."
            )


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    platform: Platform
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    report: Report
    parameters: tuple[tuple[TensorInfo, int], ...]
    """Each with its offset in the weights."""
    has_state: bool
    has_built_in_weights: bool
    executor: str
    table: dict[str, Any] | None
    """The steps, for an executor that takes them from Python."""
    metadata: Metadata
    flushes_denormals: bool
    state_bytes: int
    """How much of the end of a C context is what one run leaves for the next."""
    has_cache: bool = False
    """Whether the workspace holds what later runs read."""
    level_starts: tuple[int, ...] = ()
    """Where its weights hold those of the better levels, if its library runs those too."""
    threads: int | None = None
    """The default for `load`, if `save` was given one."""
    interface: int = INTERFACE
    """The libraries of version 1 cannot share workers, be stopped or take a seed."""

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self), default=str))
        return plain

    @staticmethod
    def from_dict(data: dict[str, Any]) -> Manifest:
        report, platform, metadata = data["report"], data["platform"], data.get("metadata", {})
        kernels = (
            KernelInfo(x["name"], x["key"], tuple(x["ops"]), x["backend"])
            for x in report["kernels"]
        )
        return Manifest(
            name=data["name"],
            platform=Platform(**platform | {"features": tuple(platform["features"])}),
            inputs=tuple(map(_tensor_info, data["inputs"])),
            outputs=tuple(map(_tensor_info, data["outputs"])),
            report=Report(
                **report
                | {"kernels": tuple(kernels), "float_layers": tuple(report.get("float_layers", ()))}
            ),
            parameters=tuple((_tensor_info(info), offset) for info, offset in data["parameters"]),
            has_state=data["has_state"],
            has_built_in_weights=data["has_built_in_weights"],
            executor=data["executor"],
            table=data["table"],
            metadata=Metadata(**metadata | {"ports": Ports(**metadata.get("ports", {}))}),
            flushes_denormals=data.get("flushes_denormals", False),
            state_bytes=data.get("state_bytes", 0),
            has_cache=data.get("has_cache", False),
            level_starts=tuple(data.get("level_starts", ())),
            threads=data.get("threads"),
            interface=data.get("interface", 1),
        )


def _tensor_info(data: dict[str, Any]) -> TensorInfo:
    quantisation = data["quantisation"] and tuple(data["quantisation"])
    return TensorInfo(data["name"], _dtype(data["dtype"]), tuple(data["shape"]), quantisation)


def _dtype(name: str) -> DType:
    if name not in np.sctypeDict:
        try:
            import_module("ml_dtypes")
        except ImportError as error:
            raise StorageError(f"the model uses {name}. Install ml_dtypes.") from error
    return np.dtype(name)
