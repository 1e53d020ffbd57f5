"""An `ExportedProgram` as a graph. The buffers that it changes become the model's state."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import ArrayLike
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from tensorkiln import ops
from tensorkiln.base import host
from tensorkiln.base.dtypes import Array
from tensorkiln.errors import UnsupportedError
from tensorkiln.frontends.exported import Outline, Program, SourceNode
from tensorkiln.frontends.formula import Term
from tensorkiln.frontends.fourier import Complex
from tensorkiln.frontends.pytorch import decompositions, interface, origins
from tensorkiln.frontends.pytorch.exporting import Names, explained
from tensorkiln.frontends.pytorch.importer import Importer, as_tensor, constant_of, unsupported
from tensorkiln.frontends.pytorch.sizes import Sizes
from tensorkiln.frontends.pytorch.tensors import array_of, tensor_of
from tensorkiln.frontends.scope import Scope
from tensorkiln.graph import Constant, Graph, Input, Parameter, Value, apply
from tensorkiln.graph.signature import Dims, Shapes, constant_for, require_tensors, symbol_values
from tensorkiln.portable.dynamic_to_static import without_impossible_zeros

_STATE = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION


class TorchProgram(Program):
    def __init__(self, program: ExportedProgram, names: Names | None = None) -> None:
        with explained(
            "PyTorch cannot take the program apart", "Export it again with this PyTorch."
        ):
            self._assumptions = list(interface.assumptions(program))
            self._program = program = program.run_decompositions(dict(decompositions.for_export()))
        signature, stored = program.graph_signature, program.state_dict | program.constants
        for name in signature.user_inputs_to_mutate.values():
            raise UnsupportedError(
                f"the module changes its input {name!r} in place. Return the new value instead."
            )
        self._placeholders = dict(
            zip(program.graph.find_nodes(op="placeholder"), signature.input_specs)
        )
        self._weights = {
            x: stored[spec.target] for x, spec in self._placeholders.items() if spec.target
        }
        self._inputs = [
            x for x, spec in self._placeholders.items() if spec.kind == InputKind.USER_INPUT
        ]
        self._types = interface.input_types(program, self._inputs, names or [])
        results = list(zip(signature.output_specs, program.graph.output_node().args[0]))
        self._updates = {spec.target: x for spec, x in results if spec.kind in _STATE}
        returned = (x for spec, x in results if spec.kind == OutputKind.USER_OUTPUT)
        self._outputs = {
            name: x
            for name, x in zip(interface.output_names(program.call_spec.out_spec), returned)
            if x is not None
        }

    @host.default_arithmetic()
    def graph(
        self,
        shapes: Shapes,
        dims: Dims,
        constants: Mapping[str, ArrayLike],
        freeze_params: bool = True,
        outputs: Sequence[str] | None = None,
    ) -> Graph:
        scope, wanted = Scope(), self._wanted(outputs)
        with scope.lineage.advising():
            given = self._given(scope, shapes, dims, constants)
            states = {
                spec.target: ops.Recall(spec.target, Constant.of(array_of(self._weights[x]).copy()))
                for x, spec in self._placeholders.items()
                if spec.target in self._updates
            }
            items = [self._item(x, given, states, freeze_params) for x in self._placeholders]
            sizes = Sizes(scope)
            results = Importer(self._program.graph_module, sizes).run(
                items, [*wanted.values(), *self._updates.values()]
            )
            scope.origin = "the sizes of the inputs"
            for formula in self._assumptions:
                sizes.require(
                    formula, "the module was traced for other sizes. Export it with these"
                )
        for name, new in zip(self._updates, results[len(wanted) :]):
            scope.remember(states[name], new)
        inputs = tuple(x for x in given.values() if isinstance(x.op, Input))
        tensors = scope.settle(*map(as_tensor, results[: len(wanted)], wanted.values()))
        graph = scope.sweep.run(Graph(inputs, tensors, tuple(wanted)))
        return scope.precisions.stated_in(without_impossible_zeros(graph))

    def _wanted(self, outputs: Sequence[str] | None) -> dict[str, Any]:
        if outputs is None:
            return self._outputs
        named = {x.name: x for x in self._program.graph.nodes if torch.is_tensor(x.meta.get("val"))}
        require_tensors(outputs, named | self._outputs)
        return {name: (named | self._outputs)[name] for name in outputs}

    def _given(
        self, scope: Scope, shapes: Shapes, dims: Dims, constants: Mapping[str, ArrayLike]
    ) -> dict[str, Value]:
        arrays = {name: constant_for(name, data, self._types) for name, data in constants.items()}
        values = symbol_values(
            self._types, {**shapes, **{name: x.shape for name, x in arrays.items()}}, dims
        )
        sources = (
            Constant.of(arrays[name]) if name in arrays else Input(name, type_.substitute(values))
            for name, type_ in self._types.items()
        )
        return dict(zip(self._types, scope.settle(*map(apply, sources))))

    def _item(
        self,
        node: fx.Node,
        given: Mapping[str, Value],
        states: Mapping[str, ops.Recall],
        freezes: bool,
    ) -> Any:
        name, example = self._placeholders[node].target, node.meta["val"]
        if name in states:
            return apply(states[name])
        if node in self._weights:
            weight = self._weights[node].detach().clone()
            if freezes or weight.is_complex():
                return constant_of(weight)
            return apply(Parameter(name, Constant.of(array_of(weight))))
        if torch.is_tensor(example) and example.is_complex():
            return Complex.of_pairs(Term(given[node.name]))
        return given.get(node.name, None if torch.is_tensor(example) else example)

    def outline(self) -> Outline:
        calls = [x for x in self._program.graph.nodes if x.op == "call_function"]
        tensors = [x for x in calls if torch.is_tensor(x.meta.get("val"))]
        names = {x: name for name, x in self._outputs.items() if isinstance(x, fx.Node)}
        return Outline(
            "PyTorch",
            list(self._types),
            list(self._outputs),
            [
                SourceNode(
                    origins.describe(x), tuple(_tensors_before(x, names)), (names.get(x, x.name),)
                )
                for x in tensors
            ],
            [origins.describe(x).partition(" ")[0] for x in calls],
            list(dict.fromkeys(map(origins.with_source, unsupported(calls)))),
        )

    def runner(self, threads: int, outputs: Sequence[str] | None) -> Any:
        """State starts afresh in each run."""
        wanted = self._wanted(outputs)
        torch.set_num_threads(threads)

        @torch.no_grad()
        def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
            given = {
                x: tensor_of(feeds[x.name]) for x in self._inputs if x.name in feeds
            } | self._weights
            interpreter = fx.Interpreter(self._program.graph_module, garbage_collect_values=False)
            interpreter.run(
                *(given.get(x, x.meta["val"]) for x in self._placeholders),
                enable_io_processing=False,
            )
            return {
                name: array_of(torch.as_tensor(interpreter.env.get(x, x)))
                for name, x in wanted.items()
            }

        return run


def _tensors_before(node: fx.Node, names: Mapping[fx.Node, str]) -> list[str]:
    """It looks through the list that a node with several results gives."""
    lists = [x for x in node.all_input_nodes if isinstance(x.meta.get("val"), list | tuple)]
    operands = [*node.all_input_nodes, *(x for each in lists for x in each.all_input_nodes)]
    return [names.get(x, x.name) for x in operands]
