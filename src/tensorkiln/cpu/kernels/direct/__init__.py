"""Convolutions and pools for the least memory: serial, and with no copy of an image.

Pixels are finished in order, so the output can run into the input's lines once those are done with.
"""

from tensorkiln.cpu.kernels.direct import chains, depthwise, patches, pools, scalar

__all__ = ["chains", "depthwise", "patches", "pools", "scalar"]
