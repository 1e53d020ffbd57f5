"""PyTorch, through `torch.export` and its decompositions. Eager PyTorch says what a model means.

The modules in this package import torch, which is optional, so none is imported until it is needed.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tensorkiln.errors import OptionError, located, optional_module
from tensorkiln.frontends.exported import Exported, Program
from tensorkiln.graph import Graph
from tensorkiln.graph.signature import Dims, Shapes


def from_torch(
    module: Any,
    example_inputs: Any = None,
    *,
    dynamic_shapes: Any = None,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    constants: Mapping[str, ArrayLike] | None = None,
) -> Graph:
    """Read a module in evaluation mode, an `ExportedProgram` or a `.pt2` file into a graph.

    A module needs `example_inputs`: a tensor, a tuple of arguments, or a dict of keywords.
    `dynamic_shapes` is as for `torch.export.export`. The rest is as for `tensorkiln.compile`.
    """
    program = program_of(module, example_inputs, dynamic_shapes)
    graph = program.graph(shapes or {}, dims or {}, constants or {})
    return replace(graph, name=type(module).__name__) if example_inputs is not None else graph


def program_of(source: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> Program:
    torch = optional_module("torch", "torch")
    from tensorkiln.frontends.pytorch import exporting, program

    if isinstance(source, torch.nn.Module):
        return program.TorchProgram(*exporting.export(source, example_inputs, dynamic_shapes))
    if example_inputs is not None or dynamic_shapes is not None:
        raise OptionError("only a torch.nn.Module takes example inputs and dynamic shapes.")
    if isinstance(source, str | Path):
        source = exporting.load(Path(source))
    if not isinstance(source, torch.export.ExportedProgram):
        raise OptionError(f"expected a module or an ExportedProgram, not {type(source).__name__}.")
    return program.TorchProgram(source)


def checkpoint(folder: Path) -> Exported:
    """A model of `transformers`, with its batch and its length left open."""
    optional_module("torch", "transformers"), optional_module("transformers", "transformers")
    from tensorkiln.frontends.pytorch import pretrained

    with located(str(folder)):
        model = pretrained.loaded(folder)
        program = program_of(model, *pretrained.example(model, folder))
    return Exported(program, model.config.model_type.replace("-", "_"))
