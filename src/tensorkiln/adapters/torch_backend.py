"""`torch.compile(model, backend="tensorkiln")`.

AOTAutograd hands over a graph without side effects. It writes back what the program changed in
place, and it keeps views of inputs tied to them.
"""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis

from tensorkiln.adapters.torch_graph import CompiledGraph
from tensorkiln.errors import Error, OptionError, ToolchainError, UnsupportedError, summary
from tensorkiln.frontends.pytorch import decompositions
from tensorkiln.pipeline.options import Options

_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")


def backend(
    module: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """`options` are those of `tensorkiln.compile`. Every `mode` makes the same code."""
    given, names = _checked(mode, options or {}), _input_names(module)
    compiler = aot_autograd(
        inference_compiler=lambda traced, _: CompiledGraph(traced, names, given),
        fw_compiler=_refuse_gradients,
        decompositions=decompositions.for_tracing(),
    )
    try:
        results = module.graph.output_node().all_input_nodes
        if any(getattr(x.meta.get("example_value"), "requires_grad", False) for x in results):
            _refuse_gradients()
        compiled: Callable[..., Any] = compiler(module, example_inputs)
    except (RestartAnalysis, OptionError, ToolchainError):
        raise
    except Exception as error:
        _warn_of_eager(error)
        return module.forward
    return compiled


def _checked(mode: str | None, options: Mapping[str, Any]) -> Mapping[str, Any]:
    if mode not in _MODES:
        raise OptionError(
            f"there is no mode {mode!r}. Use one of {', '.join(filter(None, _MODES))}."
        )
    if unknown := options.keys() - Options.__dataclass_fields__.keys():
        raise OptionError(f"there is no option {min(unknown)!r}. Use those of tensorkiln.compile.")
    Options(**options)
    return options


def _input_names(module: fx.GraphModule) -> list[str]:
    """As the user's code has them, such as `self.layer.weight`."""
    sources = (x.meta["grapharg"].source.name for x in module.graph.find_nodes(op="placeholder"))
    return [
        re.sub(r"(?:^[LG]|\._(?:modules|parameters|buffers))\['(\w+)'\]", r".\1", x).lstrip(".")
        for x in sources
    ]


def _refuse_gradients(*_: object) -> None:
    raise UnsupportedError(
        "it needs gradients, and tensorkiln computes none. For inference, call it inside "
        "torch.no_grad() or torch.inference_mode()."
    )


def _warn_of_eager(error: Exception) -> None:
    reason = error if isinstance(error, Error) else summary(error)
    warnings.warn(f"tensorkiln leaves a graph to eager PyTorch: {reason}", stacklevel=2)
