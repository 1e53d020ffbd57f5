"""How what is no tensor of numbers crosses a model's edge.

A sequence `x` is all its elements in `x`, and in `x#shapes` a row for each tensor: its sizes, then
-1 for each axis that it lacks. An optional `x` comes with the truth value `x#present`. A string is
its number in the model's vocabulary, and a map is a row with a column for each key.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

SHAPES = "#shapes"
PRESENT = "#present"

Declared: TypeAlias = tuple[str, Sequence[int | str | None] | None]
"""A type in ONNX's spelling, and the shape if there is one."""


@dataclass(frozen=True)
class Ports:
    """What a model's file says about its inputs and outputs, by their names."""

    declared: Mapping[str, Declared] = field(default_factory=dict)
    overridable: Sequence[str] = ()
    """The inputs that have an initializer."""
    texts: Sequence[str] = ()
    """Those that hold strings."""
    keys: Mapping[str, Sequence[int | str]] = field(default_factory=dict)
    """Of those that hold maps."""
    vocabulary: Sequence[str] = ()
