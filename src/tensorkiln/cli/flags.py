"""The flags that several commands share, and how their values are read."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from tensorkiln.cli.inputs import samples_of
from tensorkiln.errors import storage
from tensorkiln.measuring.array_files import read_array, read_calibration
from tensorkiln.pipeline.options import Options
from tensorkiln.targets import TARGETS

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
Target = Annotated[
    str,
    typer.Option(
        help=f"native, cuda, cuda-sm_90 and the like, {', '.join(TARGETS)}; "
        "or several levels, with commas."
    ),
]
Threads = Annotated[
    int | None, typer.Option(min=1, help="How many threads run.", show_default="the usable CPUs")
]
Dump = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the IR after each stage, and the C, here.")
]
Rounding = Annotated[
    str | None,
    typer.Option(
        help="Whose int8 arithmetic to follow: litert or tflite-micro.",
        show_default="tflite-micro on a microcontroller",
    ),
]
Pools = Annotated[
    list[str] | None,
    typer.Option(
        "--pool",
        metavar="NAME=SIZE[,OPTION...]",
        help="SIZE may be 'any'. Options: align=N, section=NAME, constant. Repeatable.",
    ),
]
SourceModel = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="ONNX, TFLite, .pt2, TensorFlow, Keras, a downloaded folder, or hf://...",
    ),
]
AnyModel = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A compiled folder, or a model's file to compile first."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Seconds = Annotated[float, typer.Option(min=0, max=1e6, help="For how long to measure.")]


def _repeatable(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{meaning} Repeatable.")


def _options(
    dim: Dims = None,
    shape: Shapes = None,
    constant: Constants = None,
    tensor: Annotated[
        list[str] | None,
        _repeatable("--tensor", "NAME", "Make this tensor an output, in place of the file's."),
    ] = None,
    target: Target = "native",
    executor: Annotated[str, typer.Option(help="aot, graph or vm.")] = "aot",
    threads: Threads = None,
    freeze_params: Annotated[bool, typer.Option(help="Whether the weights are constants.")] = True,
    goal: Annotated[
        str | None,
        typer.Option(help="speed or memory.", show_default="memory on a microcontroller"),
    ] = None,
    pool: Pools = None,
    planner: Annotated[
        str, typer.Option(help="greedy_by_size, greedy_by_conflicts or hill_climb.")
    ] = "hill_climb",
    io_in_workspace: Annotated[
        bool, typer.Option("--io-in-workspace", help="Keep inputs and outputs in the workspace.")
    ] = False,
    rounding: Rounding = None,
    signature: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Which of a TFLite model's signatures to use."),
    ] = None,
    custom: Annotated[
        list[str] | None,
        _repeatable("--custom", "OPERATOR=FILE", "C source for a TFLite model's custom operator."),
    ] = None,
    precision: Annotated[
        str, typer.Option(help="The least for products: float32, tf32, float16 or bfloat16.")
    ] = "float32",
    quantize: Annotated[
        str | None,
        typer.Option(help="int8; or only the weights, with int4-weights or int8-weights."),
    ] = None,
    calibration: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Typical inputs for int8, a .npz or .npy file for each run."
        ),
    ] = None,
    activations: Annotated[
        str | None,
        typer.Option(
            help="The least beside quantised weights: float32, int16 or int8.",
            show_default="float32, unless the file allows less",
        ),
    ] = None,
    disable: Annotated[
        list[str] | None, _repeatable("--disable", "NAME", "Turn a pass or a rule off.")
    ] = None,
    offload: Annotated[
        list[str] | None,
        _repeatable("--offload", "NAME", "Use cblas, cublas, tensorrt or onnxruntime."),
    ] = None,
    tuning: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use the schedules that `tune` found.")
    ] = None,
    seed: Annotated[
        int | None,
        typer.Option(help="For random operators that have none.", show_default="a fresh one"),
    ] = None,
    flush_denormals: Annotated[
        bool, typer.Option("--flush-denormals", help="Take floats below the normal range for 0.")
    ] = False,
) -> Options:
    return Options(
        dims=_assignments("--dim", dim, "seq=128", _dimension) or None,
        shapes=_assignments("--shape", shape, "x=1,3,224,224", _shape) or None,
        constants=_assignments("--constant", constant, "x=value.npy", _array) or None,
        outputs=tensor or None,
        target=target,
        executor=executor,
        threads=threads,
        freeze_params=None if freeze_params else False,
        goal=goal,
        pools=_pools(pool),
        planner=planner,
        io_in_workspace=io_in_workspace,
        rounding=rounding,
        signature=signature,
        custom=_assignments("--custom", custom, "Decoder=decoder.c", _c_source) or None,
        precision=precision,
        quantize=quantize,
        calibration=read_calibration(calibration) if calibration else None,
        activations=activations,
        disable=disable or (),
        offload=offload or (),
        tuning=tuning,
        seed=seed,
        flush_denormals=flush_denormals,
    )


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the flags that make a command's `options`, and any `samples`, in their place."""
    own = signature(command).parameters
    known: dict[str, Callable[..., Any]] = {"samples": samples_of, "options": _options}
    makers = {name: make for name, make in known.items() if name in own}
    shared = {name: signature(make).parameters for name, make in makers.items()}

    @wraps(command)
    def wrapper(**given: Any) -> None:
        made = {x: makers[x](**{flag: given.pop(flag) for flag in shared[x]}) for x in makers}
        if "samples" in made:
            made["samples"] = replace(made["samples"], dims=made["options"].dims or {})
        command(**made, **given)

    parameters = [each for each in own.values() if each.name not in makers]
    parameters += [flag for group in shared.values() for flag in group.values()]
    wrapper.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in parameters}
    return wrapper


def _array(file: str) -> Any:
    return read_array(Path(file))


def _c_source(file: str) -> str:
    with storage(f"read {file}", "Check the path."):
        return Path(file).read_text("utf-8-sig", errors="replace")


def _pools(given: Pools) -> tuple[dict[str, object], ...]:
    try:
        return tuple(_pool(text) for text in given or ())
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
