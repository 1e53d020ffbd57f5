"""All that is particular to NVIDIA's GPUs."""

from tensorkiln.cuda.device import Cuda

__all__ = ["Cuda"]
