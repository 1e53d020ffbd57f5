"""Checks and profiles a saved model, which has a library, C and weights, but no graph."""

import ctypes
import re
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tensorkiln.errors import OptionError
from tensorkiln.frontends.exported import Exported
from tensorkiln.frontends.outline import outline
from tensorkiln.measuring.rivals import difference, open_rival, rival_inputs, usual_rival
from tensorkiln.pipeline.options import Options
from tensorkiln.runtime import Model
from tensorkiln.runtime.digests import Contents
from tensorkiln.runtime.model import bundle_in, clock_of, flattened, run_flat, watcher_of
from tensorkiln.targets import find_target
from tensorkiln.toolchain import find_compiler
from tensorkiln.workbench.profiling import repeated
from tensorkiln.workbench.verification import LOWERED_TOLERANCE, TOLERANCE, Tensors, Verdict

_SWITCH = b"TK_WATCHED"
Event = tuple[str, float]
"""A call's kernel and its seconds."""


def oracle_results(model: Model, file: Exported, feeds: Tensors, options: Options) -> Tensors:
    names = [info.name for info in model.outputs]
    is_cut = not set(names) <= set(outline(file.source).outputs)
    oracle = usual_rival(file.source, model.report.rounding)
    rival = open_rival(oracle, file.source, 1, True, names if is_cut else None)
    results = flattened(model, rival(rival_inputs(model, feeds, options)), model.outputs)
    return {name: np.asarray(each) for name, each in results.items()}


def verdict(
    model: Model, feeds: Tensors, expected: Tensors, against: str, tolerance: float | None
) -> Verdict:
    if tolerance is None:
        tolerance = TOLERANCE if model.report.precision == "float32" else LOWERED_TOLERANCE
    results = run_flat(model, feeds).items()
    errors = {x: difference(ours, expected[x]) if x in expected else np.inf for x, ours in results}
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    return Verdict(against, tolerance, shapes, errors, max(errors.values()) <= tolerance, None)


@dataclass(frozen=True)
class KernelTime:
    kernel: str
    ops: tuple[str, ...]
    runs: int
    seconds: float
    """For all of its calls in one run: the median over the runs."""


def timed_runs(model: Model, feeds: Tensors, seconds: float) -> list[list[Event]]:
    return repeated((_watched if model.executor == "aot" else _stepped)(model, feeds), seconds)


def kernel_times(model: Model, runs: list[list[Event]]) -> list[KernelTime]:
    """The slowest first."""
    spent: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    for at, events in enumerate(runs):
        for name, seconds in events:
            spent[name][at] += seconds
    ops, calls = {x.name: x.ops for x in model.report.kernels}, Counter(x for x, _ in runs[-1])
    found = (KernelTime(x, ops[x], calls[x], statistics.median(y)) for x, y in spent.items())
    return sorted(found, key=lambda each: -each.seconds)


def _stepped(model: Model, feeds: Tensors) -> Callable[[], list[Event]]:
    clock = clock_of(model)

    def run() -> list[Event]:
        def observe(number: int, call: Callable[[], None], *_: object) -> None:
            start = clock()
            call()
            events.append((model.report.kernels[number].name, clock() - start))

        events: list[Event] = []
        run_flat(model, feeds, observe)
        return events

    return run


def _watched(model: Model, feeds: Tensors) -> Callable[[], list[Event]]:
    """The saved source is built again, with a call to us before and after each kernel."""
    marks: list[tuple[bytes, float]] = []
    watch = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(
        lambda x: marks.append((x, time.perf_counter()))
    )
    watched = _with_watch(model)

    def run() -> list[Event]:
        marks.clear()
        watcher_of(watched).value = ctypes.cast(watch, ctypes.c_void_p).value
        run_flat(watched, feeds)
        names = (re.findall(r"run_(\w+)\(", call.decode())[0] for call, _ in marks[::2])
        return [(x, end - start) for x, (_, start), (_, end) in zip(names, marks[::2], marks[1::2])]

    return run


def _with_watch(model: Model) -> Model:
    bundle, name = bundle_in(model), model.name
    source = bundle.files.get(f"{name}.c", b"") if f"{name}.h" in bundle.files else b""
    is_alone = not (bundle.manifest.level_starts or any(x.backend for x in model.report.kernels))
    if not (is_alone and _SWITCH in source):
        raise OptionError(
            "a saved model can be profiled if it is for a CPU, has no back end, and has its "
            "source from this version. Profile the file that it was made from."
        )
    files: dict[str, Contents] = {
        **bundle.files,
        f"{name}.c": b"#define %b\n%b" % (_SWITCH, source),
    }
    if bundle.manifest.has_built_in_weights:
        files[f"{name}.weights"] = bundle.weights.data
    library = find_compiler(find_target(model.target)).shared_library(name, files)
    return Model(replace(bundle, library=library, levels=()), model.threads)
