"""From a user's file to a compiled model. `build` shows every stage."""

from tensorkiln.pipeline.api import compile

__all__ = ["compile"]
