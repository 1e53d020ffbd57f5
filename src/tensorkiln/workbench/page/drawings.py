"""The fused graph and the memory plan as SVG."""

from collections import Counter
from collections.abc import Iterator, Mapping

from rich.filesize import decimal

from tensorkiln.base.dtypes import short_name
from tensorkiln.memory.liveness import Timeline
from tensorkiln.program import Buffer, Call, Place, Program
from tensorkiln.program.steps import Define, walk
from tensorkiln.symbolic import Dim, Symbol, as_symbol, substitute, typical
from tensorkiln.workbench.page.markup import Markup, kind_of, tag

_BOX, _GAP = (190, 34), (18, 18)
_PLOT, _MARGIN = (1200, 220), 70
_LONGEST_LABEL = 28


def fused_graph(program: Program) -> Markup:
    """Each box lies one row below the last of its producers."""
    boxes: list[Markup] = []
    edges: list[Markup] = []
    places: list[tuple[int, int]] = []
    taken: Counter[int] = Counter()
    for contents, producers in _boxes(program):
        row = max((places[at][1] + 1 for at in producers), default=0)
        places.append(place := (taken[row], row))
        taken[row] += 1
        x, y = _corner(*place)
        boxes.append(tag("g", contents, transform=f"translate({x} {y})"))
        edges += (_edge(places[at], place) for at in producers)
    width, height = _corner(max(taken.values(), default=0), len(taken))
    return tag("svg", *edges, *boxes, width=width, height=height)


def _boxes(program: Program) -> Iterator[tuple[Markup, set[int]]]:
    """With the numbers of the boxes that each depends on, through any copies."""
    writers = {buffer: {at} for at, buffer in enumerate(program.inputs)}
    yield from ((_box(x.name, x, "input", x.name), set()) for x in program.inputs)
    number = 0
    for step in walk(program.steps):
        producers = {at for buffer in step.reads for at in writers.get(buffer, ())}
        if isinstance(step, Call):
            hint = "\n".join([" ".join(step.ops), *step.source.origins])
            box = _box(f"{number}: {step.name}", step.outputs[0], kind_of(step), hint)
            yield tag("g", box, id=f"call-{number}"), producers
            producers, number = {len(program.inputs) + number}, number + 1
        writers |= dict.fromkeys(step.writes, producers)


def _box(label: str, result: Buffer, kind: str, hint: str) -> Markup:
    return tag(
        "g",
        tag("title", hint),
        tag("rect", width=_BOX[0], height=_BOX[1], rx=5, class_=kind),
        tag("text", _shortened(label), x=7, y=14),
        tag("text", _shortened(_type(result)), x=7, y=28, class_="faint"),
    )


def _corner(column: int, row: int) -> tuple[int, int]:
    return 3 * _GAP[0] + column * (_BOX[0] + _GAP[0]), 2 + row * (_BOX[1] + _GAP[1])


def _edge(source: tuple[int, int], user: tuple[int, int]) -> Markup:
    """One that skips rows goes round the boxes between."""
    (a, b), (c, d) = _corner(*source), _corner(*user)
    if (span := user[1] - source[1]) == 1:
        return tag("path", d=f"M{a + _BOX[0] // 2} {b + _BOX[1]} L{c + _BOX[0] // 2} {d}")
    if source[0] > user[0]:
        a, b, c, d = a + _BOX[0] // 2, b + _BOX[1], c + _BOX[0], d + _BOX[1] // 2
        return tag("path", d=f"M{a} {b} L{a} {d - _GAP[1]} Q{a} {d} {a - _GAP[0]} {d} L{c} {d}")
    swing, b, d = min(8 * span, 4 * _GAP[0]), b + _BOX[1] // 2, d + _BOX[1] // 2
    return tag("path", d=f"M{a} {b} C{a - swing} {b} {c - swing} {d} {c} {d}")


def memory_plan(program: Program, shapes: Mapping[str, list[int]]) -> list[Markup]:
    """Symbolic sizes take the values that they have in `shapes`."""
    timeline, sizes = Timeline(program.steps), _example_sizes(program, shapes)
    planned = [x for x in program.buffers(Place.WORKSPACE) if x in program.offsets]
    if not planned:
        return [tag("p", "Nothing lies in a workspace.")]

    def number(dim: Dim) -> int:
        return max(typical(substitute(dim, sizes)), 0)

    (width, height), top = _PLOT, max(number(program.shared_bytes), 1)
    step, byte = (width - _MARGIN) / len(timeline.steps), (height - 20) / top
    shapes_drawn = [
        tag("text", decimal(top), x=_MARGIN - 6, y=12, class_="end"),
        tag("text", "0", x=_MARGIN - 6, y=height - 20, class_="end"),
        tag("text", "first step", x=_MARGIN, y=height - 4),
        tag("text", f"step {len(timeline.steps)}", x=width, y=height - 4, class_="end"),
    ]
    for buffer in planned:
        first, last = timeline.first[buffer], timeline.last[buffer]
        offset = number(program.offsets[buffer])
        size = number(buffer.nbytes)
        writer = timeline.steps[first]
        is_result = isinstance(writer, Call) and buffer is not writer.scratch
        shapes_drawn.append(
            tag(
                "rect",
                tag("title", f"{buffer.origin or buffer.name}\n{_type(buffer)} at {offset:,}"),
                x=f"{_MARGIN + first * step:.1f}",
                y=f"{(top - offset - size) * byte:.1f}",
                width=f"{(last - first + 1) * step:.1f}",
                height=f"{max(size * byte, 1):.1f}",
                class_=kind_of(writer) if is_result and isinstance(writer, Call) else "input",
            )
        )
    given = "".join(f" {each} = {sizes[each]}." for each in program.dims)
    note = f"Address against time. A tensor has the colour of its kernel; scratch is grey.{given}"
    return [tag("p", note), tag("svg", *shapes_drawn, viewBox=f"0 0 {width} {height}")]


def _example_sizes(program: Program, shapes: Mapping[str, list[int]]) -> dict[Symbol, Dim]:
    sizes: dict[Symbol, Dim] = {each: each.nearest(64) for each in program.dims}
    pairs = (pair for x in program.inputs for pair in zip(x.shape, shapes.get(x.name, ())))
    sizes |= {each: size for dim, size in pairs if (each := as_symbol(dim))}
    for step in (step for step in program.entry if isinstance(step, Define)):
        sizes.update(zip(step.targets, [substitute(value, sizes) for value in step.values]))
    return sizes | {each: substitute(limit, sizes) for each, limit in program.limits.items()}


def _type(buffer: Buffer) -> str:
    return f"{short_name(buffer.dtype)}{list(buffer.shape)}"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[: _LONGEST_LABEL - 1]}…"
