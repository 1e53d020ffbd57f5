"""One group of benchmarks: `python -m bench.gpu.job bert:float16`.

It compiles and checks everything before it times anything.
"""

import argparse
import contextlib
import sys

import torch

from bench.gpu import networks, products
from bench.gpu.card import Card

BENCHMARKS = {
    "bert": networks.bert,
    "resnet": networks.resnet,
    "large": products.large,
    "batched": products.dense_and_batched,
    "tilings": products.tilings,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", metavar="NAME[:PRECISION]")
    parser.add_argument("--rehearse", action="store_true", help="with tiny sizes, on an emulator")
    parser.add_argument(
        "--wait", action="store_true", help="print a line, and read one, before timing"
    )
    options, rows = parser.parse_args(), []
    card = Card(options.rehearse)
    torch.manual_seed(0)
    with contextlib.redirect_stdout(sys.stderr):
        for name, *precision in (each.split(":") for each in options.benchmarks):
            rows += BENCHMARKS[name](card, *precision)
    if options.wait:
        input("ready\n")
    for row in rows:
        print(row(), flush=True)


if __name__ == "__main__":
    main()
