"""run and bench."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from tensorkiln.cli import flags
from tensorkiln.cli.display import (
    print_json,
    say,
    say_inputs,
    stage_progress,
    suggest_lower_precision,
    timing_progress,
)
from tensorkiln.cli.opening import compiled, model_file, opened, original
from tensorkiln.errors import OptionError
from tensorkiln.graph.signature import Dims, require_known
from tensorkiln.measuring import array_files
from tensorkiln.measuring.contest import Contest, contest
from tensorkiln.measuring.rivals import RIVALS, usual_rival
from tensorkiln.measuring.samples import Samples
from tensorkiln.measuring.timing import Timing, time_model
from tensorkiln.pipeline.options import Options
from tensorkiln.runtime import Model
from tensorkiln.runtime.loading import is_saved_model
from tensorkiln.runtime.model import flat_inputs, run_flat, unflattened

_SUSPICIOUS = 1e-3


@flags.with_options
def run(
    options: Options,
    source: flags.AnyModel,
    samples: Samples,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write a .npz or .npy file."),
    ] = None,
    dump: flags.Dump = None,
    json: flags.Json = False,
) -> None:
    """Run a model once, and show or save its outputs."""
    model = opened(source, options, dump)
    if output:
        count = sum(1 + x.is_sequence + x.is_optional for x in model.outputs)
        array_files.check_destination(output, count)
    results = run_flat(model, replace(samples, arrays={}).for_model(model))
    results |= unflattened(model, results, [x for x in model.outputs if x.dtype == object])
    if output:
        array_files.write_outputs(output, results)
    keys = model.metadata.ports.keys
    if json:
        print_json(
            {
                name: {
                    "dtype": str(x.dtype),
                    "shape": x.shape,
                    "values": None if output else x.tolist(),
                    **({"keys": keys[name]} if name in keys else {}),
                }
                for name, x in results.items()
            }
        )
        return
    for name, array in results.items():
        first = " ".join(
            repr(x) if isinstance(x, str) else f"{x:.5g}" for x in array.flat[:4].tolist()
        )
        first += " ..." if array.size > 4 else ""
        say("output", f"{name}: {array.dtype}{list(array.shape)} = {first}")
        if name in keys:
            say("columns", ", ".join(map(repr, keys[name])))
    if output:
        say("saved", output)


@flags.with_options
def bench(
    options: Options,
    source: flags.AnyModel,
    samples: Samples,
    seconds: flags.Seconds = 3.0,
    against: Annotated[
        str | None,
        typer.Option(
            help="onnxruntime, litert or torch, to time it in turns with ours. "
            "For a saved model, the file that it was made from will do too."
        ),
    ] = None,
    dump: flags.Dump = None,
    json: flags.Json = False,
) -> None:
    """Time a model, on the given inputs or on made-up ones, whose sizes --dim can give."""
    is_saved, is_made_up = is_saved_model(source), not samples.files
    dims = samples.dims if is_saved and is_made_up else {}
    options = replace(options, dims=None) if dims else options
    file = (original(source, against) if is_saved else model_file(source)) if against else None
    model = (
        compiled(file, options, dump) if file and not is_saved else opened(source, options, dump)
    )
    if is_made_up:
        _require_sizes(model, dims)
    feeds = samples.for_model(model)
    result: Contest | Timing
    if file and against:
        with stage_progress() as show:
            show("timing")
            rival = usual_rival(file.source) if is_saved and against not in RIVALS else against
            result = contest(model, file.source, options, feeds, rival, seconds)
    else:
        with timing_progress(seconds) as progress:
            result = time_model(model, feeds, seconds, progress)
    shapes = {name: list(array.shape) for name, array in feeds.items()}
    if json:
        return print_json({"inputs": shapes, "threads": model.threads, **asdict(result)})
    say_inputs(shapes, is_made_up)
    say("threads", model.threads)
    if isinstance(result, Contest):
        _say_contest(result)
    else:
        say("speed", result)
    return suggest_lower_precision(options, model.report.precision)


def _require_sizes(model: Model, dims: Dims) -> None:
    """A time for sizes that we guessed would mislead."""
    names = dict.fromkeys(
        x for info in flat_inputs(model) for x in info.shape if isinstance(x, str)
    )
    if missing := [name for name in names if not isinstance(dims.get(name), int)]:
        example = " ".join(f"--dim {name}=1" for name in missing)
        raise OptionError(f"give input files, or sizes for made-up inputs, as in {example}.")
    require_known("dimension", dims, names)


def _say_contest(result: Contest) -> None:
    times, (low, high) = result.seconds, result.seconds.quartiles
    advice = "; `tensorkiln verify` finds out why" if result.difference > _SUSPICIOUS else ""
    say("checked", f"the outputs differ by {result.difference:.1e}{advice}")
    say("speed", f"median {times.ours * 1e3:.4g} ms; {result.rival} {times.theirs * 1e3:.4g} ms")
    say("ratio", f"{times.ratio:.2f}, its time over ours (quartiles {low:.2f} and {high:.2f})")
