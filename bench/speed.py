"""Run time against ONNX Runtime: `python -m bench.speed [MODEL:SHAPE ...]`.

Outputs are compared first. Then both sides take turns in one process with the same thread count,
and the ratio is the median over the turns.
"""

import argparse
import math
import statistics
import sys

import onnxruntime

import tensorkiln
from bench import machine, rival
from bench.cases import Case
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
    "resnet-50:1x3x224x224": 1.25,
    "mobilenet-v2:1x3x224x224": 1.25,
    "vit-base:1x3x224x224": 1.1,
    "piper:1x60": 1.1,
    "whisper-tiny:1x80x3000": 1.1,
    "wav2vec2-base:1x80000": 1.1,
    "ocr-detector:1x3x640x640": 1.1,
    "ocr-recogniser:1x3x48x320": 1.1,
    "ocr-classifier:1x3x48x192": 1.1,
    "t5-small:1x64": 1.0,
    "whisper-decoder:1x32": 1.0,
    "detr:1x3x480x640": 1.0,
    "dinov2-small:1x3x224x224": 1.0,
    "smollm2:1x64": 1.0,
    "smollm2-cache:1x1x64": 1.0,
    "kokoro:1x30": 1.0,
    "minilm-fused:1x128": 1.0,
    "minilm-half:1x128": 1.0,
    "distilgpt2-cache-half:1x1x64": 1.0,
    "minilm-4bit:1x128": 1.0,
    "minilm-int8:1x128": 0.85,
    "resnet-50-qdq:1x3x224x224": 1.0,
    "mobilenet-v2-qlinear:1x3x224x224": 1.0,
}


def product_gflop(graph: tensorkiln.Graph) -> float:
    """As the model is written, so that Winograd's method can pass the peak. NaN if data decides."""
    if not graph.is_static:
        return math.nan
    products = 0
    for result in (node.results[0] for node in graph.nodes):
        if isinstance(result.op, ops.BatchMatmul | ops.Dense):
            products += result.type.size * result.operands[0].shape[-1]
        elif isinstance(result.op, ops.Conv | ops.ConvTranspose):
            places = result if isinstance(result.op, ops.Conv) else result.operands[0]
            products += math.prod(places.shape[:-1]) * result.operands[1].type.size
    return 2 * products / 1e9


def measure(case: Case, threads: int, turns: int) -> tuple[Comparison, float, float]:
    """The times, the error, and our share of the FMA peak."""
    graph = tensorkiln.from_onnx(case.path, shapes=case.shapes)
    model, session = tensorkiln.compile(graph, threads=threads), rival.session(case.path, threads)
    error, peaks = case.error(model), []
    times = compare(
        lambda: model.run(case.feeds),
        lambda: session.run(None, case.feeds),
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
    for text in options.cases:
        case, target = Case(text), TARGETS.get(text, 1)
        for threads in options.threads:
            times, error, share = measure(case, threads, options.turns)
            missed |= times.ratio < target
            peak = "" if math.isnan(share) else f"{share:.0%}"
            print(
                f"| {text} | {threads} | {error:.0e} | {peak} | {times.cells(target)} |", flush=True
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
