"""`torch.compile(model, backend="tensorkiln")`.

Dynamo passes weights and sizes as arguments. Weights become constants here, so each call checks
that they are still the same, and sizes are read off the tensors that have them.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorkiln.errors import UnsupportedError, optional_module
from tensorkiln.frontends.pytorch import export_module
from tensorkiln.pipeline import compile
from tensorkiln.runtime import Model

_KEPT_BUILDS = 16


class Backend:
    """The `options` of `torch.compile` are those of `tensorkiln.compile`."""

    def __init__(
        self, module: Any, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
    ) -> None:
        self._torch = torch = optional_module("torch", "torch")
        self._module, self._options = module, options or {}
        nodes = module.graph.find_nodes(op="placeholder")
        examples = [node.meta["example_value"] for node in nodes]
        self._boxed = [at for at, node in enumerate(nodes) if _is_python_float(node)]
        tensors = {
            at: x
            for at, x in enumerate(example_inputs)
            if isinstance(x, torch.Tensor) and at not in self._boxed
        }
        self._weights = [at for at, x in tensors.items() if _is_weight(x, torch)]
        self._fed = [at for at in tensors if at not in self._weights]
        axes = {
            size.node.expr: (position, axis)
            for position, at in enumerate(self._fed)
            for axis, size in enumerate(examples[at].shape)
            if isinstance(size, torch.SymInt)
        }
        self._open = [
            {
                axis: torch.export.Dim.AUTO
                for axis, n in enumerate(examples[at].shape)
                if isinstance(n, torch.SymInt)
            }
            for at in self._fed
        ]
        numbers = {at: x for at, x in enumerate(examples) if at not in tensors}
        self._sizes = {
            at: axes[x.node.expr]
            for at, x in numbers.items()
            if isinstance(x, torch.SymInt) and x.node.expr in axes
        }
        self._fixed = [at for at in numbers if at not in self._sizes]
        (results,) = module.graph.output_node().args
        self._is_tensor = [isinstance(x.meta["example_value"], torch.Tensor) for x in results]
        self._builds: list[tuple[object, list[bytearray], Model]] = []

    def __call__(self, *arguments: Any) -> list[Any]:
        torch = self._torch
        arguments = tuple(
            np.float64(x) if at in self._boxed else x for at, x in enumerate(arguments)
        )
        if torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in arguments):
            raise UnsupportedError(
                "this call needs gradients, and tensorkiln computes none. Make it inside "
                "torch.no_grad() or torch.inference_mode()."
            )
        fed = [arguments[at].detach() for at in self._fed]
        results = map(torch.from_numpy, self._model(arguments, fed)(*fed).values())
        return [
            x if is_tensor else x.item()
            for x, is_tensor in zip(results, self._is_tensor, strict=True)
        ]

    def _model(self, arguments: Sequence[Any], fed: list[Any]) -> Model:
        weights = [arguments[at] for at in self._weights]
        key = [arguments[at] for at in self._fixed], list(map(_identity, weights))
        contents = list(map(self._bytes, weights))
        for built_for, copies, model in self._builds:
            if built_for == key and _takes(model, fed) and copies == contents:
                return model
        exported = export_module(self._closed(arguments), fed, [tuple(self._open)] if fed else None)
        model = compile(exported, **{"threads": self._torch.get_num_threads(), **self._options})
        current = [each for each in self._builds if each[0] != key or each[1] == contents]
        self._builds = [(key, list(map(bytearray, contents)), model), *current[: _KEPT_BUILDS - 1]]
        return model

    def _bytes(self, weight: Any) -> memoryview:
        """All the memory that it spans. PyTorch's count of changes misses some, as to `.data`."""
        last = sum((size - 1) * step for size, step in zip(weight.shape, weight.stride()))
        span = weight.detach().as_strided([last + 1 if weight.numel() else 0], [1])
        return memoryview(span.view(self._torch.uint8).numpy())

    def _closed(self, arguments: Sequence[Any]) -> Any:
        """A module of the fed tensors alone."""

        def forward(module: Any, *fed: Any) -> Any:
            given = dict(enumerate(arguments)) | dict(zip(self._fed, fed))
            given |= {at: getattr(module, f"weight_{at}") for at in self._weights}
            given |= {at: fed[position].shape[axis] for at, (position, axis) in self._sizes.items()}
            return self._module(*given.values())

        module = type("Compiled", (self._torch.nn.Module,), {"forward": forward})()
        for at in self._weights:
            module.register_buffer(f"weight_{at}", arguments[at].detach())
        return module


def _is_weight(tensor: Any, torch: Any) -> bool:
    is_buffer = getattr(tensor, "_dynamo_static_input_type", None) is not None
    return is_buffer or isinstance(tensor, torch.nn.Parameter)


def _is_python_float(node: Any) -> bool:
    """Dynamo wraps one in a tensor, and takes it out again."""
    return bool(getattr(node.meta.get("grapharg"), "pass_arg_as_tensor", False)) and all(
        user.target == "item" for user in node.users
    )


def _identity(weight: Any) -> tuple[Any, ...]:
    return weight.data_ptr(), weight.shape, weight.stride()


def _takes(model: Model, tensors: list[Any]) -> bool:
    """The exporter fixes some sizes that Dynamo leaves open."""
    pairs = (pair for info, x in zip(model.inputs, tensors) for pair in zip(info.shape, x.shape))
    return all(isinstance(ours, str) or ours == given for ours, given in pairs)
