"""verify, profile and inspect."""

import json as json_module
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from tensorkiln.cli import flags
from tensorkiln.cli.display import (
    memory_text,
    print_json,
    say,
    say_inputs,
    stage_progress,
    suggest_lower_precision,
)
from tensorkiln.cli.opening import model_file, opened, original, require_no_flags
from tensorkiln.errors import InputError
from tensorkiln.frontends.exported import Exported
from tensorkiln.measuring.arguments import are_outputs, read_outputs
from tensorkiln.measuring.rivals import usual_rival
from tensorkiln.measuring.samples import Samples
from tensorkiln.measuring.watching import WatchedBuild
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime import Model
from tensorkiln.runtime.files import replacing_file
from tensorkiln.runtime.loading import is_saved_model, read_bundle
from tensorkiln.targets import runs_here
from tensorkiln.workbench import inspection, profiling, shipped, verification
from tensorkiln.workbench.page import page

_CAUSES = {
    "import": "the import: the oracle reads the node in another way",
    "pass": "the pass {}",
    "kernel": "the kernel {}",
    "memory": "the memory plan",
    "executor": "the executor {}",
    "rounding": "rounding that adds up: {}",
}


@flags.with_options
def verify(
    options: Options,
    source: flags.AnyModel,
    samples: Samples,
    against: Annotated[
        str | None,
        typer.Option(
            help="onnxruntime, litert, tflite-micro, torch or interpreter. "
            "For a saved model, the file that it "
            "was made from, or one with the right outputs.",
            show_default="the format's own",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            help="Relative to an output's largest magnitude.",
            show_default="1e-4, or 0.1 for what lower precision costs",
        ),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Compare a build with an oracle. If they differ, find the first wrong tensor and the cause."""
    if is_saved_model(source):
        verdict = _verified_as_saved(source, options, samples, against, tolerance)
    else:
        file = model_file(source)
        with stage_progress() as show:
            stages = Stages(None, show)
            verdict = verification.verify(file, options, samples, against, tolerance, stages)
    if json:
        print_json(asdict(verdict))
    else:
        say_inputs(verdict.inputs, not samples.files)
        _say_verdict(verdict)
        if is_saved_model(source) and not verdict.matches:
            say("hint", "verify the model's own file, with the same flags, to find the cause")
    raise typer.Exit(0 if verdict.matches else 1)


@flags.with_options
def profile(
    options: Options,
    source: flags.AnyModel,
    samples: Samples,
    seconds: flags.Seconds = 2.0,
    top: Annotated[int, typer.Option(min=1, help="How many kernels to list.")] = 20,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a trace for Chrome or Perfetto.")
    ] = None,
    json: flags.Json = False,
) -> None:
    """Time each kernel, and set it against this machine's limits."""
    if is_saved_model(source):
        model = opened(source, replace(options, dims=None), None)
        return _profile_as_saved(model, samples, seconds, top, trace, json)
    result, events = _profiled(model_file(source), options, samples, seconds)
    if trace:
        calls = ((x.call.call.name, x.seconds, x.call.call.source.origins) for x in events)
        _write(trace, json_module.dumps(profiling.chrome_trace(calls)))
    if json:
        return print_json(asdict(result))
    say_inputs(result.inputs, not samples.files)
    limits = f"{result.peak_gflops:.0f} GFLOP/s, {result.peak_gigabytes_per_second:.0f} GB/s"
    part = "" if options.devices()[0].target.gpu else f", {result.threads} of its threads"
    say("machine", f"{result.machine}{part}: {limits} from memory")
    _say_kernels(result, top)
    say("total", f"{result.seconds * 1e3:.4g} ms in {len(result.calls)} calls")
    if not samples.files and (nodes := result.data_dependent):
        named = nodes[0] + f" and {len(nodes) - 1} more" * (len(nodes) > 1)
        say(
            "caution",
            f"made-up inputs may mislead, since values decide the work of {named}. Give real ones.",
        )
    return suggest_lower_precision(options, options.devices()[-1].precision)


@flags.with_options
def inspect(
    options: Options,
    source: flags.AnyModel,
    samples: Samples,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a page with graph, memory plan and profile."),
    ] = None,
    json: flags.Json = False,
) -> None:
    """Show a model's tensors and operators, what is unsupported or dynamic, and its memory."""
    if is_saved_model(source) and not html:
        require_no_flags(source, options)
        found = inspection.inspect_saved(read_bundle(Path(source), map_weights=True))
    else:
        file = model_file(source)
        with stage_progress() as show:
            found, program = inspection.inspect(
                file, Path(source).name, options, Stages(None, show)
            )
        if html:
            times = _profile_for_page(file, options, samples) if program else ""
            _write(html, page(found, program, times))
    if json:
        return print_json(asdict(found))
    _say_inspection(found)
    return say("saved", html) if html else None


def _verified_as_saved(
    source: str, options: Options, samples: Samples, against: str | None, tolerance: float | None
) -> verification.Verdict:
    """`--dim` sizes the inputs that are made up, and `--constant` is for the oracle."""
    model = opened(source, replace(options, dims=None, constants=None), None)
    feeds = samples.for_model(model)
    if against and are_outputs(Path(against)):
        return shipped.verdict(model, feeds, read_outputs(against, model), against, tolerance)
    file = original(source, against)
    expected = shipped.oracle_results(model, file, feeds, options)
    oracle = usual_rival(file.source, model.report.rounding)
    return shipped.verdict(model, feeds, expected, oracle, tolerance)


def _profile_as_saved(
    model: Model, samples: Samples, seconds: float, top: int, trace: Path | None, json: bool
) -> None:
    feeds = samples.for_model(model)
    with stage_progress() as show:
        show("timing")
        runs = shipped.timed_runs(model, feeds, seconds)
    kernels, shapes = (
        shipped.kernel_times(model, runs),
        {x: list(y.shape) for x, y in feeds.items()},
    )
    total = sum(each.seconds for each in kernels)
    if trace:
        _write(trace, json_module.dumps(profiling.chrome_trace((*x, ()) for x in runs[-1])))
    if json:
        described = {"threads": model.threads, "inputs": shapes, "seconds": total}
        return print_json(described | {"calls": list(map(asdict, kernels))})
    say_inputs(shapes, not samples.files)
    print(f"{'ms':>9} share calls  kernel and its operations")
    for each in kernels[:top]:
        named = f"{each.kernel}: {', '.join(dict.fromkeys(each.ops))}"
        say(f"{each.seconds * 1e3:9.3f}", f"{each.seconds / total:5.0%} {each.runs:5}  {named}")
    return say("total", f"{total * 1e3:.4g} ms in {len(runs[-1])} calls")


def _profiled(
    file: Exported, options: Options, samples: Samples, seconds: float
) -> tuple[profiling.Profile, list[profiling.Event]]:
    with stage_progress() as show:
        build = WatchedBuild(file, options, Stages(None, show))
        feeds = samples.for_model(build.model)
        show("timing")
        runs = profiling.timed_runs(build, feeds, seconds)
        return profiling.profile(build, feeds, runs), runs[-1]


def _profile_for_page(
    file: Exported, options: Options, samples: Samples
) -> profiling.Profile | str:
    if not runs_here(options.devices()[0].target):
        return "This machine cannot run the target."
    try:
        return _profiled(file, options, samples, 1.0)[0]
    except InputError as error:
        if samples.files:
            raise
        return f"Made-up inputs do not fit ({error}). Give input files, or sizes with --dim."


def _write(path: Path, text: str) -> None:
    with replacing_file(path) as staged:
        staged.write_text(text, "utf-8", errors="replace")


def _say_verdict(verdict: verification.Verdict) -> None:
    cost, cause = verdict.cost, verdict.cause
    limit, remark = (verification.TOLERANCE, " in float32") if cost else (verdict.tolerance, "")
    for name, error in verdict.differences.items():
        say("output", f"{name}: {'differs by' if error > limit else 'within'} {error:.1e}{remark}")
    if cause:
        say("first", f"tensor {cause.tensor!r}" + (f", from {cause.node}" if cause.node else ""))
        say("cause", _CAUSES[cause.kind].format(cause.name))
    for name, error in cost.errors.items() if cost else ():
        excess = f", over the tolerance of {verdict.tolerance:g}" * (error > verdict.tolerance)
        say("cost", f"{name}: a relative error of {error:.1e} against float32{excess}")
    for layer, share in cost.layers if cost else ():
        say("layer", f"{share:4.0%} of it from {layer}")
    say("verdict", f"{'matches' if verdict.matches else 'does not match'} {verdict.against}")


def _say_kernels(result: profiling.Profile, top: int) -> None:
    kernels = defaultdict(list)
    for call in result.calls:
        kernels[call.kernel].append(call)
    print(f"{'ms':>9} share calls GFLOP/s peak   GB/s limit  kernel, result and first nodes")
    for calls in sorted(kernels.values(), key=lambda each: -sum(x.seconds for x in each))[:top]:
        spent, first = sum(x.seconds for x in calls), calls[0]
        gflops = sum(x.gflops * x.seconds for x in calls) / spent
        rate = sum(x.gigabytes_per_second * x.seconds for x in calls) / spent
        nodes = ", ".join(first.nodes[:2])
        nodes += f" and {len(first.nodes) - 2} more" if len(first.nodes) > 2 else ""
        say(
            f"{spent * 1e3:9.3f}",
            f"{spent / result.seconds:5.0%} {sum(x.runs for x in calls):5} {gflops:7.0f} "
            f"{gflops / result.peak_gflops:4.0%} {rate:6.1f} "
            f"{rate / result.peak_gigabytes_per_second:5.0%}  {first.kernel} "
            f"{first.result}: {nodes}",
        )


def _say_inspection(found: inspection.Inspection) -> None:
    say("model", f"{found.name} ({found.format})")
    rows = {
        "input": map(inspection.spelt, found.inputs),
        "output": map(inspection.spelt, found.outputs),
        "operators": [", ".join(f"{count} {name}" for name, count in found.operators.items())],
        "obstacle": found.obstacles,
        "dynamic": found.dynamic,
    }
    for label, texts in rows.items():
        for text in texts:
            say(label, text)
    if found.weight_bytes is not None:
        say("kernels", f"{len(found.kernels)} calls for {found.target}")
        say("memory", memory_text(found.weight_bytes, found.workspace_bytes))
