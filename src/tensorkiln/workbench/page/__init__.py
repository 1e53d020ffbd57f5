"""One HTML page about a build. It has no script and loads nothing."""

from importlib.resources import files

from rich.filesize import decimal

from tensorkiln.program import Program
from tensorkiln.workbench.inspection import Inspection, spelt
from tensorkiln.workbench.page.drawings import fused_graph, memory_plan
from tensorkiln.workbench.page.markup import Markup, kind_of, tag
from tensorkiln.workbench.profiling import CallProfile, Profile

_POLICY = {
    "http-equiv": "Content-Security-Policy",
    "content": "default-src 'none'; style-src 'unsafe-inline'",
}
_COLUMNS = ("call", "kernel", "result", "ms", "share", "GFLOP/s", "GB/s", "nodes")


def page(found: Inspection, program: Program | None, profile: Profile | str) -> str:
    """In place of a profile there may be the reason why there is none."""
    sections = [tag("h1", found.name), _facts(found)]
    if program:
        shapes = {} if isinstance(profile, str) else profile.inputs
        graph = _section("Fused graph", tag("div", fused_graph(program), class_="scroll"))
        times = tag("p", profile) if isinstance(profile, str) else _profile(profile, program)
        sections += [
            _section("Memory plan", *memory_plan(program, shapes)),
            tag("div", graph, _section("Profile", times), class_="columns"),
        ]
    style = Markup(files(__name__).joinpath("style.css").read_text())
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", **_POLICY),
        tag("title", found.name),
        tag("style", style),
    )
    return (
        f"<!DOCTYPE html>\n{tag('html', tag('head', *head), tag('body', *sections), lang='en')}\n"
    )


def _section(title: str, *contents: Markup) -> Markup:
    return tag("section", tag("h2", title), *contents)


def _facts(found: Inspection) -> Markup:
    sizes = {
        "weights": found.weight_bytes,
        "workspace": found.workspace_bytes,
        "live peak": found.live_peak_bytes,
    }
    rows = {
        "inputs": map(spelt, found.inputs),
        "outputs": map(spelt, found.outputs),
        "operators": (f"{count} {name}" for name, count in found.operators.items()),
        "cannot compile": found.obstacles,
        "dynamic": found.dynamic,
        "build": [f"{len(found.kernels)} calls for {found.target}"] if found.target else [],
        "memory": (f"{name} {decimal(size)}" for name, size in sizes.items() if size is not None),
    }
    texts = ((label, " · ".join(parts)) for label, parts in rows.items())
    return tag(
        "dl", *(x for label, text in texts if text for x in (tag("dt", label), tag("dd", text)))
    )


def _profile(profile: Profile, program: Program) -> Markup:
    calls = sorted(profile.calls, key=lambda call: -call.seconds)
    head = tag("tr", *(tag("th", name) for name in _COLUMNS))
    rows = (_row(call, profile, kind_of(program.calls[call.number])) for call in calls)
    note = (
        f"{profile.seconds * 1e3:.4g} ms on {profile.threads} of the threads of {profile.machine}, "
        f"whose limits are {profile.peak_gflops:.0f} GFLOP/s and "
        f"{profile.peak_gigabytes_per_second:.0f} GB/s from memory."
    )
    return tag("div", tag("p", note), tag("div", tag("table", head, *rows), class_="scroll"))


def _row(call: CallProfile, profile: Profile, kind: str) -> Markup:
    longest, nodes = max(each.seconds for each in profile.calls), ", ".join(call.nodes)
    bar = tag("span", class_=f"bar {kind}", style=f"width: {call.seconds / longest * 60:.1f}px")
    return tag(
        "tr",
        tag("td", tag("a", str(call.number), href=f"#call-{call.number}")),
        tag("td", call.kernel),
        tag("td", call.result),
        tag("td", f"{call.seconds * 1e3:.3f}"),
        tag("td", bar, f" {call.seconds / profile.seconds:.1%}"),
        tag("td", f"{call.gflops:.0f} ({call.gflops / profile.peak_gflops:.0%})"),
        tag("td", f"{call.gigabytes_per_second:.1f}"),
        tag("td", nodes, title=nodes, class_="nodes"),
    )
