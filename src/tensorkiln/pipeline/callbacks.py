"""The calls of back ends that run in Python."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorkiln.errors import OptionError
from tensorkiln.ops.movement import concrete
from tensorkiln.program import Call, Program
from tensorkiln.runtime.raw import array_at


def callbacks(program: Program, executor: str) -> dict[int, Callable[[Sequence[int]], None]]:
    calls = {at: call for at, call in enumerate(program.calls) if call.callback}
    if calls and executor != "vm":
        backend = next(iter(calls.values())).backend
        raise OptionError(f"the back end {backend} runs in Python. Use the executor vm.")
    return {at: partial(_call_back, call) for at, call in calls.items()}


def _call_back(call: Call, addresses: Sequence[int]) -> None:
    assert call.callback
    values = zip(addresses, (*call.source.body.inputs, *call.source.body.outputs))
    arrays = [array_at(address, x.dtype, concrete(x.shape)) for address, x in values]
    inputs, outputs = arrays[: len(call.inputs)], arrays[len(call.inputs) :]
    for array in inputs:
        array.flags.writeable = False
    results = list(map(np.asarray, call.callback(*inputs)))
    given, wanted = ([f"{x.dtype}{list(x.shape)}" for x in side] for side in (results, outputs))
    if given != wanted:
        raise OptionError(f"the back end {call.backend} must return {wanted}, not {given}.")
    for output, result in zip(outputs, results):
        output[...] = result
