"""demo, compile, passes, run and bench."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tensorkiln import passes
from tensorkiln.cli import flags
from tensorkiln.cli.display import describe, say, stage_progress, timing_progress
from tensorkiln.dtypes import Array
from tensorkiln.errors import Error, OptionError
from tensorkiln.frontends.onnx import Source, from_onnx
from tensorkiln.graph import interpret
from tensorkiln.pipeline.api import Options, compile_with
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime import Model, load
from tensorkiln.runtime.bundle import check_replaceable
from tensorkiln.tools import array_files, demo_model
from tensorkiln.tools.timing import made_up_inputs, time_model

_DEMO_TOLERANCE = 1e-4

app = typer.Typer(
    help="Compile a trained model to a small, fast native library.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the compiled model.")
    ] = None,
    threads: flags.Threads = None,
    dump: flags.Dump = None,
) -> None:
    """Build a small transformer, compile it, check it and time it. Needs no network."""
    proto, inputs = demo_model.demo_model(), demo_model.demo_inputs()
    say(
        "model",
        f"a transformer of {demo_model.LAYERS} layers in {len(proto.graph.node)} ONNX nodes",
    )
    model = _compile(proto, Options(dims={"batch": 1}, threads=threads, name="demo"), dump)
    describe(model)
    (expected,), (actual,) = (
        interpret(from_onnx(proto), [*inputs.values()]),
        model.run(inputs).values(),
    )
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= _DEMO_TOLERANCE:
        raise Error(f"the result is off by {error:.1e}. Try another C compiler, and report this.")
    say("checked", f"within {error:.1e} of the NumPy interpreter")
    _time(model, inputs, 0.5)
    if save:
        model.save(save)
        say("saved", save)


@app.command("compile")
def compile_command(
    source: Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX or TFLite file.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to save.", show_default="MODEL.kiln"
        ),
    ] = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    constant: flags.Constants = None,
    target: flags.Target = "native",
    executor: Annotated[str, typer.Option(help="aot, graph or vm.")] = "aot",
    freeze_params: Annotated[bool, typer.Option(help="Whether the weights are constants.")] = True,
    name: Annotated[str | None, typer.Option(help="The prefix of files and C symbols.")] = None,
    goal: Annotated[
        str | None,
        typer.Option(help="speed or memory.", show_default="memory on a microcontroller"),
    ] = None,
    pool: flags.Pools = None,
    planner: Annotated[
        str, typer.Option(help="greedy_by_size, greedy_by_conflicts or hill_climb.")
    ] = "hill_climb",
    io_in_workspace: Annotated[
        bool, typer.Option("--io-in-workspace", help="Keep inputs and outputs in the workspace.")
    ] = False,
    rounding: flags.Rounding = "litert",
    disable: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Turn a pass or a rule off. Repeatable."),
    ] = None,
    show_rules: Annotated[
        bool, typer.Option("--show-rules", help="List the rules that fired.")
    ] = False,
    dump: flags.Dump = None,
) -> None:
    """Compile a model into a folder: library, header, C source, weights and manifest."""
    options = replace(
        flags.size_options(dim, shape, constant),
        target=target,
        executor=executor,
        freeze_params=freeze_params,
        name=name,
        disable=disable or (),
        goal=goal,
        pools=flags.pools(pool),
        planner=planner,
        io_in_workspace=io_in_workspace,
        rounding=rounding,
    )
    output = output or Path(f"{source.stem}.kiln")
    check_replaceable(output)
    model = _compile(source, options, dump)
    with stage_progress() as show:
        show("save")
        model.save(output)
    describe(model)
    for rule, count in model.report.rules.items() if show_rules else ():
        say("fired", f"{count:>5} {rule}")
    say("saved", output)


@app.command("passes")
def list_passes() -> None:
    """List the passes and rules that --disable takes. Those marked ~ can change roundings."""
    for name, info in passes.OPTIONAL.items():
        say("pass", f"{' ' if info.exact else '~'} {name:<31}{info.summary}")
    for rule in passes.RULES:
        say("rule", f"{' ' if rule.exact else '~'} {rule.name}")


@app.command()
def run(
    source: flags.AnyModel,
    inputs: flags.Inputs = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write a .npz or .npy file."),
    ] = None,
    threads: flags.Threads = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    constant: flags.Constants = None,
    rounding: flags.Rounding = "litert",
    dump: flags.Dump = None,
) -> None:
    """Run a model once, and show or save its outputs."""
    options = replace(flags.size_options(dim, shape, constant), threads=threads, rounding=rounding)
    model = _open(source, options, dump)
    if output:
        array_files.check_destination(output, len(model.outputs))
    results = model.run(_read_inputs(model, inputs or []))
    for name, array in results.items():
        first = " ".join(f"{x:.5g}" for x in array.flat[:4].tolist()) + " ..." * (array.size > 4)
        say("output", f"{name}: {array.dtype}{list(array.shape)} = {first}")
    if output:
        array_files.write_outputs(output, results)
        say("saved", output)


@app.command()
def bench(
    source: flags.AnyModel,
    inputs: flags.Inputs = None,
    seconds: Annotated[float, typer.Option(min=0, help="For how long to measure.")] = 3.0,
    threads: flags.Threads = None,
    dim: flags.Dims = None,
    shape: flags.Shapes = None,
    constant: flags.Constants = None,
    dump: flags.Dump = None,
) -> None:
    """Time a model, on the given inputs or on made-up ones, whose sizes --dim can give."""
    options = replace(flags.size_options(dim, shape, constant), threads=threads)
    sizes_inputs = source.is_dir() and not inputs
    model = _open(source, replace(options, dims=None) if sizes_inputs else options, dump)
    arrays = (
        _read_inputs(model, inputs)
        if inputs
        else made_up_inputs(model, (sizes_inputs and options.dims) or {})
    )
    for name, array in arrays.items():
        say("input", f"{name}: {array.dtype}{list(array.shape)}{'' if inputs else ' (made up)'}")
    _time(model, arrays, seconds)


def _compile(source: Source, options: Options, dump: Path | None) -> Model:
    with stage_progress() as show:
        return compile_with(source, options, Stages(dump, show))


def _open(source: Path, options: Options, dump: Path | None) -> Model:
    if not source.is_dir():
        return _compile(source, options, dump)
    if options.dims or options.shapes or options.constants or options.rounding != "litert" or dump:
        raise OptionError(
            f"{source} is compiled already. Give these flags to `tensorkiln compile`."
        )
    return load(source, threads=options.threads)


def _read_inputs(model: Model, arguments: list[str]) -> dict[str, Array]:
    return array_files.read_inputs(arguments, [info.name for info in model.inputs])


def _time(model: Model, inputs: dict[str, Array], seconds: float) -> None:
    with timing_progress(seconds) as show:
        timing = time_model(model, inputs, seconds, show)
    say("threads", model.threads)
    say("speed", timing)
