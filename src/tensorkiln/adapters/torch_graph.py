"""One functional graph of PyTorch's as a call of a compiled model.

Weights are inputs like any other, and are read where they lie. What the model cannot give is left
to PyTorch around the call: views of its results, which must share their memory, and plain numbers.
"""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from tensorkiln import ops
from tensorkiln.adapters.torch_calling import Layout, call
from tensorkiln.api import compile
from tensorkiln.base import host
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.pytorch.arguments import is_view
from tensorkiln.frontends.pytorch.importer import Importer, as_tensor, constant_of
from tensorkiln.frontends.pytorch.sizes import Sizes
from tensorkiln.frontends.pytorch.tensors import dtype_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Graph, Input, TensorType, Value, apply
from tensorkiln.runtime import Model
from tensorkiln.symbolic import LARGEST_SIZE, Dim, symbol


class CompiledGraph:
    _boxed_call = True
    """Tells PyTorch to pass the arguments as one list."""

    def __init__(
        self, module: fx.GraphModule, names: Sequence[str], options: Mapping[str, Any]
    ) -> None:
        """The `names` of the inputs do not fit where PyTorch has merged some that share memory."""
        self._module, self._options = (
            module,
            {"target": _target(module), "threads": torch.get_num_threads(), **options},
        )
        self._placeholders = module.graph.find_nodes(op="placeholder")
        fit = len(set(names)) == len(self._placeholders)
        self._names = names if fit else [f"argument {at}" for at in range(len(self._placeholders))]
        self._results, self._finish = _with_views_apart(module)
        self._layouts = {
            x: Layout.of(x.meta["val"])
            for x in (*self._placeholders, *self._results)
            if torch.is_tensor(x.meta.get("val"))
        }
        self._frozen: dict[int, Any] = dict.fromkeys(
            _weights() if self._options.pop("freeze_params", False) else ()
        )
        """By position, how each stood when it was frozen, and the tensor that pins its address."""
        self._model: Model | None = None
        graph = self._read({})
        if not self._frozen:
            self._build(graph)

    def __call__(self, arguments: list[Any]) -> Any:
        if self._frozen and self._has_changed(arguments):
            self._build(self._read({at: arguments[at] for at in self._frozen}))
        assert self._model
        given = [
            layout.stored(arguments[at]) if layout else torch.tensor(arguments[at], device="cpu")
            for at, layout in self._inputs
        ]
        found = zip(self._results, call(self._model, given, self._is_random))
        return self._finish(*arguments, *(self._layouts[node].restored(x) for node, x in found))

    def _has_changed(self, arguments: Sequence[Any]) -> bool:
        """A weight that is seen to change is an input from then on."""
        now = {at: _state(arguments[at]) for at in self._frozen}
        kept = {at: x for at, x in now.items() if not self._frozen[at] or self._frozen[at][0] == x}
        if self._model and len(kept) == len(now):
            return False
        self._frozen = {at: (x, arguments[at].detach()) for at, x in kept.items()}
        return True

    @host.default_arithmetic()
    def _read(self, frozen: Mapping[int, torch.Tensor]) -> Graph:
        scope, items, inputs = Scope(), dict[int, Any](), list[Value]()
        used = {at: x for at, x in enumerate(self._placeholders) if x.users and at not in frozen}
        examples = [x.meta["val"] for x in used.values() if x in self._layouts]
        in_shapes = {n.node.expr for x in examples for n in x.shape if isinstance(n, torch.SymInt)}
        self._inputs: list[tuple[int, Layout | None]] = []
        for at, node in used.items():
            example, layout = node.meta["val"], self._layouts.get(node)
            if layout or (isinstance(example, torch.SymInt) and example.node.expr not in in_shapes):
                type_ = _type_of(example, layout) if layout else TensorType(INT64, ())
                inputs += scope.settle(apply(Input(self._names[at], type_)))
                items[at] = layout.seen(inputs[-1]) if layout else inputs[-1]
                self._inputs.append((at, layout))
        items |= {at: constant_of(x) for at, x in frozen.items()}
        with scope.lineage.advising():
            given = [items.get(at) for at in range(len(self._placeholders))]
            found = Importer(self._module, Sizes(scope)).run(given, self._results)
        results = [
            self._layouts[node].laid_out(as_tensor(x, node))
            for node, x in zip(self._results, found)
        ]
        outputs = scope.settle(*results or [ops.constant(True)])
        names = tuple(f"output_{at}" for at in range(len(outputs)))
        return scope.precisions.stated_in(scope.sweep.run(Graph(tuple(inputs), outputs, names)))

    def _build(self, graph: Graph) -> None:
        draws = any(isinstance(node.op, ops.Draw) for node in graph.all_nodes())
        self._is_random = draws and self._options.get("seed") is None
        self._model = compile(graph, **self._options)


def _with_views_apart(module: fx.GraphModule) -> tuple[list[fx.Node], Callable[..., Any]]:
    """What the model has to give, and a function from the inputs and that to the outputs."""
    graph, results = fx.Graph(), list[fx.Node]()
    made = {x: graph.placeholder(x.name) for x in module.graph.find_nodes(op="placeholder")}

    def outside(node: fx.Node) -> fx.Node:
        if node not in made and (is_view(node) or _is_plain_number(node)):
            made[node] = graph.node_copy(node, outside)
        elif node not in made:
            results.append(node)
            with graph.inserting_before(
                next((x for x in graph.nodes if x.op != "placeholder"), graph._root)
            ):
                made[node] = graph.placeholder(node.name)
        return made[node]

    graph.output(fx.map_arg(module.graph.output_node().args[0], outside))
    return results, fx.GraphModule(torch.nn.Module(), graph).forward


def _is_plain_number(node: fx.Node) -> bool:
    return node.target is not operator.getitem and not torch.is_tensor(node.meta.get("val"))


def _target(module: fx.GraphModule) -> str:
    examples = torch.utils._pytree.tree_leaves(
        [node.meta.get("val") for node in module.graph.nodes]
    )
    tensors = list(filter(torch.is_tensor, examples))
    if others := {x.device.type for x in tensors} - {"cpu", "cuda"}:
        raise UnsupportedError(f"it has tensors on the device {min(others)}. Use a CPU or CUDA.")
    if len({x.device for x in tensors if x.is_cuda}) > 1 or any(
        x.layout != torch.strided for x in tensors
    ):
        raise UnsupportedError("it has sparse tensors, or uses several GPUs.")
    return "cuda" if any(x.is_cuda for x in tensors) else "native"


def _weights() -> list[int]:
    """The positions of the parameters and buffers that this graph leaves alone."""
    known: Any = torch._guards.TracingContext.get().fw_metadata
    return [at for at in known.static_input_indices if not known.input_info[at].mutates_data]


def _state(weight: torch.Tensor) -> tuple[int, int]:
    return weight.data_ptr(), 0 if weight.is_inference() else weight._version


def _type_of(example: torch.Tensor, layout: Layout) -> TensorType:
    def dim(size: Any) -> Dim:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        known = size.node.shape_env.bound_sympy(size.node.expr)
        low, high = (
            int(max(known.lower, 0)),
            int(known.upper) if known.upper < LARGEST_SIZE else None,
        )
        return symbol(re.sub(r"\W+", "_", str(size.node.expr)), low, high)

    shape = [dim(example.shape[at]) for at in layout.order or range(example.ndim)]
    return TensorType(dtype_of(example.dtype), (*shape, *[2] * layout.is_complex))
