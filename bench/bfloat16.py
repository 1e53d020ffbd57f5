"""bfloat16 against OpenVINO's: `python -m bench.bfloat16 [MODEL:SHAPE ...]`.

An error is the length of the first output's difference from ONNX Runtime's in float32, over the
length of that. On a CPU without the instructions nothing is timed, and our errors come from their
twins in plain C.
"""

import argparse
import sys
from functools import partial

import tensorkiln
from bench import rival
from bench.cases import Case
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare
from tensorkiln.quantising.probing import relative_error
from tensorkiln.targets import TARGETS, find_target
from tensorkiln.targets.products import BFLOAT16_PAIRS

CASES = [
    "minilm:1x128",
    "minilm:8x128",
    "bert-base:1x128",
    "vit-base:1x3x224x224",
    "resnet-50:1x3x224x224",
]
LEAST_RATIO, MOST_ERROR = 1.15, 1.5
"""Both are relative to OpenVINO."""


def ours(case: Case, target, threads: int):
    options = {"target": target, "threads": threads, "precision": "bfloat16"}
    run = partial(tensorkiln.compile(case.path, shapes=case.shapes, **options).run, case.feeds)
    return run, relative_error(next(iter(run().values())), case.expected[0])


def meets_the_targets(text: str, case: Case, threads: int, turns: int) -> bool:
    run, error = ours(case, "native", threads)
    theirs = partial(rival.openvino(case.path, threads, case.shapes, "bf16"), case.feeds)
    their_error = relative_error(theirs()[0], case.expected[0])
    times = compare(run, theirs, turns)
    is_met = times.ratio >= LEAST_RATIO and error <= MOST_ERROR * their_error
    figures = f"{error:.1e} | {their_error:.1e} | {times.ours * 1e3:.4g} | {times.ratio:.2f}"
    print(f"| {text} | {threads} | {figures}{' missed' * (not is_met)} |", flush=True)
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    print(machine.description(), end="\n\n")
    if BFLOAT16_PAIRS not in find_target("native").products:
        for text in options.cases:
            error = ours(Case(text), TARGETS["x86-64-v4-amx"].twin(), 2)[1]
            print(f"{text}: an error of {error:.1e} with the twin of AMX", flush=True)
        return 0
    print(
        "| model and input | threads | error | OpenVINO's | ours, ms | ratio |\n" + "|---" * 6 + "|"
    )
    cases = ((text, Case(text)) for text in options.cases)
    met = [meets_the_targets(*each, n, options.turns) for each in cases for n in options.threads]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
