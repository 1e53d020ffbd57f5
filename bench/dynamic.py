"""Models built once for every size: `python -m bench.dynamic [SECTION ...]`."""

import argparse
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import tensorkiln
from bench import inputs, models, rival
from bench.cases import Case
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare, seconds_per_call

LONGEST_CALL = 10e-6


AGAINST_STATIC = {
    "minilm": ["1x23", "1x128", "3x50"],
    "resnet-50": ["1x3x224x224", "3x3x224x224"],
    "mobilenet-v2": ["1x3x224x224", "3x3x224x224"],
    "ocr-recogniser": ["1x3x48x320"],
}


def against_static(threads: int):
    """Here the other side is our own build for exactly that size."""
    for name, sizes in AGAINST_STATIC.items():
        symbolic = tensorkiln.compile(models.path_of(name), threads=threads)
        for text in (f"{name}:{size}" for size in sizes):
            case = Case(text)
            static = tensorkiln.compile(case.path, shapes=case.shapes, threads=threads)
            target = 0.9 if name == "minilm" else 0.91
            yield (
                f"{text}, against the static build",
                *map(case.checked, (symbolic, static)),
                target,
            )


def against_rival(name: str, threads: int, cases):
    path = models.path_of(name)
    model, session = tensorkiln.compile(path, threads=threads), rival.session(path, threads)
    for label, feeds, target in cases([info.name for info in model.inputs]):
        rival.checked_error(model.run(feeds), session.run(None, feeds))
        yield label, partial(model.run, feeds), partial(session.run, None, feeds), target


def silero(threads: int):
    return against_rival("silero", threads, lambda _: [("Silero VAD", inputs.sound(), 2.5)])


def decoding(threads: int):
    def steps(names):
        for past in (16, 256):
            yield (
                f"DistilGPT-2 step after {past} tokens",
                inputs.decoding_step(names, 1, 1, past),
                1,
            )

    return against_rival("distilgpt2-cache", threads, steps)


def loading(threads: int):
    """A load reads and checks all weights."""
    for name, target in {"silero": 10, "minilm": 3, "distilgpt2-cache": 3}.items():
        path = models.path_of(name)
        with tempfile.TemporaryDirectory() as folder:
            tensorkiln.compile(path).save(saved := Path(folder, "saved"))
            load = partial(tensorkiln.load, saved, threads=threads)
            yield f"load {name}", load, partial(rival.session, path, threads), target


def call_cost(turns: int) -> float:
    """The whole time of a call to a model that has symbolic sizes and next to nothing to do."""
    proto = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        g (float[n] a, float[n] b, float[n] c) => (float[n] y, float[n] z) {
            y = Add(a, b) z = Neg(c)
        }
    """)
    model, feeds = tensorkiln.compile(proto), {name: np.ones(8, np.float32) for name in "abc"}
    return statistics.median(seconds_per_call(lambda: model.run(feeds)) for _ in range(turns))


SECTIONS = {each.__name__: each for each in (against_static, silero, decoding, loading)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=", ".join(SECTIONS))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    print(f"{machine.description()}, ONNX Runtime {onnxruntime.__version__}\n")
    print(
        "| case | threads | ours, ms | theirs, ms | ratio (quartiles) | target |\n"
        + "|---" * 6
        + "|"
    )
    missed = False
    for section in options.sections:
        for threads in options.threads:
            for label, ours, theirs, target in SECTIONS[section](threads):
                result = compare(ours, theirs, options.turns)
                missed |= result.ratio < target
                print(f"| {label} | {threads} | {result.cells(target)} |", flush=True)
    cost = call_cost(options.turns)
    print(
        f"\nA call from Python with three inputs and two outputs: {cost * 1e6:.1f} µs (target 10)."
    )
    return int(missed or cost > LONGEST_CALL)


if __name__ == "__main__":
    sys.exit(main())
