"""From a module and example inputs, or from a file, to an `ExportedProgram`."""

import inspect
import re
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from io import StringIO
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.dynamic_shapes import _tree_map_with_path
from torch.utils import _pytree as pytree

from tensorkiln.errors import Error, ModelError, OptionError, UnsupportedError
from tensorkiln.frontends.pytorch import interface, layers, origins
from tensorkiln.graph.signature import require_known

Names = list[dict[int, str]]
"""For each input, what the user calls its axes."""
_MOST_SAID = 600


def load(path: Path) -> ExportedProgram:
    with explained("PyTorch cannot load it", "Write it again with torch.export.save."):
        return torch.export.load(path)


def export(
    module: torch.nn.Module, example_inputs: Any, dynamic_shapes: Any
) -> tuple[ExportedProgram, Names]:
    """PyTorch takes a size of 0 or 1 for fixed, so an example that is so small is made larger."""
    _register_caches()
    given = _arguments(module, example_inputs)
    advice = "Make torch.export.export accept it; a branch on data needs torch.cond."
    with explained("the module cannot be exported", advice), torch.no_grad(), _WholeRecurrences():
        if isinstance(
            dynamic_shapes, torch.export.ShapesCollection | torch.export.AdditionalInputs
        ):
            collected: Any = dynamic_shapes
            dynamic_shapes = collected.dynamic_shapes(module, *given)
        flat = _Flat(module, *given)
        entries = flat.entries_of(dynamic_shapes)
        axes = list(map(_open_axes, flat.examples, entries))
        names = [{at: name for at, x in each.items() if (name := _name(x))} for each in axes]
        shapes = pytree.tree_map(lambda x: Dim.DYNAMIC if isinstance(x, str) else x, entries)

        def attempt(inputs: Iterable[Any]) -> tuple[ExportedProgram, Names]:
            return torch.export.export(
                flat, tuple(map(_own, inputs)), dynamic_shapes=shapes or None
            ), names

        for growth in _ways_to_grow(flat.examples, axes):
            with suppress(Exception):
                return attempt(map(_grown, flat.examples, growth))
        return attempt(flat.examples)


def _arguments(
    module: torch.nn.Module, example_inputs: Any
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if example_inputs is None:
        raise OptionError("a module needs example inputs, as in from_torch(module, (x,)).")
    learning = torch.nn.modules.batchnorm._BatchNorm, torch.nn.modules.dropout._DropoutNd
    if any(each.training and isinstance(each, learning) for each in module.modules()):
        raise UnsupportedError("the module is in training mode. Call module.eval() first.")
    if any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves(example_inputs)):
        raise UnsupportedError("an input needs gradients, and we compute none. Detach it.")
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    is_several = isinstance(example_inputs, tuple | list)
    return tuple(example_inputs) if is_several else (example_inputs,), {}


class _Flat(torch.nn.Module):
    """A module as a function of the leaves of its arguments, to those of its result.

    PyTorch fails on `**kwargs` with symbolic sizes, and on containers that make tensors.
    """

    def __init__(
        self, module: torch.nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        def forward(*leaves: Any) -> Any:
            arguments, keywords = pytree.tree_unflatten(leaves, structure)
            result = self.module(*arguments, **keywords)
            results = pytree.tree_leaves(result)
            return (
                dict(zip(interface.leaf_names(result), results))
                if isinstance(result, Mapping)
                else results
            )

        super().__init__()
        signature = inspect.signature(module.forward)
        self.examples, structure = pytree.tree_flatten((arguments, keywords))
        self._named = signature.bind_partial(*arguments).arguments | keywords
        self._order = list(signature.bind(*arguments, **keywords).arguments)
        names = (re.sub(r"\W", "_", x) for x in interface.leaf_names(self._named))
        parameters = [inspect.Parameter(x, inspect.Parameter.POSITIONAL_OR_KEYWORD) for x in names]
        vars(forward)["__signature__"] = inspect.Signature(parameters)
        self.module, self.forward = module, forward

    def entries_of(self, dynamic_shapes: Any) -> list[Any]:
        """One for each leaf. An argument that is left out is fixed."""
        given = dynamic_shapes or {}
        given = dict(given if isinstance(given, Mapping) else zip(self._order, given, strict=True))
        require_known("argument", given, self._named)
        entries: list[Any] = []

        def note(_path: Any, _leaf: Any, entry: Any) -> None:
            entries.append(entry)

        for name, x in self._named.items():
            if given.get(name) is None:
                entries.extend(None for _ in pytree.tree_leaves(x))
            else:
                _tree_map_with_path(note, x, given[name], tree_name=name)
        return entries


def _open_axes(x: Any, entry: Any) -> dict[int, Any]:
    if not (torch.is_tensor(x) and entry):
        return {}
    pairs = entry.items() if isinstance(entry, Mapping) else enumerate(entry)
    return {
        at % x.ndim: n
        for at, n in pairs
        if not (n is None or n is Dim.STATIC or isinstance(n, int))
    }


def _name(entry: Any) -> str | None:
    name = entry if isinstance(entry, str) else getattr(entry, "__name__", None)
    return name if isinstance(entry, str) or (name or "").isidentifier() else None


def _ways_to_grow(leaves: list[Any], axes: list[dict[int, Any]]) -> Iterator[list[dict[int, int]]]:
    """What to add to each axis. Another may be a sum of the small ones, as a mask's length is."""
    lacking = [{at: max(2 - x.shape[at], 0) for at in own} for x, own in zip(leaves, axes)]
    by_name = {_name(own[at]): n for own, each in zip(axes, lacking) for at, n in each.items()}
    if not any(n for each in lacking for n in each.values()):
        return
    yield lacking
    amounts = sorted({*accumulate(by_name.values()), *by_name.values()} - {0})
    for name, amount in product(filter(None, by_name), amounts):
        yield [
            {at: amount if _name(own[at]) == name else n for at, n in each.items()}
            for own, each in zip(axes, lacking)
        ]


def _grown(x: Any, growth: dict[int, int]) -> Any:
    return (
        x.new_ones([n + growth.get(at, 0) for at, n in enumerate(x.shape)])
        if any(growth.values())
        else x
    )


def _own(x: Any) -> Any:
    """One tensor that is given twice would be taken for one input."""
    return x.clone() if torch.is_tensor(x) else x


def _register_caches() -> None:
    """The cache of a decoder from `transformers` is its tensors."""
    if "transformers" in sys.modules:
        from transformers.integrations.executorch import register_dynamic_cache_export_support

        register_dynamic_cache_export_support()


class _WholeRecurrences(torch.overrides.TorchFunctionMode):
    """PyTorch would unroll them, and so fix the length of the sequence."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        is_recurrent = name in layers.RECURRENT and function is getattr(torch, name)
        return (layers.RECURRENT[name] if is_recurrent else function)(*args, **kwargs or {})


@contextmanager
def explained(problem: str, advice: str) -> Iterator[None]:
    """PyTorch's chatter is held back. The error keeps PyTorch's own as its cause."""
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    except Error:
        raise
    except Exception as error:
        place = origins.source_line("".join(traceback.format_tb(error.__traceback__)))
        said = " ".join(str(error).split("\n\n")[0].split())[:_MOST_SAID]
        raise ModelError(
            f"{problem}{place}. PyTorch says: {type(error).__name__}: {said.rstrip('.')}. {advice}"
        ) from error
