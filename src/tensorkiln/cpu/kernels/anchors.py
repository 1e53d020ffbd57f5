"""Which kernel each op with loops of its own gets. A kernel says so where it is written."""

from collections.abc import Callable
from typing import TypeAlias

from tensorkiln.codegen.anchor import Anchor, Role
from tensorkiln.codegen.context import KernelContext
from tensorkiln.graph import Op, Value

Generator: TypeAlias = Callable[[KernelContext, Value], None]

_ANCHORS: dict[type[Op], tuple[Anchor, Callable[[Value], bool]]] = {}


def generates(
    kind: type[Op],
    *operands: Role,
    when: Callable[[Value], bool] = lambda _: True,
    takes_epilogue: bool = True,
    hosts: Callable[[Value, Value], bool] | None = None,
) -> Callable[[Generator], Generator]:
    """Makes a function the kernel for the ops of exactly this kind that `when` accepts."""

    def register(generate: Generator) -> Generator:
        anchor = Anchor(
            operands=operands, generate=generate, takes_epilogue=takes_epilogue, hosts=hosts
        )
        _ANCHORS[kind] = anchor, when
        return generate

    return register


def anchor_of(value: Value) -> Anchor | None:
    if type(value.op) not in _ANCHORS:
        return None
    anchor, when = _ANCHORS[type(value.op)]
    return anchor if when(value) else None
