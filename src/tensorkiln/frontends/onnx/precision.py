"""Which of an operator's results have a narrow type."""

import numpy as np
from onnx.defs import OpSchema

from tensorkiln.base import narrow
from tensorkiln.base.dtypes import DType


def result_types(
    schema: OpSchema | None, given: list[DType | None], count: int
) -> list[DType | None]:
    """The narrow type of each result that has one. Without a schema, that of the first float."""
    if schema is None:
        floats = (x for x in given if x is not None and narrow.wide(x).kind == "f")
        halves = (x for x in floats if narrow.is_narrow(x))
        return [next(halves, None)] * count
    inputs, outputs = ([each.type_str for each in side] for side in (schema.inputs, schema.outputs))
    pairs = zip(inputs + inputs[-1:] * len(given), given)
    bound: dict[str, np.dtype] = {
        name: x for name, x in pairs if x is not None and narrow.is_narrow(x)
    }
    return [bound.get(name) for name in (outputs + outputs[-1:] * count)[:count]]
