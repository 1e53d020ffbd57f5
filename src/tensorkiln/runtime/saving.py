"""Saves a model into a folder, in place, so that the folder holds one whole model at any moment.

The new files are written into a hidden folder first. Then each takes its place, and what was there
is set aside, where `load` still finds it. Renaming the manifest, the last step, is what makes the
new model the folder's. A save that ends before that is undone: by itself if it fails, and by the
next one if it is killed.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from tensorkiln.errors import StorageError, storage
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.digests import Contents, digest, is_text
from tensorkiln.runtime.files import copy_access, descriptor_of, locked
from tensorkiln.runtime.index import MANIFEST, Index, library_name, weights_name

_WORK = ".tensorkiln-saving"


def save(bundle: Bundle, folder: Path) -> None:
    bundle.require_native("saved")
    index, files = _as_files(bundle)
    with storage(f"save to {folder}"), _made(folder), locked(folder):
        _undo(folder)
        _outdated(folder, files)
        try:
            _stage(folder, {**files, MANIFEST: index.text})
            _swap(folder, files, _outdated(folder, files))
        finally:
            with suppress(OSError):
                _undo(folder)


def check_destination(folder: Path) -> None:
    """What can be found out before a long compilation."""
    with storage(f"save to {folder}"):
        _saved_index(folder)


def current_path(folder: Path, name: str) -> Path:
    """Where a file of the model that the folder's manifest describes is at this moment."""
    is_aside = _staged(folder, MANIFEST).exists() and _aside(folder, name).exists()
    return _aside(folder, name) if is_aside else folder / name


def _staged(folder: Path, name: str) -> Path:
    return folder / _WORK / f"new+{name.replace('/', '+')}"


def _aside(folder: Path, name: str) -> Path:
    return folder / _WORK / f"old+{name.replace('/', '+')}"


def _as_files(bundle: Bundle) -> tuple[Index, dict[str, Contents]]:
    """A level's manifest goes by its checksum."""
    described = bundle.manifest.to_dict()
    described["levels"] = [each.manifest.platform.target for each in bundle.levels]
    files: dict[str, Contents] = {weights_name(described): bundle.weights.data, **bundle.files}
    if bundle.library:
        files[library_name(described)] = bundle.library
    digests = {name: digest(name, data) for name, data in files.items()}
    for level, (index, own) in zip(described["levels"], map(_as_files, bundle.levels)):
        files |= {f"{level}/{name}": x for name, x in {**own, MANIFEST: index.text}.items()}
        listed = {**index.digests, MANIFEST: index.checksum}
        digests |= {f"{level}/{name}": str(x) for name, x in listed.items()}
    return Index.of(described, digests), files


def _saved_index(folder: Path) -> Index | None:
    path = folder / MANIFEST
    if folder.exists() and not folder.is_dir():
        raise StorageError(f"{folder} is a file, not a saved model's folder. Choose another path.")
    if not os.path.lexists(path):
        return None
    try:
        return Index.parse(path, path.read_bytes() if path.is_file() else b"")
    except StorageError as error:
        raise _in_the_way(path) from error


def _outdated(folder: Path, files: Mapping[str, Contents]) -> list[str]:
    """The files that the save takes away. Raises if one that is not ours is in its way."""
    saved = _saved_index(folder)
    names = [*files, *(saved.digests if saved else ())]
    present = [name for name in dict.fromkeys(names) if os.path.lexists(folder / name)]
    ours = [name for name in present if _is_ours(folder, name, saved, files.get(name))]
    for name in (name for name in present if name in files and name not in ours):
        raise _in_the_way(folder / name)
    return ours


def _is_ours(folder: Path, name: str, saved: Index | None, new: Contents | None) -> bool:
    """A damaged library is still ours, but a text that was edited is not."""
    if not (path := folder / name).is_file():
        return False
    if saved and name in saved.digests and not is_text(name):
        return True
    data = path.read_bytes()
    return bool(saved and saved.holds(name, data)) or data == new


def _in_the_way(path: Path) -> StorageError:
    return StorageError(
        f"saving would replace {path}, which is not a saved model's file as this tensorkiln "
        "writes them, or has been edited. Move it away, or save to another folder."
    )


def _stage(folder: Path, files: Mapping[str, Contents]) -> None:
    """A file is given the owner and mode of the one that it replaces, or else of the manifest."""
    (folder / _WORK).mkdir()
    copy_access(folder, folder / _WORK)
    for name, data in files.items():
        with _staged(folder, name).open("xb") as file:
            model = folder / (name if (folder / name).exists() else MANIFEST)
            copy_access(model, _staged(folder, name))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
    _sync([folder / _WORK])


def _swap(folder: Path, names: Iterable[str], outdated: list[str]) -> None:
    for name in outdated:
        (folder / name).rename(_aside(folder, name))
    for name in names:
        for home in (folder / each for each in reversed(Path(name).parents)):
            if not home.exists():
                home.mkdir()
                copy_access(folder, home)
        _staged(folder, name).rename(folder / name)
    _sync({folder / _WORK, *((folder / name).parent for name in names)})
    _staged(folder, MANIFEST).replace(folder / MANIFEST)
    _remove_empty_folders(folder, outdated)
    _sync([folder])


def _undo(folder: Path) -> None:
    """Takes back a save that has not placed its manifest, and clears the hidden folder away."""
    work, manifest = folder / _WORK, _staged(folder, MANIFEST)
    if not work.exists():
        return
    with suppress(FileNotFoundError, StorageError):
        pending = Index.parse(manifest, manifest.read_bytes())
        for name in pending.digests:
            if _was_placed(folder, name, pending):
                (folder / name).rename(_staged(folder, name))
        for path in work.glob("old+*"):
            if not (home := folder.joinpath(*path.name.split("+")[1:])).exists():
                home.parent.mkdir(parents=True, exist_ok=True)
                path.rename(home)
        _remove_empty_folders(folder, pending.digests)
    manifest.unlink(missing_ok=True)
    shutil.rmtree(work)


def _was_placed(folder: Path, name: str, pending: Index) -> bool:
    """And has not been edited since."""
    return not _staged(folder, name).exists() and _is_ours(folder, name, pending, None)


def _remove_empty_folders(folder: Path, names: Iterable[str]) -> None:
    inner = {folder / each for name in names for each in Path(name).parents} - {folder}
    for each in sorted(inner, reverse=True):
        with suppress(OSError):
            each.rmdir()


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """A folder that was made for a save that then fails is removed again."""
    _saved_index(folder)
    is_new = not folder.exists()
    folder.resolve().mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        if is_new:
            with suppress(OSError):
                folder.rmdir()
        raise


def _sync(folders: Iterable[Path]) -> None:
    """Renames reach the disk in order, where the system can promise that."""
    for each in folders:
        with suppress(OSError), descriptor_of(each) as descriptor:
            os.fsync(descriptor)
