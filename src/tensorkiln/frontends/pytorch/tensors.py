"""Between PyTorch's tensors and NumPy's arrays, without copies."""

from functools import cache

import numpy as np
import torch

from tensorkiln.base import narrow
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.errors import UnsupportedError

_STORAGE = {1: torch.uint8, 2: torch.int16}


@cache
def dtype_of(dtype: torch.dtype) -> DType:
    """For a complex type, that of its parts."""
    name = str(dtype.to_real() if dtype.is_complex else dtype).removeprefix("torch.")
    if name not in np.sctypeDict:
        raise UnsupportedError(f"tensors of {dtype} are not supported. Convert them to float32.")
    return np.dtype(name)


def array_of(tensor: torch.Tensor) -> Array:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise UnsupportedError("a tensor is sparse, nested or has no data. Give it dense values.")
    if narrow.is_narrow(dtype := dtype_of(tensor.dtype)):
        bits = tensor.detach().resolve_neg().view(_STORAGE[dtype.itemsize])
        return bits.numpy(force=True).view(dtype)
    return tensor.numpy(force=True)


def tensor_of(array: Array) -> torch.Tensor:
    bits = array.view(narrow.storage(array.dtype))
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))


def order_in_memory(tensor: torch.Tensor) -> list[int] | None:
    """The axes, slowest first, of a tensor that has neither gaps nor repeats."""
    order = torch._prims_common.compute_elementwise_output_logical_to_physical_perm(tensor)[0]
    is_dense = torch._prims_common.is_contiguous_or_false(tensor.permute(order))
    return list(order) if is_dense else None
