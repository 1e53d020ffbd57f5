"""Run time against ONNX Runtime and OpenVINO: `python -m bench.speed [MODEL:SHAPE ...]`.

Outputs are compared first. Then all take turns in one process with the same thread count,
and the ratio is the median over the turns.
"""

import argparse
import math
import statistics
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import tensorkiln
from bench import chart, rival
from bench.cases import Case
from tensorkiln import ops
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare_all
from tensorkiln.targets import find_target
from tensorkiln.targets.products import BYTES

_FLOATS = [
    "minilm:1x128",
    "minilm:1x16",
    "bert-base:1x128",
    "ocr-detector:1x3x640x640",
    "ocr-recogniser:1x3x48x320",
    "ocr-classifier:1x3x48x192",
    "squeezenet:1x3x224x224",
    "shufflenet:1x3x224x224",
    "inception-v1:1x3x224x224",
    "minilm:2x77",
    "minilm:1x200",
    "bert-base:4x128",
    "bert-base:2x77",
    "bert-base:1x200",
    "bert-base-sdpa:1x128",
    "bert-base-dynamo:1x128",
    "bert-base-dynamo-sdpa:1x128",
    "distilgpt2:1x64",
    "distilgpt2-dynamo-sdpa:2x77",
    "distilbert:2x77",
    "roberta-base:1x200",
    "mpnet-base:1x128",
    "e5-small:2x77",
    "vit-base:1x3x224x224",
    "piper:1x60",
    "whisper-tiny:1x80x3000",
    "wav2vec2-base:1x80000",
    "t5-small:1x64",
    "whisper-decoder:1x32",
    "detr:1x3x480x640",
    "dinov2-small:1x3x224x224",
    "smollm2:1x64",
    "smollm2-cache:1x1x64",
    "kokoro-cut:1x30",
    "minilm-fused:1x128",
    "minilm-half:1x128",
    "distilgpt2-cache-half:1x1x64",
]
_INT8_FILES = [
    "minilm-int8:1x128",
    "minilm-int8:8x128",
    "bert-base-int8:1x128",
    "vit-base-int8:1x3x224x224",
    "resnet-50-qdq:1x3x224x224",
]
TARGETS = {
    "resnet-50:1x3x224x224": 1.35,
    "mobilenet-v2:1x3x224x224": 1.35,
    **dict.fromkeys(_FLOATS, 1.15),
    "minilm-4bit:1x128": 1.0,
    **dict.fromkeys(_INT8_FILES, 1.15 if BYTES in find_target("native").products else 1.0),
    "mobilenet-v2-qlinear:1x3x224x224": 1.0,
}
"""Against the faster rival."""
MEAN = 1.45
HEADLINES = {
    "minilm:1x128": "MiniLM",
    "bert-base:1x128": "BERT-base",
    "distilgpt2:1x64": "DistilGPT-2",
    "smollm2-cache:1x1x64": "SmolLM2 step",
    "resnet-50:1x3x224x224": "ResNet-50",
    "mobilenet-v2:1x3x224x224": "MobileNetV2",
    "vit-base:1x3x224x224": "ViT-base",
    "ocr-detector:1x3x640x640": "OCR detector",
    "whisper-tiny:1x80x3000": "Whisper-tiny",
    "piper:1x60": "Piper",
}


class Row(NamedTuple):
    error: float
    share_of_peak: float
    seconds: float
    ratios: list[list[float]]
    """For each thread count and each rival."""

    @property
    def least(self) -> float:
        return min(map(min, self.ratios))

    def cells(self, target: float) -> str:
        peak = "" if math.isnan(self.share_of_peak) else f"{self.share_of_peak:.0%}"
        ratios = [x for each in self.ratios for x in [*map("{:.2f}".format, each), ""][:2]]
        verdict = f"{target}{' missed' * (self.least < target)}"
        return " | ".join(
            [f"{self.error:.0e}", peak, f"{self.seconds * 1e3:.4g}", *ratios, verdict]
        )


def product_gflop(graph: tensorkiln.Graph) -> float:
    """As the model is written, so that Winograd's method can pass the peak. NaN if data decides."""
    if not graph.is_static:
        return math.nan
    products = 0
    for result in (node.results[0] for node in graph.nodes):
        if isinstance(result.op, ops.BatchMatmul | ops.Dense | ops.BlockDense):
            products += result.type.size * result.operands[0].shape[-1]
        elif isinstance(result.op, ops.Conv | ops.ConvTranspose):
            places = result if isinstance(result.op, ops.Conv) else result.operands[0]
            products += math.prod(places.shape[:-1]) * result.operands[1].type.size
    return 2 * products / 1e9


def rivals_for(case: Case, threads: int) -> list:
    """OpenVINO takes part where it can load the model, and its results pass the same check."""
    runs = [partial(rival.session(case.path, threads).run, None, case.feeds)]
    try:
        run = partial(rival.openvino(case.path, threads, case.shapes), case.feeds)
        case.error_of(run())
    except (RuntimeError, AssertionError) as error:
        print(f"without OpenVINO: {str(error).strip().splitlines()[-1]}", file=sys.stderr)
        return runs
    return [*runs, run]


def measure(case: Case, turns: int, thread_counts: list[int]) -> Row:
    graph = tensorkiln.from_onnx(case.path, shapes=case.shapes)
    times, shares = [], []
    for threads in thread_counts:
        model, peaks = tensorkiln.compile(graph, threads=threads), []

        def note_peak(peaks=peaks, threads=threads) -> None:
            peaks.append(machine.fma_gflops(threads))

        times.append(compare_all(case.checked(model), rivals_for(case, threads), turns, note_peak))
        shares.append(product_gflop(graph) / times[-1][0].ours / statistics.quantiles(peaks)[-1])
    return Row(
        case.error(model), shares[0], times[0][0].ours, [[x.ratio for x in each] for each in times]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(TARGETS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--chart", type=Path, help="draw the headline cases into this SVG file")
    options = parser.parse_args()
    versions = (f"{name} {version(name)}" for name in ("onnxruntime", "openvino"))
    print(f"{machine.description()}, {', '.join(versions)}\n")
    columns = [f"{name}, {n}" for n in options.threads for name in ("ONNX Runtime", "OpenVINO")]
    print(f"| model and input | error | FMA peak | ours, ms | {' | '.join(columns)} | target |")
    print("|---" * (5 + len(columns)) + "|")
    rows = {}
    for text in options.cases:
        rows[text] = row = measure(Case(text), options.turns, options.threads)
        print(f"| {text} | {row.cells(TARGETS.get(text, 1.15))} |", flush=True)
    mean = statistics.geometric_mean(row.least for row in rows.values())
    print(f"\nThe geometric mean of each case's least ratio is {mean:.2f}. The target is {MEAN}.")
    if options.chart:
        shown = {name: rows[text].ratios for text, name in HEADLINES.items() if text in rows}
        options.chart.write_text(chart.bars(shown, options.threads, machine.description()))
    return int(any(row.least < TARGETS.get(text, 1.15) for text, row in rows.items()))


if __name__ == "__main__":
    sys.exit(main())
