"""Our time over ONNX Runtime's, on one thread: `python -m bench.sweep [PATTERN ...]`.

Outputs are compared first. Then the two take turns, and each side's quickest run counts.
"""

import argparse
import fnmatch
import statistics
import sys
import time
import timeit
from functools import partial

import numpy as np

import tensorkiln
from bench import rival
from bench.sweep import networks, operators
from bench.sweep.sketch import Sketch
from tensorkiln.measuring import machine

WORST, MEAN = 1.5, 0.6
_TOLERANCE = 2e-3


def sketched(write, leaves_open: bool):
    net = Sketch(leaves_open)
    return net.model(write(net)), net.feeds


CASES = {name: partial(sketched, write) for name, write in operators.CASES.items()} | {
    "model-detector": partial(sketched, networks.detector),
    "model-recommender": partial(sketched, networks.recommender),
    "model-keras": networks.keras_lstm,
}


def check(name: str, ours: dict[str, np.ndarray], theirs: list[np.ndarray]) -> None:
    for a, b in zip(ours.values(), theirs, strict=True):
        allowed = _TOLERANCE * np.abs(b).max() if b.dtype.kind == "f" else 0
        is_alike = (a.shape, a.dtype) == (b.shape, b.dtype)
        if not (
            is_alike and np.abs(a.astype("d") - b).max() <= allowed + operators.LEEWAY.get(name, 0)
        ):
            raise AssertionError(f"the outputs of {name} differ")


def seconds(name: str, leaves_open: bool, budget: float) -> tuple[float, float]:
    proto, feeds = CASES[name](leaves_open)
    ours = partial(tensorkiln.compile(proto, threads=1).run, feeds)
    theirs = partial(rival.session(proto.SerializeToString(), 1).run, None, feeds)
    check(name, ours(), theirs())
    turns, end = [], time.perf_counter() + budget
    while len(turns) < 5 or time.perf_counter() < end:
        turns.append([timeit.timeit(run, number=1) for run in (ours, theirs)])
    return tuple(np.min(turns, axis=0))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=", ".join(CASES))
    parser.add_argument("--sizes", nargs="+", choices=["fixed", "open"], default=["fixed", "open"])
    parser.add_argument("--seconds", type=float, default=0.2, help="for timing each case")
    options = parser.parse_args()
    names = [x for x in CASES if any(fnmatch.fnmatch(x, each) for each in options.patterns)]
    if not names:
        parser.error("no case has such a name")
    print(f"{machine.description()}\n\n| case | sizes | ours, ms | theirs, ms | ours over theirs |")
    print("|---" * 5 + "|")
    has_missed = False
    for sizes in options.sizes:
        ratios = []
        for name in names:
            ours, theirs = seconds(name, sizes == "open", options.seconds)
            ratios.append(ours / theirs)
            cells = f"{ours * 1e3:.3g} | {theirs * 1e3:.3g} | {_verdict(ratios[-1], WORST)}"
            print(f"| {name} | {sizes} | {cells} |", flush=True)
        mean = statistics.geometric_mean(ratios)
        print(f"| geometric mean | {sizes} | | | {_verdict(mean, MEAN)} |")
        has_missed |= max(ratios) > WORST or mean > MEAN
    return int(has_missed)


def _verdict(ratio: float, limit: float) -> str:
    return f"{ratio:.2f}, over {limit}" if ratio > limit else f"{ratio:.2f}"


if __name__ == "__main__":
    sys.exit(main())
