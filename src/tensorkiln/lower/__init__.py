"""A fused Graph to a Program."""

from tensorkiln.lower.lowering import lower

__all__ = ["lower"]
