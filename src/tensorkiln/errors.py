"""Every failure that a user can cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class Error(Exception):
    """The message names the cause and the way out."""

    def __str__(self) -> str:
        return without_inner_names(super().__str__())


class ModelError(Error):
    """The model is unreadable, or contradicts itself or the sizes given for it."""


class UnreadableError(ModelError):
    """The file is no model, or it is cut off."""


class UnsupportedError(Error):
    """The model is valid, but asks for something that tensorkiln cannot compile."""


class OptionError(Error):
    """An option has a value that makes no sense, or none for this model."""


class InputError(Error):
    """The data given to a compiled model does not fit it."""


class RunError(InputError):
    """The data has the right types and fixed sizes, but the compiled code refuses it."""


class Stopped(Error):
    """A run was told to end before it had its results."""


class ToolchainError(Error):
    """There is no working C compiler for the target."""


class StorageError(Error):
    """A saved model or another file cannot be written, read or loaded."""


class GpuError(Error):
    """There is no driver or no fitting GPU, or it has failed or run out of memory."""


class MissingPackage(Error):
    """An optional package is needed and not installed."""


NO_MEMORY = "there is not enough memory for these sizes"


def without_inner_names(message: str) -> str:
    """A size that only the compiler has a name for, such as `size#1`, reads as `?`."""
    return re.sub(r"(?<![\w'])(size|trip)#\d+", "?", message)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


@contextmanager
def located(place: str | None) -> Iterator[None]:
    """Put `place` in front of any error raised inside."""
    try:
        yield
    except Error as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise


@contextmanager
def storage(
    action: str, advice: str = "Check the path, its permissions and the free space."
) -> Iterator[None]:
    """Report a refusal by the operating system as 'cannot <action>'."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot {action}: {error.strerror or error}. {advice}") from error


def optional_module(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise MissingPackage(
            f"this needs {name}, which cannot be imported ({error}). "
            f"In tensorkiln's folder, run: pip install '.[{extra}]'"
        ) from error


def summary(error: BaseException) -> str:
    """Of another program's error, the first line of the deepest cause."""
    while error.__cause__:
        error = error.__cause__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {lines[0][:400] if lines else ''}"
