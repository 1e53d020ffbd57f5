"""Matrix products: against cuBLAS, dense against batched, and every tiling."""

import statistics
from functools import partial, reduce
from unittest.mock import patch

import numpy as np
import torch
from onnx import ModelProto, helper, numpy_helper

import tensorkiln
from bench.gpu.card import Card, Rows, check
from tensorkiln.base.narrow import HALVES
from tensorkiln.cuda.kernels import tiling
from tensorkiln.cuda.kernels.cores import Cores
from tensorkiln.runtime.model import clock_of
from tensorkiln.targets import find_target

_CHAIN = 8
"""So many products in a row make the call and its copies a small part of the time."""
_SWEPT = [(128, 768, 768), (128, 768, 3072), (128, 3072, 768), (4096, 768, 3072), (4096,) * 3]
_TIMED_RUNS = 15


class Chain:
    """An input, and the matrices by which it is multiplied in turn."""

    def __init__(self, card: Card, shape: tuple[int, ...], widths: list[int], dtype: str) -> None:
        random, sizes = np.random.default_rng(0), zip([shape[-1], *widths], widths)
        self.x = card.tensor(random.standard_normal(shape, "f").astype(dtype))
        self.weights = [(random.standard_normal(x, "f") / x[0] ** 0.5).astype(dtype) for x in sizes]
        matrices = list(map(card.tensor, self.weights))
        self.in_pytorch = card.finished(partial(reduce, torch.matmul, matrices, self.x))

    def compiled(self, **options) -> tensorkiln.Model:
        precision = self.weights[0].dtype.name
        model = tensorkiln.compile(self._onnx(), target="cuda", precision=precision, **options)
        check(model(self.x), self.in_pytorch(), precision)
        return model

    def _onnx(self) -> ModelProto:
        code, count = helper.np_dtype_to_tensor_dtype(self.weights[0].dtype), len(self.weights)
        graph = helper.make_graph(
            [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(count)],
            "chain",
            [helper.make_tensor_value_info("x0", code, self.x.shape)],
            [helper.make_empty_tensor_value_info(f"x{count}")],
            [numpy_helper.from_array(each, f"w{n}") for n, each in enumerate(self.weights)],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def large(card: Card) -> Rows:
    """PyTorch multiplies through cuBLAS."""
    for size in card.sized([4096, 8192], [32]):
        chain = Chain(card, (size, size), [size] * _CHAIN, "float16")
        label = f"{_CHAIN} products of {size} cubed, float16, against cuBLAS"
        yield card.row(label, partial(chain.compiled(), chain.x), chain.in_pytorch, 0.85)


def dense_and_batched(card: Card) -> Rows:
    shape = card.sized((4, 128, 768), (4, 5, 8))
    chain = Chain(card, shape, [shape[-1]] * _CHAIN, "float32")
    for name, offload in {"our kernels": (), "cuBLAS": card.cublas}.items():
        dense, batched = (
            partial(chain.compiled(offload=offload, disable=passes), chain.x)
            for passes in ([], ["matmul_to_dense"])
        )
        label = f"{_CHAIN} products of {list(shape)} in {name}, dense against batched"
        yield card.row(label, dense, batched, 1)


def tilings(card: Card, precision: str) -> Rows:
    """The default is the first. Its rival is the fastest."""
    gpu, cores = find_target("cuda").gpu, Cores.of(precision, HALVES.get(precision))
    for rows, depth, columns in card.sized(_SWEPT, [(9, 16, 8)]):
        chain, models = Chain(card, (rows, depth), [columns], precision), {}
        every = tiling.ranked(cores, tiling.Problem(1, rows, columns, depth), gpu)
        for each in card.sized(every, [every[0], every[-1]]):
            with patch.object(tiling, "chosen", return_value=each):
                models[each.name] = chain.compiled()
        yield partial(_swept, f"{rows} x {depth} x {columns}, {precision}", models, chain.x)


def _swept(label: str, models: dict[str, tensorkiln.Model], x: torch.Tensor) -> str:
    times = {name: _kernel_seconds(model, x) * 1e3 for name, model in models.items()}
    usual, best = next(iter(times.values())), min(times.values())
    listed = ", ".join(f"{name} {each / best:.2f}" for name, each in times.items())
    figures = f"{usual:.4g} | {best:.4g} | {best / usual:.2f}"
    return f"| {label}, against its best tiling | {figures} | {listed} |"


def _kernel_seconds(model: tensorkiln.Model, x: torch.Tensor) -> float:
    clock, moments = clock_of(model), []
    for _ in range(_TIMED_RUNS):
        model(x)
        moments.append(clock())
    return statistics.median(np.diff(moments))
