"""Calls a compiled model on PyTorch's tensors."""

import ctypes
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from tensorkiln import ops
from tensorkiln.base.dtypes import Array
from tensorkiln.frontends.formula import Term
from tensorkiln.frontends.fourier import Complex
from tensorkiln.frontends.pytorch.tensors import dtype_of, order_in_memory, tensor_of
from tensorkiln.graph import Value
from tensorkiln.runtime import Model
from tensorkiln.runtime.destinations import Destinations
from tensorkiln.runtime.model import reseed, run_into

_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
_WRITABLE, _NOWHERE = 0x200, 64


@dataclass(frozen=True)
class Layout:
    """A tensor whose axes lie in another order than their own goes as its transpose."""

    order: tuple[int, ...] | None
    """Its axes as they lie in memory, if that is not their own order."""
    is_complex: bool
    device: torch.device

    @staticmethod
    def of(example: torch.Tensor) -> "Layout":
        order = order_in_memory(example)
        is_plain = order is None or order == sorted(order)
        return Layout(
            None if is_plain else tuple(order or ()), example.is_complex(), example.device
        )

    def stored(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = tensor.permute(self.order) if self.order else tensor
        return (
            (torch.view_as_real(tensor.resolve_conj()) if self.is_complex else tensor)
            .resolve_neg()
            .contiguous()
        )

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        tensor = torch.view_as_complex(tensor) if self.is_complex else tensor
        return (tensor.permute(self._inverse) if self.order else tensor).to(self.device)

    def laid_out(self, x: Value) -> Value:
        return self._transposed(x, self.order or ())

    def seen(self, x: Value) -> Value | Complex:
        x = self._transposed(x, self._inverse)
        return Complex.of_pairs(Term(x)) if self.is_complex else x

    @property
    def _inverse(self) -> list[int]:
        return [self.order.index(at) for at in range(len(self.order))] if self.order else []

    @staticmethod
    def _transposed(x: Value, order: Sequence[int]) -> Value:
        return ops.transpose(x, [*order, *range(len(order), x.rank)])


class _Tensors(Destinations):
    """Outputs in memory of PyTorch's own, which it can resize."""

    def __init__(self, model: Model) -> None:
        self._outputs, self.made = model.outputs, dict[str, torch.Tensor]()

    def direct(self, inputs: Sequence[Array], shapes: Mapping[str, Any]) -> dict[str, Array]:
        for info in (x for x in self._outputs if shapes[x.name] is not None):
            dtype = getattr(torch, info.dtype.name)
            self.made[info.name] = torch.empty(shapes[info.name], dtype=dtype, device="cpu")
        return {name: _in_place(x) for name, x in self.made.items()}

    def filled(self, results: Sequence[Array]) -> list[Array]:
        return list(results)


def _in_place(tensor: torch.Tensor) -> Array:
    """For as long as the tensor lives. PyTorch's own way would forbid ever resizing it."""
    memory = _memory_at(tensor.data_ptr() or _NOWHERE, tensor.nbytes, _WRITABLE)
    return np.ndarray(tensor.shape, dtype_of(tensor.dtype), memory)


def call(model: Model, tensors: list[torch.Tensor], is_random: bool) -> list[torch.Tensor]:
    if is_random:
        reseed(model, int(torch.randint(2**62, (), device="cpu")))
    if model.target.startswith("cuda"):
        results = model(*(x.detach() for x in tensors)).values()
        return [
            tensor_of(x) if isinstance(x, np.ndarray) else torch.from_dlpack(x) for x in results
        ]
    out = _Tensors(model)
    arrays = run_into(model, list(map(_in_place, tensors)), out)
    return [out.made[name] if name in out.made else tensor_of(x) for name, x in arrays.items()]
