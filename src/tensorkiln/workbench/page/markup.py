"""Elements of HTML and SVG. Whatever is not already `Markup` is escaped."""

from html import escape

from tensorkiln.program import Call

KINDS = {
    "attention": "attention",
    "batch_matmul": "attention",
    "dense": "product",
    "conv": "product",
    "winograd_conv": "product",
    "depthwise_conv": "window",
    "pool": "window",
}


class Markup(str):
    pass


def tag(name: str, /, *children: str, **attributes: object) -> Markup:
    pairs = "".join(f' {key.rstrip("_")}="{escape(str(x))}"' for key, x in attributes.items())
    inside = "".join(x if isinstance(x, Markup) else escape(x) for x in children)
    return Markup(f"<{name}{pairs}>" + ("" if name == "meta" else f"{inside}</{name}>"))


def kind_of(call: Call) -> str:
    """The class that gives a call its colour."""
    return "external" if call.backend else next((KINDS[x] for x in call.ops if x in KINDS), "rows")
