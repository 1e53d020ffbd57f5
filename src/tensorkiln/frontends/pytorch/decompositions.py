"""What PyTorch takes apart for us: every operator that has no converter, and that it can."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table

import tensorkiln.frontends.pytorch.operators  # noqa: F401 (registers the converters)
from tensorkiln.frontends.pytorch import layers
from tensorkiln.frontends.pytorch.registry import OF_COMPLEX_NUMBERS, find_converter

Table = dict[Any, Callable[..., Any]]


@cache
def for_tracing() -> Table:
    """For `torch.compile`, which takes the composite operators apart itself."""
    known: Table = decomposition_table
    functional = {
        op: each
        for op, each in known.items()
        if getattr(op, "namespace", None) == "aten" and not op._schema.is_mutable
    }
    return _without_ours(functional) | torch.onnx.ops.aten_decompositions() | layers.DECOMPOSITIONS


@cache
def for_export() -> Table:
    return (
        for_tracing()
        | _without_ours(torch.export.default_decompositions().materialize())
        | layers.DECOMPOSITIONS
    )


def _without_ours(table: Table) -> Table:
    return {
        op: each
        for op, each in table.items()
        if not (find_converter(op) or find_converter(op, OF_COMPLEX_NUMBERS))
    }
