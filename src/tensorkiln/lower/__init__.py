"""A fused Graph to a Program."""

from tensorkiln.lower.calls import CallSource
from tensorkiln.lower.lowering import lower

__all__ = ["CallSource", "lower"]
