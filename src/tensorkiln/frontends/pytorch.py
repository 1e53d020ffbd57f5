"""PyTorch, through `torch.export` and its ONNX exporter."""

import logging
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike
from onnx import ModelProto

from tensorkiln.errors import ModelError, OptionError, UnsupportedError, optional_module, summary
from tensorkiln.frontends.exported import Exported
from tensorkiln.graph import Graph
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.symbolic import LARGEST_SIZE

_INT32_LIMIT = 2**31 - 2
_OPSET = 20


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
    torch = optional_module("torch", "torch")
    if isinstance(module, torch.nn.Module):
        exported = export_module(module, example_inputs, dynamic_shapes)
    elif example_inputs is not None or dynamic_shapes is not None:
        raise OptionError("only a torch.nn.Module takes example inputs and dynamic shapes.")
    else:
        exported = export_program(load(Path(module)) if isinstance(module, str | Path) else module)
    return exported.graph(shapes, dims, constants)


def load(path: Path) -> Any:
    torch = optional_module("torch", "torch")
    with _explained("PyTorch cannot load it", "Write it again with torch.export.save."):
        return torch.export.load(path)


def export_module(module: Any, example_inputs: Any, dynamic_shapes: Any) -> Exported:
    torch = optional_module("torch", "torch")
    if example_inputs is None:
        raise OptionError("a module needs example inputs, as in from_torch(module, (x,)).")
    if _learns(module, torch):
        raise UnsupportedError("the module is in training mode. Call module.eval() first.")
    arguments, keywords = (), {}
    if isinstance(example_inputs, Mapping):
        keywords = dict(example_inputs)
    else:
        is_several = isinstance(example_inputs, tuple | list)
        arguments = tuple(example_inputs) if is_several else (example_inputs,)
    if any(getattr(x, "requires_grad", False) for x in (*arguments, *keywords.values())):
        raise UnsupportedError("an input needs gradients, and we compute none. Detach it.")
    advice = "Make torch.export.export accept it; a branch on data needs torch.cond."
    with _explained("the module cannot be exported", advice), torch.no_grad():
        program = torch.export.export(
            module, arguments, keywords, dynamic_shapes=_with_dims(dynamic_shapes, torch)
        )
    return export_program(program, dynamic_shapes, type(module).__name__)


def export_program(program: Any, dynamic_shapes: Any = None, name: str = "model") -> Exported:
    torch = optional_module("torch", "torch")
    optional_module("onnxscript", "torch")
    if not isinstance(program, torch.export.ExportedProgram):
        raise OptionError(f"expected a module or an ExportedProgram, not {type(program).__name__}.")
    with _explained("the program has no ONNX form", "Replace what PyTorch's exporter lacks."):
        program = _functional(program)
        with _scales_as_rounded(program):
            proto = torch.onnx.export(
                program,
                dynamic_shapes=dynamic_shapes,
                output_names=_output_names(program),
                opset_version=_OPSET,
                optimize=False,
                verbose=False,
            ).model_proto
    return Exported(proto, name, dict(_bounds(program, proto)))


def _learns(module: Any, torch: Any) -> bool:
    """Other layers are the same in either mode."""
    layers = torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd
    return any(each.training and isinstance(each, layers) for each in module.modules())


def _with_dims(shapes: Any, torch: Any) -> Any:
    """A plain name stands for a size that may vary."""
    if isinstance(shapes, Mapping):
        return {key: _with_dims(each, torch) for key, each in shapes.items()}
    if isinstance(shapes, tuple | list):
        return type(shapes)(_with_dims(each, torch) for each in shapes)
    return torch.export.Dim.DYNAMIC if isinstance(shapes, str) else shapes


def _functional(program: Any) -> Any:
    """The ONNX exporter would drop a change to an input or a buffer without a word."""
    operators = (getattr(node.target, "_schema", None) for node in program.graph.nodes)
    if any(schema and schema.is_mutable for schema in operators):
        program = program.run_decompositions({})
    signature = program.graph_signature
    if changed := [
        *signature.buffers_to_mutate.values(),
        *signature.user_inputs_to_mutate.values(),
    ]:
        raise UnsupportedError(
            f"the module changes {changed[0]!r} in place. Return the new value instead, and call "
            "module.eval()."
        )
    return program


@contextmanager
def _scales_as_rounded(program: Any) -> Iterator[None]:
    """PyTorch makes 62 of 90 times 0.7. A Resize makes 63, unless its scale is a little less."""
    nodes = (x for x in program.graph.nodes if re.fullmatch(r".*upsample_\w+\.vec", str(x.target)))
    given = {node: node.args for node in nodes if node.args[1] is None}
    for node, (x, *others, scales) in given.items():
        lowered = map(_as_rounded, scales, x.meta["val"].shape[2:])
        node.args = (x, *others, list(lowered))
    try:
        yield
    finally:
        for node, arguments in given.items():
            node.args = arguments


def _as_rounded(scale: Any, length: Any) -> Any:
    is_known = isinstance(length, int) and isinstance(scale, float)
    return scale * (1 - 2**-22) if is_known and length * scale % 1 > 1 - 1e-9 else scale


def _output_names(program: Any) -> list[str]:
    count, keys = len(program.graph_signature.user_outputs), program.call_spec.out_spec.context
    if isinstance(keys, list) and len(keys) == count and all(isinstance(x, str) for x in keys):
        return keys
    return ["output"] if count == 1 else [f"output_{at}" for at in range(count)]


def _bounds(program: Any, proto: ModelProto) -> Iterator[tuple[str, tuple[int, int]]]:
    """PyTorch takes a lower bound of 2 to allow 0 and 1. The limit of int32 is nobody's wish."""
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    for info in proto.graph.input:
        sizes = getattr(examples.get(info.name), "shape", ())
        for dim, size in zip(info.type.tensor_type.shape.dim, sizes):
            known = dim.dim_param and program.range_constraints.get(size.node.expr)
            if known and (known.lower > 2 or known.upper < _INT32_LIMIT):
                low = int(known.lower) if known.lower > 2 else 0
                high = int(known.upper) if known.upper < _INT32_LIMIT else LARGEST_SIZE
                yield dim.dim_param, (low, high)


@contextmanager
def _explained(problem: str, advice: str) -> Iterator[None]:
    """The exporter's own chatter is held back. The error keeps it as its cause."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    except UnsupportedError:
        raise
    except Exception as error:
        raise ModelError(f"{problem} ({summary(error)}). {advice}") from error
    finally:
        logger.setLevel(level)
