"""`torch.compile` with our back end and with Inductor: `python -m bench.pytorch`.

`speed` times the two in turns. `start` measures the first call and the peak of memory, each in a
fresh process with empty caches. `export` times `from_torch` against the same model from ONNX.
"""

import argparse
import copy
import os
import resource
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import torch

import tensorkiln
from bench import export, inputs, rival
from bench.compile_time import in_fresh_process
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare

NEW_TOKENS = 32


def bert_base() -> tuple[torch.nn.Module, tuple]:
    text = inputs.padded_text(["input_ids", "attention_mask"], (1, 128))
    module = export.FirstOutput(export.pretrained("google-bert/bert-base-uncased", "sdpa"))
    return module.eval(), tuple(map(torch.from_numpy, text.values()))


def resnet_50() -> tuple[torch.nn.Module, tuple]:
    module = export.Logits(export.image_classifier("microsoft/resnet-50"))
    return module.eval(), (torch.randn(1, 3, 224, 224, generator=torch.manual_seed(0)),)


def distilgpt2() -> tuple[torch.nn.Module, tuple]:
    prompt = inputs.padded_text(["input_ids"], (1, 32))["input_ids"][:, :16]
    return export.pretrained("distilbert/distilgpt2", "sdpa").eval(), (torch.from_numpy(prompt),)


CASES = {"bert-base": bert_base, "resnet-50": resnet_50, "distilgpt2": distilgpt2}


def generate(model: torch.nn.Module, prompt: torch.Tensor) -> torch.Tensor:
    """The logits of every step."""
    lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "pad_token_id": 0}
    cache = {"use_cache": True, "cache_implementation": "static", "disable_compile": True}
    found = model.generate(
        prompt, **lengths, **cache, output_logits=True, return_dict_in_generate=True
    )
    return torch.stack(found.logits)


def runner(
    module: torch.nn.Module, example: tuple, backend: str | None, is_frozen: bool = False
) -> Callable:
    """It shares the module's weights."""
    module = copy.copy(module)
    if backend:
        options = {"freeze_params": True} if is_frozen and backend == "tensorkiln" else None
        module.forward = torch.compile(module.forward, backend=backend, options=options)
    run = (
        partial(generate, module, *example)
        if hasattr(module, "generate")
        else partial(module, *example)
    )
    return (
        torch._inductor.config.patch(freezing=True)(run)
        if is_frozen and backend == "inductor"
        else run
    )


def speed(name: str, threads: int, turns: int) -> Iterator[tuple[str, float, float]]:
    module, example = CASES[name]()
    expected = [runner(module, example, None)().numpy()]
    for label, is_frozen, target in [("default", False, 1.1), ("frozen", True, 1.2)]:
        torch.compiler.reset()
        sides = [runner(module, example, x, is_frozen) for x in ("tensorkiln", "inductor")]
        for run in sides * 3:
            rival.checked_error({"": run().numpy()}, expected)
        times = compare(*sides, turns)
        yield (
            f"{label}: Inductor's {times.theirs * 1e3:.4g} ms over our {times.ours * 1e3:.4g}",
            times.ratio,
            target,
        )


@torch.no_grad()
def first_call(name: str, threads: int, backend: str | None) -> tuple[float, int]:
    """Its seconds, and the most bytes that the process has held after a further call."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORKILN_CACHE"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ[
            "TMPDIR"
        ] = tempfile.tempdir = folder
        torch.set_num_threads(threads)
        module, example = CASES[name]()
        start = time.perf_counter()
        (run := runner(module, example, backend))()
        seconds = time.perf_counter() - start
        run()
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def start(name: str, threads: int, _: int) -> Iterator[tuple[str, float, float]]:
    (ours, held), (theirs, _), (_, eager) = (
        in_fresh_process(first_call, name, threads, x) for x in ("tensorkiln", "inductor", None)
    )
    yield f"first call: Inductor's {theirs:.1f} s over our {ours:.1f}", theirs / ours, 2
    yield (
        f"peak memory: eager's {eager / 1e6:.0f} MB over our {held / 1e6:.0f}",
        eager / held,
        1 / 1.3,
    )


def against_onnx(name: str, threads: int, turns: int) -> Iterator[tuple[str, float, float]]:
    module, example = CASES[name]()
    if hasattr(module, "generate"):
        module, example = export.FirstOutput(module).eval(), (*example, torch.ones_like(*example))
    with tempfile.TemporaryDirectory() as folder:
        torch.onnx.export(
            module, example, path := Path(folder, "model.onnx"), dynamo=False, opset_version=17
        )
        sources = tensorkiln.from_torch(module, example), path
        sides = [partial(tensorkiln.compile(x, threads=threads), *example) for x in sources]
    for run in sides:
        rival.checked_error(run(), [module(*example).numpy()])
    times = compare(*sides, turns)
    yield (
        f"from ONNX, {times.theirs * 1e3:.4g} ms, over from_torch, {times.ours * 1e3:.4g}",
        times.ratio,
        0.95,
    )


MEASURES = {"speed": speed, "start": start, "export": against_onnx}


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=MEASURES, help=", ".join(MEASURES))
    parser.add_argument("--cases", nargs="+", default=CASES, choices=CASES)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=9)
    options, missed = parser.parse_args(), False
    print(f"{machine.description()}, PyTorch {torch.__version__}\n")
    print("| case | threads | measure | ratio | at least |\n" + "|---" * 5 + "|")
    for measure, name, threads in product(options.measures, options.cases, options.threads):
        torch.set_num_threads(threads)
        for label, ratio, target in MEASURES[measure](name, threads, options.turns):
            missed |= ratio < target
            verdict = f"{target:.2f}{' missed' * (ratio < target)}"
            print(
                f"| {name} | {threads} | {label} | {ratio:.2f} | {verdict} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    warnings.filterwarnings("error", "tensorkiln leaves")
    sys.exit(main())
