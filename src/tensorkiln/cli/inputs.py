"""The arguments and flags that say what a model is run on."""

import re
from functools import reduce
from math import isfinite
from operator import truediv
from typing import Annotated

import typer

from tensorkiln.measuring.pictures import Picturing
from tensorkiln.measuring.samples import Samples


def samples_of(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[INPUTS]...", help="FILE or NAME=FILE: .npz, .npy, .pb, .json or an image."
        ),
    ] = None,
    layout: Annotated[
        str | None, typer.Option(help="For images: NCHW, NHWC, CHW, HWC, NHW or HW.")
    ] = None,
    scale: Annotated[
        str | None, typer.Option(help="For images: what multiplies 0 to 255, such as 1/255.")
    ] = None,
    mean: Annotated[
        str, typer.Option(help="For images: what is subtracted then, for all channels or each.")
    ] = "0",
    std: Annotated[str, typer.Option(help="For images: what divides last, likewise.")] = "1",
    bgr: Annotated[bool, typer.Option("--bgr", help="For images: blue comes first.")] = False,
    resize: Annotated[
        bool, typer.Option("--resize", help="For images: stretch them to the model's size.")
    ] = False,
) -> Samples:
    factor, *others = _numbers("--scale", scale) if scale else [None]
    if others:
        raise typer.BadParameter("it is one number, such as 1/255.", param_hint="--scale")
    shifts, divisors = _numbers("--mean", mean), _numbers("--std", std)
    return Samples(inputs or (), picturing=Picturing(layout, factor, shifts, divisors, bgr, resize))


def _numbers(flag: str, text: str) -> tuple[float, ...]:
    try:
        parts = (each.split("/") for each in re.split(r"[,\s]+", text.strip("[]() ")))
        numbers = tuple(reduce(truediv, map(float, each)) for each in parts)
        if all(map(isfinite, numbers)):
            return numbers
    except (ValueError, ZeroDivisionError):
        pass
    raise typer.BadParameter(f"{text!r} should look like 0.5 or 1/255.", param_hint=flag)
