"""NVIDIA's GPUs, from Ampere on."""

from tensorkiln.base import gpu
from tensorkiln.errors import GpuError
from tensorkiln.targets.target import Gpu, Target

_GPUS = (
    Gpu(80, 108, 164 << 10),
    Gpu(86, 82, 100 << 10),
    Gpu(87, 16, 164 << 10),
    Gpu(89, 128, 100 << 10),
    Gpu(90, 132, 228 << 10),
    Gpu(100, 148, 228 << 10),
    Gpu(103, 148, 228 << 10),
    Gpu(110, 20, 228 << 10),
    Gpu(120, 170, 100 << 10),
    Gpu(121, 48, 100 << 10),
)

TARGETS = {
    (name := f"cuda-sm_{each.capability}"): Target(name, has_fma=True, has_threads=False, gpu=each)
    for each in _GPUS
}


def this_machines() -> Target:
    capability = gpu.capability()
    if not (fitting := [each for each in TARGETS.values() if _serves(each, capability)]):
        raise GpuError(
            f"this machine's GPU is sm_{capability}, and tensorkiln compiles for sm_80 to "
            f"sm_{_GPUS[-1].capability}. Use another card, or compile for a CPU."
        )
    return fitting[-1]


def runs_here(target: Target) -> bool:
    try:
        return _serves(target, gpu.capability())
    except GpuError:
        return False


def _serves(target: Target, capability: int) -> bool:
    assert target.gpu
    return target.gpu.capability // 10 == capability // 10 and target.gpu.capability <= capability
