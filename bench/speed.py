"""Run time against ONNX Runtime: `python -m bench.speed [MODEL:BATCHxLENGTH ...]`.

Outputs are compared first. Then both sides take turns in one process with the same thread count,
and the ratio is the median over the turns, so that a drifting machine slows both alike.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import onnxruntime

import tensorkiln
from bench import machine, models, rival
from tensorkiln import ops

TARGETS = {
    "minilm:1x128": 1.2,
    "bert-base:1x128": 1.1,
    "bert-base:4x128": 1.1,
    "distilgpt2:1x64": 1.1,
    "minilm:1x16": 1.05,
    "minilm:2x77": 1.05,
    "minilm:1x200": 1.05,
    "bert-base:2x77": 1.05,
    "bert-base:1x200": 1.05,
    "bert-base-sdpa:1x128": 1.05,
    "bert-base-dynamo:1x128": 1.05,
    "bert-base-dynamo-sdpa:1x128": 1.05,
    "distilgpt2-dynamo-sdpa:2x77": 1.05,
    "distilbert:2x77": 1.05,
    "roberta-base:1x200": 1.05,
    "mpnet-base:1x128": 1.05,
    "e5-small:2x77": 1.05,
}

_SHORTEST_TURN = 0.1
_SETTLING_TIME = 0.08
"""ONNX Runtime's workers spin for tens of milliseconds after a call."""


@dataclass(frozen=True)
class Result:
    error: float
    ours: float
    theirs: float
    ratios: list[float]
    share_of_peak: float


def seconds_per_call(run: Callable[[], object]) -> float:
    time.sleep(_SETTLING_TIME)
    times: list[float] = []
    while sum(times) < _SHORTEST_TURN:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def product_gflop(graph: tensorkiln.Graph) -> float:
    products = (node for node in graph.nodes if isinstance(node.op, ops.BatchMatmul | ops.Dense))
    return sum(2 * x.results[0].type.size * x.operands[0].shape[-1] for x in products) / 1e9


def measure(case: str, threads: int, turns: int) -> Result:
    name, size = case.split(":")
    path, shape = models.path_of(name), tuple(map(int, size.split("x")))
    graph = tensorkiln.from_onnx(path, shapes={"input_ids": shape})
    model, session = tensorkiln.compile(graph, threads=threads), rival.session(path, threads)
    feeds = rival.padded_text([info.name for info in model.inputs], shape)
    error = rival.checked_error(model.run(feeds), session.run(None, feeds))
    ours, theirs, peaks = [], [], []
    for _ in range(turns):
        theirs.append(seconds_per_call(lambda: session.run(None, feeds)))
        ours.append(seconds_per_call(lambda: model.run(feeds)))
        peaks.append(machine.fma_gflops(threads))
    gflop = product_gflop(graph)
    return Result(
        error,
        statistics.median(ours),
        statistics.median(theirs),
        [b / a for a, b in zip(ours, theirs)],
        gflop / statistics.median(ours) / statistics.quantiles(peaks)[-1],
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(TARGETS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    print(f"{machine.cpu_name()}, ONNX Runtime {onnxruntime.__version__}\n")
    print(
        "| case | threads | error | ours, ms | theirs, ms | ratio (quartiles) | FMA peak | target |"
    )
    print("|---" * 8 + "|")
    missed = False
    for case in options.cases:
        for threads in options.threads:
            result, target = measure(case, threads, options.turns), TARGETS.get(case, 1.0)
            low, ratio, high = statistics.quantiles(result.ratios)
            missed |= ratio < target
            print(
                f"| {case} | {threads} | {result.error:.0e} | {result.ours * 1e3:.1f} "
                f"| {result.theirs * 1e3:.1f} | {ratio:.2f} ({low:.2f} to {high:.2f}) "
                f"| {result.share_of_peak:.0%} | {target}{' missed' * (ratio < target)} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
