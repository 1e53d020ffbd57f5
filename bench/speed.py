"""Run time against ONNX Runtime: `python -m bench.speed [MODEL:BATCHxLENGTH ...]`.

Outputs are compared first. Then both sides take turns in one process with the same thread count,
and the ratio is the median over the turns.
"""

import argparse
import statistics
import sys

import onnxruntime

import tensorkiln
from bench import inputs, machine, models, rival
from bench.turns import Comparison, compare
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


def product_gflop(graph: tensorkiln.Graph) -> float:
    products = (node for node in graph.nodes if isinstance(node.op, ops.BatchMatmul | ops.Dense))
    return sum(2 * x.results[0].type.size * x.operands[0].shape[-1] for x in products) / 1e9


def measure(case: str, threads: int, turns: int) -> tuple[Comparison, float, float]:
    """The times, the error, and our share of the FMA peak."""
    name, size = case.split(":")
    path, shape = models.path_of(name), tuple(map(int, size.split("x")))
    graph = tensorkiln.from_onnx(path, shapes={"input_ids": shape})
    model, session = tensorkiln.compile(graph, threads=threads), rival.session(path, threads)
    feeds = inputs.padded_text([info.name for info in model.inputs], shape)
    error = rival.checked_error(model.run(feeds), session.run(None, feeds))
    peaks: list[float] = []
    times = compare(
        lambda: model.run(feeds),
        lambda: session.run(None, feeds),
        turns,
        between=lambda: peaks.append(machine.fma_gflops(threads)),
    )
    return times, error, product_gflop(graph) / times.ours / statistics.quantiles(peaks)[-1]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(TARGETS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    print(f"{machine.cpu_name()}, ONNX Runtime {onnxruntime.__version__}\n")
    print(
        "| case | threads | error | FMA peak | ours, ms | theirs, ms | ratio (quartiles) | target |"
    )
    print("|---" * 8 + "|")
    missed = False
    for case in options.cases:
        for threads in options.threads:
            (times, error, share), target = (
                measure(case, threads, options.turns),
                TARGETS.get(case, 1),
            )
            missed |= times.ratio < target
            print(
                f"| {case} | {threads} | {error:.0e} | {share:.0%} | {times.cells(target)} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
