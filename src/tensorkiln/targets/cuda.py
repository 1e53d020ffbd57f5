"""NVIDIA's GPUs, from Ampere on."""

from tensorkiln.base import gpu
from tensorkiln.errors import GpuError
from tensorkiln.targets.target import Gpu, Target

_MULTIPROCESSORS = {
    80: 108,
    86: 82,
    87: 16,
    89: 128,
    90: 132,
    100: 148,
    103: 148,
    110: 20,
    120: 170,
    121: 48,
}

TARGETS = {
    f"cuda-sm_{capability}": Target(
        f"cuda-sm_{capability}", has_fma=True, has_threads=False, gpu=Gpu(capability, count)
    )
    for capability, count in _MULTIPROCESSORS.items()
}


def this_machines() -> Target:
    capability = gpu.capability()
    if not (fitting := [each for each in TARGETS.values() if _serves(each, capability)]):
        raise GpuError(
            f"this machine's GPU is sm_{capability}, and tensorkiln compiles for sm_80 to "
            f"sm_{max(_MULTIPROCESSORS)}. Use another card, or compile for a CPU."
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
