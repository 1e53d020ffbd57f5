"""Converters by the names of ATen's operators, such as `sum` or `max.dim`. Others have a prefix.

A converter gets the arguments of the operator's schema in order, with their defaults, except those
that say where and as what the result is stored. It can ask for the keywords `scope`, `node`,
`importer`, `to` and `shape`. The last two are the type and the shape that PyTorch gives the first
result. The importer casts every result to its type, and adds or removes axes of size 1, so
converters need not mind `keepdim` or scalars.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar

from torch._ops import OperatorBase

from tensorkiln.frontends.converter import Converter

Function = TypeVar("Function", bound=Callable[..., Any])
Sees: TypeAlias = Literal["wide", "narrow", "moved", "promoted", "complex"]


@dataclass(frozen=True)
class AtenConverter(Converter):
    sees: Sees = "wide"
    """Most get tensors of the types that kernels compute with.

    Others get narrow types as they are. One that only moves elements also gets each part of a
    complex tensor in turn. A pointwise one gets tensors and numbers as terms of the promoted type.
    """

    def may_be_absent(self, parameter: inspect.Parameter) -> bool:
        """PyTorch has held the arguments against the schema."""
        return True


CONVERTERS: dict[str, AtenConverter] = {}
OF_COMPLEX_NUMBERS: dict[str, AtenConverter] = {}


def converts(names: str, sees: Sees = "wide") -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table = OF_COMPLEX_NUMBERS if sees == "complex" else CONVERTERS
        table.update(dict.fromkeys(names.split(), AtenConverter(function, sees=sees)))
        return function

    return register


def name_of(target: Any) -> str:
    return str(target if hasattr(target, "_schema") else target.__name__).removeprefix("aten.")


def find_converter(
    target: Any, table: dict[str, AtenConverter] = CONVERTERS
) -> AtenConverter | None:
    """Python's own operators have none, and nor has one that writes to an argument."""
    if not isinstance(target, OperatorBase) or (
        hasattr(target, "_schema") and target._schema.is_mutable
    ):
        return None
    return table.get(name := name_of(target)) or table.get(name.rpartition(".")[0])
