"""Where the benchmarks run: on a card, or in a rehearsal with tiny sizes on the tests' emulator."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch

from bench import rival
from tensorkiln.measuring.turns import compare
from tensorkiln.offload import Cublas

TOLERANCES = {"float32": rival.TOLERANCE, "float16": 2e-2}
T = TypeVar("T")
Row = Callable[[], str]
"""Times what has been compiled and checked, and gives a row of a table."""
Rows = Iterator[Row]


class Card:
    def __init__(self, is_rehearsal: bool) -> None:
        self.device, self.cublas = "cpu" if is_rehearsal else "cuda", Cublas()
        self.is_rehearsal = is_rehearsal
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        if is_rehearsal:
            from tests.cuda.emulation import emulate

            self.cublas = Cublas(str(emulate().cublas()[0]))

    def sized(self, real: T, tiny: T) -> T:
        return tiny if self.is_rehearsal else real

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device)

    def finished(self, run: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
        """PyTorch returns before its work is done, and we do not."""

        def waiting() -> torch.Tensor:
            result = run()
            torch.get_device_module(self.device).synchronize()
            return result

        return waiting

    def row(self, label: str, ours: Callable, theirs: Callable, target: float) -> Row:
        def timed() -> str:
            cells = compare(ours, theirs, self.sized(7, 2)).cells(target)
            for side, run in self.sized({"ours": ours, "theirs": theirs}, {}).items():
                print(f"{label}: {side}", *kernel_times(run), sep="\n", file=sys.stderr)
            return f"| {label} | {cells} |"

        return timed


def kernel_times(run: Callable) -> Iterator[str]:
    """A line for each kernel. While two overlap, the time is the earlier one's."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
    on_gpu = (x for x in profile.events() if x.device_type == torch.autograd.DeviceType.CUDA)
    events, times = sorted(on_gpu, key=lambda x: x.time_range.end), defaultdict(list)
    for before, event in pairwise(events):
        span = event.time_range
        times[event.name].append(span.end - max(span.start, before.time_range.end))
    for name, each in times.items():
        yield f"{sum(each):9.1f} us = {len(each):3} x {statistics.mean(each):7.1f}  {name[:110]}"
    yield f"{sum(map(sum, times.values())):9.1f} us in all"


def check(result: object, expected: object, precision: str) -> None:
    """Each is a tensor of PyTorch's, or what a model of ours with one output returns."""
    rival.checked_error({"": _array(result)}, [_array(expected)], TOLERANCES[precision])


def _array(result: object) -> np.ndarray:
    if isinstance(result, dict):
        (result,) = result.values()
    return np.asarray(result.cpu() if isinstance(result, torch.Tensor) else result).astype("f")
