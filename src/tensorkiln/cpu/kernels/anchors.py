"""The ops that have kernels of their own on a CPU."""

from tensorkiln.codegen.anchor import Anchors
from tensorkiln.codegen.context import KernelContext

ANCHORS = Anchors[KernelContext]()
generates, anchor_of = ANCHORS.generates, ANCHORS.of
