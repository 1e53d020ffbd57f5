"""Custom operators for which the user has written a function in C."""

import re
from collections.abc import Sequence
from typing import NoReturn

from tensorkiln import ops
from tensorkiln.errors import OptionError, UnsupportedError
from tensorkiln.frontends.tflite.reader import TensorInfo
from tensorkiln.graph import Graph, Input, Node, TensorType, Value, apply

_MUST_MATCH = ("incompatible-pointer-types", "pointer-sign")


def function_for(operator: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", operator, flags=re.ASCII)


def called(
    operator: str, source: str, operands: Sequence[Value], results: Sequence[TensorInfo]
) -> Sequence[Value]:
    function = function_for(operator)
    if not re.search(rf"\b{function}\s*\(", source):
        raise OptionError(f"the C that was given for it has no function {function}. Define that.")
    if not all(each.type.is_static for each in operands):
        raise OptionError("a custom operator needs fixed sizes. Give them with `dims`.")

    def run(*_: object) -> NoReturn:
        raise UnsupportedError(f"{operator} exists only in C, and cannot be run while compiling.")

    inputs = tuple(apply(Input(f"x_{at}", x.type)) for at, x in enumerate(operands))
    types = tuple(TensorType(each.dtype, each.shape) for each in results)
    body = Graph(inputs, Node(ops.Foreign(function, types, run), inputs, operator).results)
    names = [*(f"x_{at}" for at in range(len(inputs))), *(f"y_{at}" for at in range(len(types)))]
    lines = [
        "#pragma GCC diagnostic push",
        *(f'#pragma GCC diagnostic error "-W{each}"' for each in _MUST_MATCH),
        f"if ({function}({', '.join(names)})) return 1;",
        "#pragma GCC diagnostic pop",
    ]
    code = ops.CCode("\n".join(lines), definitions=source)
    return Node(ops.Extern("custom", body, code), operands).results
