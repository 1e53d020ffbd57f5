"""Text from language models. Only `compiling` and what it imports need the compiler."""

from tensorkiln.generating.generator import Generator

__all__ = ["Generator"]
