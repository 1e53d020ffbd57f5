"""Where in the user's program a node came from."""

import re
from pathlib import Path

import torch
from torch import fx

from tensorkiln.frontends.pytorch.registry import name_of

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*\n *(?!File ")(.*)')
_LIBRARIES = str(Path(torch.__file__).parent), str(Path(__file__).parents[2])


def describe(node: fx.Node) -> str:
    """It goes into the compiled model, so it has no folders and no code."""
    frame = users_frame(node.meta.get("stack_trace") or "")
    place = f" at {Path(frame[0]).name}:{frame[1]}" if frame else ""
    return f"{name_of(node.target).removesuffix('.default')}{place}"


def with_source(node: fx.Node) -> str:
    """The operator that the user called, and the line that called it."""
    own = str(node.target).removesuffix(".default")
    called = str(node.meta.get("original_aten", own)).removesuffix(".default")
    operator = own if called == own else f"{called} (by way of {own})"
    return f"{operator}{source_line(node.meta.get('stack_trace') or '')}"


def source_line(trace: str) -> str:
    frame = users_frame(trace)
    return f" at {frame[0]}:{frame[1]} (`{frame[2].strip()}`)" if frame else ""


def users_frame(trace: str) -> tuple[str, str, str] | None:
    """The innermost that is not PyTorch's or ours."""
    frames: list[tuple[str, str, str]] = _FRAME.findall(trace)
    own = [each for each in frames if not each[0].startswith((*_LIBRARIES, "<"))]
    return own[-1] if own else None
