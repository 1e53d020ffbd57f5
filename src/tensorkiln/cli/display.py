"""What the commands show. Results go to standard output, and progress to standard error."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from tensorkiln.pipeline.options import Options
from tensorkiln.runtime import Model
from tensorkiln.targets import find_target, find_targets
from tensorkiln.targets.products import BFLOAT16_PAIRS


def printable(text: str) -> str:
    """Names from a model must not be able to drive the terminal."""
    return "".join(x if x.isprintable() or x == "\n" else ascii(x)[1:-1] for x in text)


def say(label: str, text: object) -> None:
    print(f"{label:<10}{printable(str(text))}")


def print_json(data: object) -> None:
    """JSON has no NaN or infinity, so those are null."""
    plain = json.loads(json.dumps(data), parse_constant=lambda _: None)
    print(json.dumps(plain, indent=2))


def say_inputs(shapes: Mapping[str, list[int]], are_made_up: bool) -> None:
    for name, shape in shapes.items():
        say("input", f"{name}: {shape} (made up)" if are_made_up else f"{name}: {shape}")


def memory_text(weight_bytes: int, workspace_bytes: int | None) -> str:
    if workspace_bytes is None:
        return f"{decimal(weight_bytes)} of weights, a workspace that depends on the inputs"
    return f"{decimal(weight_bytes)} of weights, {decimal(workspace_bytes)} of workspace"


def describe(model: Model) -> None:
    report = model.report
    for label, tensors in (("input", model.inputs), ("output", model.outputs)):
        for info in tensors:
            say(label, info)
    distinct = len({each.name for each in report.kernels})
    say("kernels", f"{len(report.kernels)} calls of {distinct} kernels")
    if report.precision != "float32":
        say("precision", f"the operands of products have at least {report.precision}")
    for layer in report.float_layers:
        say("in float", layer)
    bound = report.workspace_bytes
    say("memory", memory_text(report.weight_bytes, bound))
    for backend in dict.fromkeys(each.backend for each in report.kernels if each.backend):
        taken = Counter(op for x in report.kernels if x.backend == backend for op in x.ops)
        say("offload", f"{backend} runs {', '.join(f'{n} {op}' for op, n in taken.items())}")
    if total := report.tuning_hits + report.tuning_misses:
        say("tuning", f"records for {report.tuning_hits} of {total} workloads")
    for name, nbytes in report.pools.items():
        say("pool", f"{name}: {nbytes:,} bytes")
    if report.flash_bytes and report.context_bytes and bound is not None:
        say("flash", f"{report.flash_bytes:,} bytes, of which {report.weight_bytes:,} are weights")
        parts = f"{bound:,} of workspace, {report.context_bytes:,} of context"
        say("RAM", f"{bound + report.context_bytes:,} bytes and the stack: {parts}")
    slowest = sorted(report.stages.items(), key=lambda stage: -stage[1])[:3]
    parts = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in slowest)
    say("compiled", f"in {sum(report.stages.values()):.2f} s ({parts})")


def suggest_lower_precision(options: Options, used: str) -> None:
    """If this CPU has instructions for narrow products that a build in float32 leaves idle."""
    native, chosen = find_target("native"), find_targets(options.target)[-1]
    if used != "float32" or options.quantize or chosen.gpu or chosen.firmware:
        return
    flags = ["--precision bfloat16"] * (BFLOAT16_PAIRS in native.products)
    flags += ["--quantize int8"] * bool(native.matrix_unit)
    if flags:
        faster = f"this CPU multiplies faster with {' or '.join(flags)}"
        say("hint", f"{faster}; `tensorkiln verify` shows what that costs")


@contextmanager
def stage_progress() -> Iterator[Callable[[str], None]]:
    with _progress() as progress:
        task = progress.add_task("", total=None)
        yield lambda stage: progress.update(task, description=stage.replace("_", " "))


@contextmanager
def timing_progress(seconds: float) -> Iterator[Callable[[float], None]]:
    with _progress() as progress:
        task = progress.add_task("timing", total=seconds)
        yield lambda spent: progress.update(task, completed=spent)


@contextmanager
def tuning_progress(
    seconds: float,
) -> Iterator[tuple[Callable[[str], None], Callable[[float], None]]]:
    with _progress() as progress:
        task = progress.add_task("", total=seconds)
        yield (
            lambda stage: progress.update(task, description=stage.replace("_", " ")),
            lambda spent: progress.update(task, description="tuning", completed=spent),
        )


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    hidden = not console.is_terminal
    return Progress(*columns, console=console, transient=True, refresh_per_second=4, disable=hidden)
