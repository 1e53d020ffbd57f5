"""Holds the PyTorch frontend against OpInfo, the samples that PyTorch tests its operators on."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from tests.pytorch.opinfo import OPERATORS, judge
from tests.pytorch.page import page

LEAST_SHARE = 0.85


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("operators", nargs="*", default=sorted(OPERATORS))
    parser.add_argument("--samples", type=int, default=None, help="for each operator and type")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--page", type=Path, help="where to write the manual's list")
    options, verdicts = parser.parse_args(), []
    torch.set_num_threads(1)
    with ProcessPoolExecutor(options.processes) as pool:
        for each in pool.map(
            partial(judge, count=options.samples, seed=options.seed), options.operators
        ):
            print(f"{each.name}: {each.right} right{', Core ATen' * each.is_core}", flush=True)
            for kind, problems in (("refused", each.refused), ("WRONG", each.wrong)):
                if problems:
                    print(f"    {len(problems)} {kind}: {problems[0]}", flush=True)
            verdicts.append(each)
    core = [each for each in verdicts if each.is_core]
    share = sum(not each.refused for each in core) / max(len(core), 1)
    print(f"{sum(each.right for each in verdicts)} right; {share:.1%} of Core ATen compiles")
    if options.page:
        options.page.write_text(page(verdicts))
    return int(any(each.wrong for each in verdicts) or share < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main())
