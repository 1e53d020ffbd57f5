"""The flags that several commands share, and how their values are read."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from tensorkiln.pipeline.api import Options
from tensorkiln.targets import TARGETS
from tensorkiln.tools.array_files import read_array

Parsed = TypeVar("Parsed")

Dims = Annotated[
    list[str] | None,
    typer.Option(
        "--dim",
        metavar="NAME=SIZE",
        help="Fix a named dimension, or bound it as LOW..HIGH. Repeatable.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="INPUT=1,3,224", help="Set an input's shape. Repeatable."),
]
Constants = Annotated[
    list[str] | None,
    typer.Option("--constant", metavar="INPUT=FILE.npy", help="Fix an input's value. Repeatable."),
]
Target = Annotated[str, typer.Option(help=f"native, {', '.join(TARGETS)}.")]
Threads = Annotated[
    int | None, typer.Option(min=1, help="How many threads run.", show_default="the usable CPUs")
]
Dump = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the IR after each stage, and the C, here.")
]
Rounding = Annotated[
    str, typer.Option(help="Whose int8 arithmetic to follow: litert or tflite-micro.")
]
Pools = Annotated[
    list[str] | None,
    typer.Option(
        "--pool",
        metavar="NAME=SIZE[,OPTION...]",
        help="SIZE may be 'any'. Options: align=N, section=NAME, constant. Repeatable.",
    ),
]
AnyModel = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="A compiled folder, or a model's file to compile first."),
]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[INPUTS]...", help="FILE.npz, or NAME=FILE.npy for each."),
]


def size_options(dims: Dims, shapes: Shapes, constants: Constants) -> Options:
    return Options(
        dims=_assignments("--dim", dims, "seq=128", _dimension),
        shapes=_assignments("--shape", shapes, "x=1,3,224,224", _shape),
        constants=_assignments(
            "--constant", constants, "x=value.npy", lambda file: read_array(Path(file))
        ),
    )


def pools(given: Pools) -> list[dict[str, object]]:
    try:
        return [_pool(text) for text in given or ()]
    except (ValueError, KeyError):
        example = "sram=64k,align=16,section=.dtcm"
        raise typer.BadParameter(f"it should look like {example}.", param_hint="--pool") from None


def _pool(text: str) -> dict[str, object]:
    (name, _, size), *options = (part.partition("=") for part in text.split(","))
    unit = {"k": 1 << 10, "m": 1 << 20}.get(size[-1:].lower(), 1)
    pool: dict[str, object] = {"name": name}
    pool["size"] = None if size == "any" else int(size if unit == 1 else size[:-1]) * unit
    for key, _, value in options:
        field = {"align": "alignment", "section": "section", "constant": "constant"}[key]
        pool[field] = int(value) if key == "align" else value if key == "section" else True
    return pool


def _assignments(
    flag: str, given: list[str] | None, example: str, parse: Callable[[str], Parsed]
) -> dict[str, Parsed]:
    values: dict[str, Parsed] = {}
    for text in given or ():
        name, _, value = text.rpartition("=")
        if name in values:
            raise typer.BadParameter(f"{name!r} is given twice.", param_hint=flag)
        try:
            if not name:
                raise ValueError(text)
            values[name] = parse(value)
        except ValueError:
            raise typer.BadParameter(
                f"{text!r} should look like {example}.", param_hint=flag
            ) from None
    return values


def _dimension(text: str) -> int | tuple[int, int]:
    low, dots, high = text.partition("..")
    return (int(low), int(high)) if dots else int(text)


def _shape(text: str) -> list[int | str]:
    """Sizes or names with commas between them. 1x128 and [1, 128] are understood too."""
    text = text.strip("[]() ")
    entries = re.split("x" if re.fullmatch(r"\d+(x\d+)+", text) else ",", text) if text else []
    return [entry if entry.isidentifier() else int(entry) for entry in map(str.strip, entries)]
