"""tune."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tensorkiln.cli import flags
from tensorkiln.cli.display import print_json, say, tuning_progress
from tensorkiln.cli.opening import model_file
from tensorkiln.measuring.samples import Samples
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.tuning.tuner import tune_with

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


@flags.with_options
def tune(
    options: Options,
    source: flags.SourceModel,
    samples: Samples,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The database.", show_default="MODEL.tuning"
        ),
    ] = None,
    budget: Annotated[str, typer.Option(help="How long to search: 60s, 5m, 1h.")] = "60s",
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Build and measure on a Ray cluster.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Look for faster schedules. It can be stopped, and goes on from there the next time."""
    if not (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", budget)):
        raise typer.BadParameter("it should look like 60s.", param_hint="--budget")
    seconds = float(match[1]) * _UNITS[match[2]]
    file, path = model_file(source), output or options.tuning or f"{Path(source).stem}.tuning"
    with tuning_progress(seconds) as (show_stage, show_time):
        found = tune_with(
            file, options, samples, path, seconds, ray, Stages(None, show_stage), show_time
        )
    gain = sum(each.share * (1 - each.ratio) for each in found)
    if json:
        return print_json(
            {"database": str(path), "gain": gain, "workloads": list(map(asdict, found))}
        )
    for each in (each for each in found if each.schedule):
        choices = ", ".join(f"{name}={value}" for name, value in each.schedule.items())
        say("faster", f"{each.kernel} by {1 - each.ratio:.0%} with {choices}")
    trials, dropped = sum(each.trials for each in found), sum(each.dropped for each in found)
    say("tried", f"{trials} schedules for {len(found)} workloads; {dropped} failed")
    say("expected", f"{gain:.1%} less time for the model")
    return say("saved", f"{path}; use it with --tuning")
