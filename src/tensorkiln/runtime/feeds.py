"""Checks what a caller passes against a model's inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tensorkiln.base.dtypes import Array, DType
from tensorkiln.errors import InputError
from tensorkiln.runtime.dlpack import is_on_a_gpu, on_the_host
from tensorkiln.runtime.manifest import TensorInfo


def by_name(
    inputs: Sequence[TensorInfo], positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> dict[str, ArrayLike]:
    if len(positional) > len(inputs):
        raise InputError(f"{len(positional)} inputs were given. {_expected(inputs)}")
    feeds = {info.name: data for info, data in zip(inputs, positional)}
    if twice := feeds.keys() & named.keys():
        raise InputError(f"input {min(twice)!r} was given both by position and by name.")
    return {**feeds, **named}


def as_arrays(inputs: Sequence[TensorInfo], feeds: Mapping[str, ArrayLike]) -> list[Array]:
    try:
        if len(feeds) == len(inputs):
            return [as_array(info, feeds[info.name]) for info in inputs]
    except (KeyError, TypeError, IndexError):
        pass
    raise InputError(f"{_mismatch([info.name for info in inputs], feeds)}. {_expected(inputs)}")


def require_names(inputs: Sequence[TensorInfo], feeds: Mapping[str, ArrayLike]) -> None:
    names = [info.name for info in inputs]
    if not isinstance(feeds, Mapping) or feeds.keys() != set(names):
        raise InputError(f"{_mismatch(names, feeds)}. {_expected(inputs)}")


def _mismatch(names: list[str], feeds: object) -> str:
    if not isinstance(feeds, Mapping):
        return "pass a dict from input name to array"
    if unknown := [name for name in feeds if name not in names]:
        return f"there is no input {unknown[0]!r}"
    return f"input {next(name for name in names if name not in feeds)!r} is missing"


def as_array(info: TensorInfo, data: ArrayLike, any_rank: bool = False) -> Array:
    array = data if type(data) is np.ndarray else _from_other(info, data)
    if array.dtype is not info.dtype and array.dtype != info.dtype:
        raise InputError(
            f"input {info.name!r} must be {info.dtype}, not {array.dtype}. "
            f"{_way_to_type(info, array.dtype)}"
        )
    if array.ndim != len(info.shape) and not any_rank:
        check_shapes([info], [array.shape])
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def check_shapes(inputs: Sequence[TensorInfo], shapes: Sequence[tuple[int, ...]]) -> None:
    """The library checks the symbolic sizes."""
    for info, shape in zip(inputs, shapes):
        if not _fits(shape, info):
            raise InputError(
                f"input {info.name!r} must have shape {info.shape_text}, not {list(shape)}. "
                f"{_way_to_shape(info, shape)}"
            )


def _fits(shape: Sequence[int], info: TensorInfo) -> bool:
    agreeing = (a == b for a, b in zip(info.shape, shape) if isinstance(a, int))
    return len(shape) == len(info.shape) and all(agreeing)


def _way_to_shape(info: TensorInfo, shape: tuple[int, ...]) -> str:
    """A reshape would fit more often, and scramble the data."""
    batched, batch = ((1, *shape), "[None]") if len(shape) < len(info.shape) else (shape, "")
    if _fits(batched, info):
        return "It lacks the batch axis. Add that with x[None]."
    kept, rank = int(len(batched) > 3), len(batched)
    first, (second, *middle, last) = range(kept), range(kept, max(rank, 2))
    for order in ([*first, last, second, *middle], [*first, *middle, last, second]):
        if rank > 1 and _fits([batched[axis] for axis in order], info):
            return f"If its axes are in another order, use x{batch}.transpose({order})."
    return "Give data of that shape, or compile the model for this one."


def _way_to_type(info: TensorInfo, given: DType) -> str:
    """A plain cast is right only between types of one kind."""
    cast = f".astype('{info.dtype}')"
    if info.quantisation and given.kind == "f":
        scale, zero = info.quantisation
        low, high = np.iinfo(info.dtype).min, np.iinfo(info.dtype).max
        return f"Quantise it with (x / {scale:.9g} + {zero}).round().clip({low}, {high}){cast}."
    if given == np.uint8:
        return "If it is an image, scale it as the model was trained, and then convert it."
    if given.kind == "f" and info.dtype.kind in "iub":
        return f"If it holds whole numbers, convert it with {cast}."
    return f"Convert it with {cast}."


def viewed(data: Any, role: str) -> Array:
    """Without a copy where the data is another library's tensor."""
    if is_on_a_gpu(data):
        raise InputError(
            f"{role} is on a GPU. Copy it to the host, or compile for the target cuda."
        )
    is_foreign = hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray)
    try:
        return on_the_host(data) if is_foreign else np.asarray(data)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"{role} is not an array in this CPU's memory: {error}") from error


def _from_other(info: TensorInfo, data: ArrayLike) -> Array:
    """Python's numbers have no width of their own, so they take the input's if they fit it."""
    array = viewed(data, f"input {info.name!r}")
    if hasattr(data, "dtype") or hasattr(data, "__dlpack__") or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(info.dtype)
    return converted if "float" in info.dtype.name or np.array_equal(converted, array) else array


def _expected(inputs: Sequence[TensorInfo]) -> str:
    return f"The model takes {', '.join(map(str, inputs)) or 'no inputs'}."
