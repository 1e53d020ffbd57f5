"""A model's inputs and outputs as .npy and .npz files."""

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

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


def read_inputs(arguments: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    """Each argument is FILE.npz, NAME=FILE.npy, or FILE.npy.

    A bare .npy feeds the input that has the file's name, or else the model's only input.
    """
    inputs: dict[str, Array] = {}
    for argument in arguments:
        for name, array in _read_argument(argument, names).items():
            if inputs.setdefault(name, array) is not array:
                raise InputError(f"input {name!r} is given twice. Leave one out.")
    return inputs


def read_array(path: Path) -> Array:
    contents = _read(path)
    if isinstance(contents, dict):
        raise InputError(f"{path} holds several arrays. Give a .npy file here.")
    return contents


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
    return Calibration({str(path): _read(path) for path in paths})


def _read_argument(argument: str, names: Sequence[str]) -> dict[str, Array]:
    if "=" in argument and not Path(argument).exists():
        known = [name for name in names if argument.startswith(f"{name}=")]
        name = max(known, key=len, default=argument.partition("=")[0])
        return {name: read_array(Path(argument[len(name) + 1 :]))}
    path = Path(argument)
    if isinstance(contents := _read(path), dict):
        return contents
    if path.stem in names or len(names) == 1:
        return {path.stem if path.stem in names else names[0]: contents}
    raise InputError(f"say which input {path} is, as NAME={path}. The names: {', '.join(names)}.")


def _read(path: Path) -> Array | dict[str, Array]:
    with storage(f"read {path}", "Check the path."), path.open("rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return _native(loaded)
            return {name: _native(np.asarray(array)) for name, array in loaded.items()}
        except _DAMAGE as error:
            raise InputError(
                f"{path} is not a complete .npy or .npz file of numbers. "
                "Write it with numpy.save or numpy.savez."
            ) from error


def _native(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_destination(path: Path, output_count: int) -> None:
    if path.suffix not in (".npy", ".npz"):
        raise OptionError(f"{path} must end in .npz, or in .npy for a model with one output.")
    if path.suffix == ".npy" and output_count != 1:
        raise OptionError(f"the model has {output_count} outputs, so write them to a .npz file.")


def write_outputs(path: Path, outputs: Mapping[str, Array]) -> None:
    with replacing_file(path) as staged:
        if path.suffix == ".npy":
            np.save(staged, next(iter(outputs.values())))
        else:
            _write_archive(staged, outputs)


def _write_archive(path: Path, arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` would take an output called "file" for its own parameter."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
