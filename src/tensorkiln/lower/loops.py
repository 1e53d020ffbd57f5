"""Which of a loop's carried values need no copy at the end of a trip."""

from collections.abc import Iterator

from tensorkiln import ops
from tensorkiln.symbolic import symbols_in


def updated_in_place(loop: ops.Loop) -> Iterator[int]:
    """Those whose successor is written when nothing needs them any more."""
    body = loop.body
    times = {node: at for at, node in enumerate(body.nodes)}
    for at, (old, new) in enumerate(zip(body.inputs[: loop.carried], body.outputs)):
        keeps_size = old.type == new.type and not symbols_in(*old.shape) & set(loop.sizes)
        if not (keeps_size and isinstance(new.op, ops.Fused)) or new.op.inserts:
            continue
        is_last = all(user and times[user] <= times[new.node] for user in body.users[old])
        if is_last and (old not in new.operands or new.operands.index(old) in new.op.overwritable):
            yield at
