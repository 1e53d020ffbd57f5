"""`python -m bench.decoders` needs `pip install -e '.[bench-decoders]'`, which builds llama.cpp.

`race` times a prompt and the steps after it. `long` times a step late in the context. `size`
measures a saved generator on disk and in memory. Each first checks the logits.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

import tensorkiln
from bench import rival
from bench.decoders import engines, files
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import Comparison, compare_all

PROMPT, STEPS, LATE = 128, 16, 1900
TOKENS = 100 + np.arange(engines.CONTEXT) * 37 % 9000
TOLERANCES = {"float32": 1e-4, "int16": 1e-3, "int8": 0.15}
Row = tuple[str, float, float]

_RUNNING = """
import re, sys, tensorkiln
generator = tensorkiln.Generator(sys.argv[1], threads=int(sys.argv[2]))
"".join(generator.generate("A kiln is", max_tokens=64, stop_tokens=[]))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Case:
    def __init__(self, name: str, activations: str | None, saved: Path) -> None:
        self.name, self.folder, self.saved = name, files.folder_of(name), saved
        self.sizes = json.loads((self.folder / "genai_config.json").read_text())["model"]["decoder"]
        self.expected = self._exact_logits()
        generator = tensorkiln.Generator(self.folder, activations=activations)
        self.check(generator, TOLERANCES[activations or "int16"])
        generator.save(saved)
        self.weight_bytes = generator.model.report.weight_bytes

    def _exact_logits(self) -> np.ndarray:
        session = rival.session(files.with_float_activations(self.folder), 2)
        empty = np.zeros((1, self.sizes["num_key_value_heads"], 0, self.sizes["head_size"]), "f")
        tokens = TOKENS[None, : PROMPT + 1]
        feeds = {x.name: empty for x in session.get_inputs()}
        feeds |= {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
        return session.run(["logits"], feeds)[0][0, -2:]

    def check(self, engine, tolerance: float) -> None:
        found = [engine.feed(x).copy() for x in (TOKENS[:PROMPT], TOKENS[PROMPT : PROMPT + 1])]
        error = np.abs(found - self.expected).max() / np.abs(self.expected).max()
        print(f"{self.name}: {type(engine).__name__} is off by {error:.0e}", file=sys.stderr)
        if not error <= tolerance:
            sys.exit(f"That is more than {tolerance}.")


def prompt(engine) -> None:
    engine.reset(0)
    engine.feed(TOKENS[:PROMPT])


def steps(engine, start: int = PROMPT) -> None:
    engine.reset(start)
    for at in range(start, start + STEPS):
        engine.feed(TOKENS[at : at + 1])


def fastest(found: list[Comparison]) -> Comparison:
    return min(found, key=lambda each: each.ratio)


def paces(what: str, name: str, count: int, times: Comparison, target: float) -> Row:
    label = f"{what}: {count / times.ours:.4g} tokens/s; {name} {count / times.theirs:.4g}"
    return label, times.ratio, target


def race(case: Case, threads: int, turns: int) -> Iterator[Row]:
    ours = tensorkiln.Generator(case.saved, threads=threads)
    rivals = [engines.GenAi(case.folder, threads)]
    rivals += [engines.Llama(case.folder, threads, flash) for flash in (False, True)]
    for each in rivals:
        case.check(each, TOLERANCES["int8"])
    genai, *llamas = compare_all(partial(prompt, ours), [partial(prompt, x) for x in rivals], turns)
    yield paces("prompt", "GenAI", PROMPT, genai, 2)
    yield paces("prompt", "llama.cpp", PROMPT, fastest(llamas), 1.1)
    reading = [partial(repeated, x) for x in engines.readers(case.weight_bytes, threads)]
    found = compare_all(
        partial(steps, ours), [*(partial(steps, x) for x in rivals), *reading], turns
    )
    yield paces("generation", "GenAI", STEPS, found[0], 1.5)
    yield paces("generation", "llama.cpp", STEPS, fastest(found[1:3]), 1.1)
    yield paces("generation", "reading", STEPS, fastest(found[3:]), 0.8 * (case.name == "large"))


def repeated(run: Callable) -> None:
    for _ in range(STEPS):
        run()


def long(case: Case, threads: int, turns: int) -> Iterator[Row]:
    ours, sizes = tensorkiln.Generator(case.saved, threads=threads), case.sizes
    ours.feed(TOKENS[:LATE])
    per_token = (
        2 * sizes["num_hidden_layers"] * sizes["num_key_value_heads"] * sizes["head_size"] * 4
    )
    reading = engines.readers(case.weight_bytes + LATE * per_token, threads)
    found = compare_all(partial(steps, ours, LATE), [partial(repeated, x) for x in reading], turns)
    yield paces(f"after {LATE} tokens", "reading", STEPS, fastest(found), 1 / 1.3)


def size(case: Case, threads: int, _: int) -> Iterator[Row]:
    given = sum(x.stat().st_size for x in case.folder.glob("model.onnx*")) / 1e6
    saved = sum(x.stat().st_size for x in case.saved.iterdir()) / 1e6
    yield f"the file's {given:.0f} MB over our {saved:.0f}", given / saved, 1 / 1.15
    if case.name == "smollm2":
        command = [sys.executable, "-c", _RUNNING, case.saved, str(threads)]
        held = int(subprocess.check_output(command)) * 1024 / 1e6
        yield f"150 MB over our peak of {held:.0f}", 150 / held, 1


MEASURES = {"race": race, "long": long, "size": size}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=MEASURES, help=", ".join(MEASURES))
    parser.add_argument("--models", nargs="+", default=files.NAMES, choices=files.NAMES)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--activations", choices=TOLERANCES)
    parser.add_argument("--turns", type=int, default=5)
    options, missed = parser.parse_args(), False
    print(
        f"{machine.description()}\n\n| model | threads | measure | ratio | at least |\n"
        + "|---" * 5
        + "|"
    )
    for name in options.models:
        with tempfile.TemporaryDirectory() as saved:
            case = Case(name, options.activations, Path(saved))
            for measure, threads in product(options.measures, options.threads):
                for label, ratio, target in MEASURES[measure](case, threads, options.turns):
                    missed |= ratio < target
                    verdict = f"{target:.2f}{' missed' * (ratio < target)}" if target else ""
                    print(f"| {name} | {threads} | {label} | {ratio:.2f} | {verdict} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
