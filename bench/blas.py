"""Our dense kernel against a BLAS: `python -m bench.blas [--library mkl_rt] [--threads 2]`.

Each model is a chain of products whose weights together exceed the caches, as in a real one.
"""

import argparse
import ctypes
import os
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import tensorkiln
from bench import rival
from tensorkiln.measuring import machine
from tensorkiln.measuring.turns import compare

SIZES = [(1, 768), (16, 384), (128, 384), (128, 768), (512, 768), (128, 3072)]
_WEIGHT_BYTES = 80 << 20


def chain(rows: int, width: int):
    random, count = np.random.default_rng(0), -(-_WEIGHT_BYTES // (4 * width**2))
    weights = random.standard_normal((count, width, width), np.float32) / np.float32(width**0.5)
    graph = helper.make_graph(
        [helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"x{at + 1}"]) for at in range(count)],
        "chain",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, [rows, width])],
        [helper.make_empty_tensor_value_info(f"x{count}")],
        [numpy_helper.from_array(each, f"w{at}") for at, each in enumerate(weights)],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
    return model, random.standard_normal((rows, width), np.float32), 2 * rows * weights.size / 1e9


def kernels_of(library: str) -> str:
    """OpenBLAS is half as fast if it takes the CPU for an older one, or is told to."""
    if library != "openblas":
        return library
    describe = ctypes.CDLL("libopenblas.so").openblas_get_config
    describe.restype = ctypes.c_char_p
    return describe().decode()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", default="openblas")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--turns", type=int, default=9)
    options = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = os.environ["MKL_NUM_THREADS"] = str(options.threads)
    print(f"{machine.description()}, {kernels_of(options.library)}\n")
    print("| product | ours, GFLOP/s | theirs | ratio |")
    print("|---" * 4 + "|")
    for rows, width in SIZES:
        model, x, gflop = chain(rows, width)
        ours, theirs = (
            partial(tensorkiln.compile(model, threads=options.threads, offload=each), x)
            for each in ([], [f"cblas:{options.library}"])
        )
        rival.checked_error(ours(), list(theirs().values()))
        times = compare(ours, theirs, options.turns)
        rates = f"{gflop / times.ours:.0f} | {gflop / times.theirs:.0f}"
        print(f"| {rows} x {width} x {width} | {rates} | {times.ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
