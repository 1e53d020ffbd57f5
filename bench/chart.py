"""The README's chart."""

from tensorkiln.workbench.page.markup import tag

_RIVALS = {"ONNX Runtime": "#2f6fdb", "OpenVINO": "#e8872b"}
_LEFT, _TOP, _PANEL, _ROW = 110, 64, 330, 30


def bars(ratios: dict[str, list[list[float]]], thread_counts: list[int], machine: str) -> str:
    """For each model, thread count and rival: the rival's time over ours."""
    width, bottom = _LEFT + _PANEL * len(thread_counts), _TOP + _ROW * len(ratios)
    unit = (_PANEL - 50) / max(x for row in ratios.values() for each in row for x in each)
    parts = [
        tag("rect", width=width, height=bottom + 24, fill="white"),
        _text(f"Their time over ours, untuned, on {machine}. Longer is better.", 8, 18),
        *(_text(name, 8, _TOP + _ROW * at + 16) for at, name in enumerate(ratios)),
    ]
    for at, (name, colour) in enumerate(_RIVALS.items()):
        parts.append(tag("rect", x=8 + 120 * at, y=27, width=10, height=10, fill=colour))
        parts.append(_text(name, 22 + 120 * at, 36))
    for panel, threads in enumerate(thread_counts):
        left = _LEFT + _PANEL * panel
        parts.append(_text(f"{threads} thread{'s' * (threads > 1)}", left, _TOP - 8))
        for at, row in enumerate(ratios.values()):
            for place, (ratio, colour) in enumerate(zip(row[panel], _RIVALS.values())):
                y, length = _TOP + _ROW * at + 12 * place, round(ratio * unit)
                parts.append(tag("rect", x=left, y=y, width=length, height=11, fill=colour))
                parts.append(_text(f"{ratio:.2f}", left + length + 4, y + 10, 11))
        even = round(left + unit)
        parts.append(tag("path", d=f"M{even} {_TOP - 3} V{bottom}", stroke="#1f2328"))
        parts.append(_text("as fast", even - 18, bottom + 14, 11))
    frame = {"width": width, "height": bottom + 24, "font-family": "sans-serif"}
    return tag("svg", *parts, xmlns="http://www.w3.org/2000/svg", **frame) + "\n"


def _text(words: str, x: int, y: int, size: int = 13) -> str:
    return tag("text", words, x=x, y=y, fill="#1f2328", **{"font-size": size})
