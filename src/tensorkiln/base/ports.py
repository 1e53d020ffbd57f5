"""How a sequence or an optional crosses a model's edge: as tensors, whose names tell their roles.

A sequence `x` is all its elements in `x`, and in `x#shapes` a row for each tensor: its sizes, then
-1 for each axis that it lacks. An optional `x` comes with the truth value `x#present`.
"""

SHAPES = "#shapes"
PRESENT = "#present"
