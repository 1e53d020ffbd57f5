"""Modules against eager PyTorch and `torch.compile`'s default: `python -m bench.pytorch`."""

import argparse
import sys
from functools import partial

import torch

import tensorkiln
from bench import export, inputs, rival
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare


def cases():
    images = (torch.randn(1, 3, 224, 224),)
    text = inputs.padded_text(["input_ids", "attention_mask"], (1, 128))
    minilm = export.pretrained("sentence-transformers/all-MiniLM-L6-v2", "sdpa")
    yield "minilm:1x128", export.FirstOutput(minilm), tuple(map(torch.from_numpy, text.values()))
    yield "resnet-50:1x3x224x224", export.image_classifier("microsoft/resnet-50"), images


def first(results) -> torch.Tensor:
    return results if isinstance(results, torch.Tensor) else results[0]


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    print(f"{machine.description()}, PyTorch {torch.__version__}\n")
    print("| case | threads | error | ours, ms | eager | Inductor | eager, through our backend |")
    print("|---" * 7 + "|")
    missed = False
    for name, module, example in cases():
        graph, eager = tensorkiln.from_torch(module.eval(), example), partial(module, *example)
        for threads in options.threads:
            torch.set_num_threads(threads)
            torch.compiler.reset()
            ours = partial(tensorkiln.compile(graph, threads=threads), *example)
            inductor, backend = (
                partial(torch.compile(module, backend=x), *example)
                for x in ("inductor", "tensorkiln")
            )
            error = rival.checked_error(ours(), [first(eager()).numpy()])
            for other in (inductor, backend):
                rival.checked_error(ours(), [first(other()).numpy()])
            pairs = (ours, eager), (ours, inductor), (backend, eager)
            times = [compare(*pair, options.turns) for pair in pairs]
            missed |= times[0].ratio < 1
            ratios = " | ".join(f"{each.ratio:.2f}" for each in times)
            print(
                f"| {name} | {threads} | {error:.0e} | {times[0].ours * 1e3:.4g} | {ratios} |",
                flush=True,
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
