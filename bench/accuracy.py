"""Our int8 against ONNX Runtime's quantiser, on real data: `python -m bench.accuracy [MODEL ...]`.

Each figure is the cosine between an output and the float32 one, on inputs that calibration did not
see. For text the output is a sentence's embedding, the mean over its tokens. For photos it is
the logits.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tensorkiln
from bench import derived, models, real_data, rival

TARGETS = {"minilm": 0.995, "bert-base": 0, "vit-base": 0, "resnet-50": 0}
"""The least mean. Each must also reach ONNX Runtime's."""


def cosines(outputs: list[np.ndarray], exact: list[np.ndarray]) -> np.ndarray:
    a, b = (
        np.array([x.reshape(-1, x.shape[-1]).mean(0) for x in each]) for each in (outputs, exact)
    )
    return (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)


def rows_for(name: str, count: int):
    path = models.path_of(name)
    session = rival.session(path, 2)
    names = [each.name for each in session.get_inputs()]
    is_text = "input_ids" in names
    samples, others = (real_data.sentences if is_text else real_data.photos)(names, count)
    exact = [session.run(None, feeds)[0] for feeds in others]
    shapes = None if is_text else {names[0]: (1, 3, 224, 224)}
    for ranges, calibration in {"calibrated": samples, "in each run": None}.items():
        start = time.perf_counter()
        model = tensorkiln.compile(path, shapes=shapes, quantize="int8", calibration=calibration)
        seconds = time.perf_counter() - start
        ours = cosines([next(iter(model.run(feeds).values())) for feeds in others], exact)
        with tempfile.TemporaryDirectory() as folder:
            derived.quantised(calibration, path, quantised := Path(folder, "model.onnx"))
            theirs = rival.session(quantised, 2, exact=True)
        yield ranges, ours, cosines([theirs.run(None, x)[0] for x in others], exact), model, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(TARGETS))
    parser.add_argument("--samples", type=int, default=32)
    options, has_missed = parser.parse_args(), False
    print("| model | ranges | ours | least | ONNX Runtime | least | in float | compiled in |")
    print("|---" * 8 + "|")
    for name in options.models:
        for ranges, ours, theirs, model, seconds in rows_for(name, options.samples):
            misses = ours.mean() < max(theirs.mean(), TARGETS.get(name, 0))
            figures = " | ".join(
                f"{x:.4f}" for each in (ours, theirs) for x in (each.mean(), each.min())
            )
            kept, verdict = len(model.report.float_layers), " missed" * int(misses)
            print(
                f"| {name} | {ranges} | {figures} | {kept} | {seconds:.0f} s{verdict} |",
                flush=True,
            )
            has_missed |= misses
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
