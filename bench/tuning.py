"""What a minute of tuning adds: `python -m bench.tuning [MODEL:SHAPE ...]`."""

import argparse
import tempfile
from pathlib import Path

import tensorkiln
from bench.cases import Case
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare

CASES = ["minilm:1x128", "resnet-50:1x3x224x224", "mobilenet-v2:1x3x224x224"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--budget", type=float, default=60)
    parser.add_argument("--turns", type=int, default=25)
    options = parser.parse_args()
    print(f"{machine.description()}\n\n| case | trials | workloads changed | untuned over tuned |")
    print("|---" * 4 + "|")
    for text in options.cases:
        case = Case(text)
        settings = {"shapes": case.shapes, "threads": options.threads}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "tuning")
            found = tensorkiln.tune(
                case.path, path, budget=options.budget, inputs=case.feeds, **settings
            )
            models = (tensorkiln.compile(case.path, tuning=x, **settings) for x in (path, None))
            times = compare(*map(case.checked, models), options.turns)
        changed = f"{sum(bool(x.schedule) for x in found)} of {len(found)}"
        print(
            f"| {text} | {sum(x.trials for x in found)} | {changed} | {times.ratio:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
