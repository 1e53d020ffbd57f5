"""A model's inputs and outputs as files: NumPy's, ONNX's tensors and JSON."""

import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from tensorkiln.base.dtypes import Array
from tensorkiln.errors import InputError, OptionError, storage
from tensorkiln.quantising.calibration import MOST_SAMPLES, Calibration
from tensorkiln.runtime.files import replacing_file

_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    TokenError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
)


class Named(dict[str, Any]):
    """The arrays of a file that gives them names."""


def read(path: Path) -> Any:
    """An array, several that are `Named`, or what JSON holds."""
    with storage(f"read {path}", "Check the path."):
        reader = {".json": _json, ".pb": _tensor}.get(path.suffix.lower(), _numpy)
        return reader(path)


def read_array(path: Path) -> Any:
    if isinstance(contents := read(path), Named) and len(contents) != 1:
        raise InputError(f"{path} holds {len(contents)} arrays. Give a file with one here.")
    return next(iter(contents.values())) if isinstance(contents, Named) else contents


def read_calibration(folder: Path) -> Calibration:
    """Each file is one sample. Hidden ones are what other systems leave beside them."""
    with storage(f"read {folder}", "Give a folder of .npz or .npy files."):
        listed = [folder] if folder.is_file() else sorted(folder.iterdir())
    paths = [
        x for x in listed if x.suffix.lower() in (".npy", ".npz") and not x.name.startswith(".")
    ]
    if not 0 < len(paths) <= MOST_SAMPLES:
        raise OptionError(
            f"calibration folder {folder} has {len(paths)} .npz or .npy files. "
            f"Give from 1 to {MOST_SAMPLES:,}, each with the inputs of one run."
        )
    return Calibration({str(path): read(path) for path in paths})


def _numpy(path: Path) -> Array | Named:
    with path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _native(loaded)
            return Named({name: _native(np.asarray(array)) for name, array in loaded.items()})
        except _DAMAGE as error:
            raise InputError(
                f"{path} is not a complete .npy or .npz file of numbers or strings. Write it with "
                "numpy.save or numpy.savez, or give a .json, a .pb or an image file."
            ) from error


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _json(path: Path) -> Any:
    try:
        contents = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}. Correct it there.") from error
    return Named(contents) if isinstance(contents, dict) else contents


def _tensor(path: Path) -> Array | Named:
    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.external_data:
            raise ValueError("its data is elsewhere")
        array = onnx.numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} is not a complete tensor of ONNX's. Write it with onnx.save_tensor."
        ) from error
    return Named({tensor.name: array}) if tensor.name else array


def check_destination(path: Path, output_count: int) -> None:
    if path.suffix not in (".npy", ".npz"):
        raise OptionError(f"{path} must end in .npz, or in .npy for a model with one output.")
    if path.suffix == ".npy" and output_count != 1:
        raise OptionError(f"the model has {output_count} outputs, so write them to a .npz file.")


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    """Strings are stored in a type of NumPy's own, which needs no pickle."""
    arrays = {name: x.astype(str) if x.dtype == object else x for name, x in outputs.items()}
    with replacing_file(path) as staged:
        if path.suffix == ".npy":
            np.save(staged, next(iter(arrays.values())))
        else:
            _write_archive(staged, arrays)


def _write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` would take an output called "file" for its own parameter."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
