"""demo, compile, passes and cache."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.filesize import decimal

from tensorkiln import passes
from tensorkiln.caching import store
from tensorkiln.cli import flags
from tensorkiln.cli.display import describe, print_json, say, stage_progress
from tensorkiln.cli.opening import compiled
from tensorkiln.errors import Error, storage
from tensorkiln.frontends.onnx import from_onnx
from tensorkiln.graph import interpret
from tensorkiln.measuring.array_files import write_outputs
from tensorkiln.measuring.timing import time_model
from tensorkiln.pipeline.options import Options
from tensorkiln.runtime.files import replacing_file
from tensorkiln.runtime.saving import check_destination
from tensorkiln.workbench import demo_model

_DEMO_TOLERANCE = 1e-4


def demo(
    save: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the compiled model.")
    ] = None,
    files: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write it as model.onnx, with inputs.npz, to try things on."
        ),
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
    model = compiled(proto, Options(dims={"batch": 1}, threads=threads, name="demo"), dump)
    describe(model)
    (expected,) = interpret(from_onnx(proto), [*inputs.values()])
    (actual,) = model.run(inputs).values()
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    if not error <= _DEMO_TOLERANCE:
        raise Error(f"the result is off by {error:.1e}. Try another C compiler, and report this.")
    say("checked", f"within {error:.1e} of the NumPy interpreter")
    say("threads", model.threads)
    say("speed", time_model(model, inputs, 0.5, lambda _: None))
    if save:
        model.save(save)
        say("saved", save)
    if files:
        with storage(f"write to {files}", "Choose a folder without these files."):
            files.mkdir(parents=True, exist_ok=True)
            if taken := [x for x in ("model.onnx", "inputs.npz") if (files / x).exists()]:
                raise FileExistsError(f"{taken[0]} is there already")
        with replacing_file(files / "model.onnx") as staged:
            staged.write_bytes(proto.SerializeToString())
        write_outputs(files / "inputs.npz", inputs)
        say("saved", f"model.onnx and inputs.npz in {files}")


@flags.with_options
def compile_command(
    options: Options,
    source: flags.SourceModel,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to save.", show_default="MODEL.kiln"
        ),
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of files and C symbols.")] = None,
    system: Annotated[
        str | None, typer.Option(help="linux, macos or windows.", show_default="this one")
    ] = None,
    library: Annotated[
        str, typer.Option(help="shared; static, which adds to that; or source, for neither.")
    ] = "shared",
    package: Annotated[
        str | None, typer.Option(help="Lay firmware out for arduino, zephyr or esp-idf.")
    ] = None,
    embed_weights: Annotated[
        bool, typer.Option("--embed-weights", help="Put the weights into the library.")
    ] = False,
    show_rules: Annotated[
        bool, typer.Option("--show-rules", help="List the rules that fired.")
    ] = False,
    dump: flags.Dump = None,
    json: flags.Json = False,
) -> None:
    """Compile a model into a folder: library, header, C source, weights and manifest."""
    options = replace(
        options,
        name=name,
        system=system,
        library=library,
        package=package,
        embed_weights=embed_weights,
    )
    output = output or Path(f"{Path(source).stem}.kiln")
    check_destination(output)
    model = compiled(source, options, dump)
    with stage_progress() as show:
        show("save")
        model.save(output, threads=options.threads)
    if json:
        return print_json({"saved": str(output), **asdict(model.report)})
    describe(model)
    for rule, count in model.report.rules.items() if show_rules else ():
        say("fired", f"{count:>5} {rule}")
    return say("saved", output)


def list_passes(json: flags.Json = False) -> None:
    """List what --disable takes, and the needed passes. Those marked ~ can change roundings."""
    if json:
        described = {x.name: {"summary": x.summary, "exact": x.exact} for x in passes.ALL.values()}
        return print_json(
            {
                "passes": {name: x for name, x in described.items() if name in passes.OPTIONAL},
                "needed": {name: x for name, x in described.items() if name not in passes.OPTIONAL},
                "rules": {rule.name: {"exact": rule.exact} for rule in passes.RULES},
            }
        )
    for each in passes.ALL.values():
        mark = " " if each.exact else "~"
        say("pass" if each.optional else "needed", f"{mark} {each.name:<31}{each.summary}")
    for rule in passes.RULES:
        say("rule", f"{' ' if rule.exact else '~'} {rule.name}")
    return None


def cache_command(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that it holds.")] = False,
    json: flags.Json = False,
) -> None:
    """Show or clear the cache of builds."""
    if clear:
        store.clear()
    folder, used, limit = store.cache_folder(), store.used_bytes(), store.size_limit()
    if json:
        return print_json({"folder": str(folder), "bytes": used, "limit_bytes": limit})
    return say("cache", f"{folder}: {decimal(used)} of {decimal(limit)}")
