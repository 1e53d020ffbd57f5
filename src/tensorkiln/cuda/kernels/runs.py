"""Writing the output so that memory is kept busy.

A *run* is a few neighbouring elements of one thread's, which are loaded and stored together.
No load may pass a store, so a thread computes several runs before it stores the first.
"""

from collections.abc import Callable
from contextlib import ExitStack

from tensorkiln.codegen.loop import Expr
from tensorkiln.codegen.loop.expressions import address
from tensorkiln.cuda.kernels.builder import start_of_run
from tensorkiln.cuda.kernels.context import GpuContext
from tensorkiln.symbolic import Dim, Index, Shape, ceil_div, symbol

_MOST_RUNS_AT_ONCE = 8
_USUAL_RUNS_AT_ONCE = 2


def run_length(size: Dim, longest: int = 4) -> int:
    return next(each for each in (8, 4, 2, 1) if each <= longest and size % each == 0)


def write_runs(
    context: GpuContext,
    *,
    run: int,
    turns: Dim,
    position: Callable[[Dim], Index],
    limits: Shape,
    element: Callable[[Index, Dim], Expr],
    offset: Callable[[Index], Dim],
) -> None:
    """The last axis of a turn's `position`, and of its `limits`, counts runs.

    `element` gets an index, and how many elements the thread has had before. Beyond the limits
    a thread computes the last run again, since a branch would hold up its loads.
    """
    k, output = context.k, context.output
    at_once = min(turns, _MOST_RUNS_AT_ONCE) if isinstance(turns, int) else _USUAL_RUNS_AT_ONCE
    if at_once == 0:
        return

    with k.loop(ceil_div(turns, at_once)) as batch:
        held = k.local("held", output.dtype, at_once * run)
        with k.loop(at_once, unrolled=True) as turn:
            *leading, last = map(
                k.at_most, position(batch * at_once + turn), (x - 1 for x in limits)
            )
            with k.loop(run, unrolled=True) as step, k.scope():
                number = (batch * at_once + turn) * run + step
                k.store(held, turn * run + step, element((*leading, last * run + step), number))
        with k.loop(at_once, unrolled=True) as turn, ExitStack() as scopes:
            bounds = map(k.below, position(batch * at_once + turn), limits)
            *leading, last = map(scopes.enter_context, bounds)
            step = symbol("step#", 0, run - 1)
            first = start_of_run(offset((*leading, last * run + step)), step, run)
            if run > 1 and first is not None:
                k.effect(f"store_run<{run}>", address(output, first), address(held, turn * run))
                return
            with k.loop(run, unrolled=True) as step:
                k.store(
                    output, offset((*leading, last * run + step)), k.load(held, turn * run + step)
                )
