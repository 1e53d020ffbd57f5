"""What a model is made of, and what the compiler makes of it."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from tensorkiln import memory
from tensorkiln.errors import ModelError, UnsupportedError
from tensorkiln.frontends.exported import Exported
from tensorkiln.frontends.onnx.interface import NeedsRank
from tensorkiln.frontends.outline import outline
from tensorkiln.pipeline.admission import dynamic_parts
from tensorkiln.pipeline.build import Build
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.program import Buffer, Program
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.manifest import KernelInfo, TensorInfo


@dataclass(frozen=True)
class Inspection:
    name: str
    format: str
    inputs: list[dict[str, Any]]
    """Each with its name, and with its dtype and shape once the model is imported."""
    outputs: list[dict[str, Any]]
    operators: dict[str, int]
    obstacles: list[str] = field(default_factory=list)
    """Why it cannot be compiled."""
    dynamic: list[str] = field(default_factory=list)
    target: str | None = None
    kernels: tuple[KernelInfo, ...] = ()
    weight_bytes: int | None = None
    workspace_bytes: int | None = None
    live_peak_bytes: int | None = None


def inspect(
    file: Exported, name: str, options: Options, stages: Stages
) -> tuple[Inspection, Program | None]:
    """It needs no C compiler."""
    build, parts = Build(file, options, options.devices()[-1], stages), outline(file.source)
    inputs, outputs = ([{"name": x} for x in side] for side in (parts.inputs, parts.outputs))
    found = Inspection(
        name, parts.format, inputs, outputs, dict(Counter(parts.operators).most_common())
    )
    if parts.unsupported and not any(each.adopt for each in build.backends):
        return replace(
            found, obstacles=[f"{each} is not supported" for each in parts.unsupported]
        ), None
    try:
        program = build.program
    except (UnsupportedError, ModelError, NeedsRank) as error:
        return replace(found, obstacles=[str(error)]), None
    sizes = memory.footprint(program)
    return replace(
        found,
        inputs=list(map(_tensor, program.inputs)),
        outputs=list(map(_tensor, program.outputs)),
        dynamic=dynamic_parts(build.graph),
        target=build.device.target.name,
        kernels=tuple(KernelInfo(x.name, x.key, x.ops, x.backend) for x in program.calls),
        weight_bytes=sizes.weight_bytes,
        workspace_bytes=sizes.workspace_bytes,
        live_peak_bytes=sizes.live_peak_bytes,
    ), program


def inspect_saved(bundle: Bundle) -> Inspection:
    """It need not be for this machine. Its operators are those of the fused graph."""
    manifest, report = bundle.manifest, bundle.manifest.report
    sizes = (x for info in (*manifest.inputs, *manifest.outputs) for x in info.shape)
    return Inspection(
        manifest.name,
        "compiled",
        list(map(_tensor, manifest.inputs)),
        list(map(_tensor, manifest.outputs)),
        dict(Counter(op for each in report.kernels for op in each.ops).most_common()),
        dynamic=[f"{x!r} is not fixed" for x in dict.fromkeys(sizes) if isinstance(x, str)],
        target=",".join(each.manifest.platform.target for each in (bundle, *bundle.levels)),
        kernels=report.kernels,
        weight_bytes=report.weight_bytes,
        workspace_bytes=report.workspace_bytes,
        live_peak_bytes=report.live_peak_bytes,
    )


def _tensor(tensor: Buffer | TensorInfo) -> dict[str, Any]:
    shape = [size if isinstance(size, int) else str(size) for size in tensor.shape]
    return {"name": tensor.name, "dtype": str(tensor.dtype), "shape": shape}


def spelt(tensor: dict[str, Any]) -> str:
    if "dtype" not in tensor:
        return str(tensor["name"])
    return f"{tensor['name']}: {tensor['dtype']}[{', '.join(map(str, tensor['shape']))}]"
