"""MLPerf Tiny, on an emulated Cortex-M4 and on the host: `python -m bench.tiny [SECTION ...]`.

The first needs Arm's GCC and QEMU. Outputs are compared with LiteRT's reference kernels first.
"""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import tensorkiln
from bench import litert
from bench.board import run_on_board
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare

MOST_WORKSPACE = dict(zip(litert.MLPERF_TINY, (12_000, 36_864, 41_472, 768)))
SPEED_TARGET = 1.1


def checked_inputs(model: tensorkiln.Model, path: Path) -> list[np.ndarray]:
    oracle = litert.LiteRt(path.read_bytes())
    for inputs in (litert.random_inputs(model, seed) for seed in range(20)):
        np.testing.assert_array_equal(list(model(*inputs).values()), oracle(*inputs))
    return inputs


def memory(turns: int) -> bool:
    print(
        "| model | workspace | at most | live peak | with reshapes | flash | stack | instructions |"
    )
    print("|---" * 8 + "|")
    missed = False
    for name, limit in MOST_WORKSPACE.items():
        path = litert.folder() / f"{name}.tflite"
        build = partial(
            tensorkiln.compile, path, target="cortex-m4", io_in_workspace=True, name="model"
        )
        model, kept = build(), build(disable=["remove_reshapes"]).report.workspace_bytes
        inputs, report = checked_inputs(model, path), model.report
        with tempfile.TemporaryDirectory() as folder:
            outcome = run_on_board(model, inputs, Path(folder))
        np.testing.assert_array_equal(outcome.outputs, list(model(*inputs).values()))
        missed |= report.workspace_bytes > limit
        numbers = (
            report.workspace_bytes,
            limit,
            report.live_peak_bytes,
            kept,
            report.flash_bytes,
            outcome.stack_bytes,
            outcome.instructions,
        )
        print(f"| {name} | {' | '.join(f'{each:,}' for each in numbers)} |", flush=True)
    return missed


def speed(turns: int) -> bool:
    """Both sides get their inputs from Python and hand their outputs back."""
    print(
        f"\n{machine.description()}\n\n"
        "| model | threads | ours, ms | XNNPACK, ms | ratio (quartiles) | target |"
    )
    print("|---" * 6 + "|")
    means = []
    for threads in (1, 2):
        ratios = []
        for path in (litert.folder() / f"{name}.tflite" for name in litert.MLPERF_TINY):
            model = tensorkiln.compile(path, threads=threads)
            rival = litert.LiteRt(path.read_bytes(), False, threads)
            inputs = checked_inputs(model, path)
            feeds = {info.name: array for info, array in zip(model.inputs, inputs)}
            times = compare(partial(model.run, feeds), partial(rival, *inputs), turns)
            ratios.append(times.ratio)
            print(f"| {path.stem} | {threads} | {times.cells(0).removesuffix(' 0')} |", flush=True)
        means.append(statistics.geometric_mean(ratios))
        print(f"| geometric mean | {threads} | | | {means[-1]:.2f} | {SPEED_TARGET} |")
    return min(means) < SPEED_TARGET


def main() -> int:
    sections = {each.__name__: each for each in (memory, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections), help=", ".join(sections))
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    return int(sum(sections[name](options.turns) for name in options.sections) > 0)


if __name__ == "__main__":
    sys.exit(main())
