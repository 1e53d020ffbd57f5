"""What each pass is worth: `python -m bench.passes [PASS ...]`.

Each row is a build without that pass, timed in turns against the whole one.
"""

import argparse

import tensorkiln
from bench.cases import Case
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare

_IMAGE = "1x3x224x224"
CASES = {
    "layout": [f"resnet-50:{_IMAGE}", f"mobilenet-v2:{_IMAGE}"],
    "simplify": [f"mobilenet-v2:{_IMAGE}", "minilm:1x128"],
    "matmul_to_dense": ["minilm:1x128", "minilm:1x16"],
    "fold_scale_axis": [f"inception-v2:{_IMAGE}", "ocr-detector:1x3x640x640"],
    "combine_parallel_dense": ["minilm:1x128", "minilm:1x16"],
    "combine_parallel_conv": [f"inception-v1:{_IMAGE}", f"inception-v2:{_IMAGE}"],
    "combine_parallel_batch_matmul": ["grouped-heads:8x128x256"],
    "winograd": [f"resnet-50:{_IMAGE}", f"vgg19:{_IMAGE}"],
    "concat_in_place": [f"squeezenet:{_IMAGE}", "ocr-detector:1x3x640x640"],
    "remove_reshapes": ["minilm:1x128", "stacked-lstm:100x1x64"],
}


def row(name: str, text: str, turns: int) -> str:
    case, ratios = Case(text), []
    for threads in (1, 2):
        whole, without = (
            tensorkiln.compile(case.path, shapes=case.shapes, threads=threads, disable=off)
            for off in ([], [name])
        )
        ratios.append(f"{compare(case.checked(whole), case.checked(without), turns).ratio:.2f}")
    reports = whole.report, without.report
    kernels = " → ".join(str(len(each.kernels)) for each in reports)
    sizes = [each.workspace_bytes for each in reports]
    workspace = "" if None in sizes else " → ".join(f"{size / 1000:,.0f}" for size in sizes)
    return f"| `{name}` | {text} | {' | '.join(ratios)} | {kernels} | {workspace} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passes", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--turns", type=int, default=15)
    options = parser.parse_args()
    print(f"{machine.description()}\n")
    print("| turned off | case | time, 1 thread | 2 threads | calls | workspace, kB |")
    print("|---" * 6 + "|")
    for name in options.passes:
        for text in CASES[name]:
            print(row(name, text, options.turns), flush=True)


if __name__ == "__main__":
    main()
