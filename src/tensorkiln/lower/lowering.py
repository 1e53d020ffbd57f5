"""Gives each stored value a buffer and each node its steps."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import count

from tensorkiln import ops
from tensorkiln.device import Device
from tensorkiln.graph import Constant, Graph, Input, Node, Op, Parameter, Value
from tensorkiln.lower.calls import call_for, in_prepare
from tensorkiln.lower.catalogue import Catalogue
from tensorkiln.lower.external import external_call
from tensorkiln.lower.loops import updated_in_place
from tensorkiln.program import Buffer, Place, Program, Schedule
from tensorkiln.program import steps as s
from tensorkiln.program.guards import guards
from tensorkiln.symbolic import Condition, Dim, Symbol, as_symbol, from_atom, product, symbols_in


def lower(graph: Graph, device: Device, schedules: Mapping[str, Schedule] | None = None) -> Program:
    """`schedules` goes by the keys of kernels."""
    model = _Model(Catalogue(device, schedules or {}), graph)
    inputs = {
        x: Buffer(name, x.dtype, x.shape, Place.INPUT) for name, x in graph.named_inputs.items()
    }
    named = zip(graph.output_names, graph.outputs)
    outputs = {x: Buffer(name, x.dtype, x.shape, Place.OUTPUT) for name, x in named}
    block = _Block(model, inputs | outputs, None)
    block.lower(graph)
    parameters = (buffer for op, buffer in model.weights.items() if isinstance(op, Parameter))
    resets = (s.Copy(model.weight(op.initial), x, 0, x.nbytes) for op, x in model.states.items())
    return Program(
        name=graph.name,
        inputs=tuple(inputs.values()),
        outputs=tuple(outputs.values()),
        steps=(*block.steps, *model.updates),
        entry=tuple(model.entry),
        limits=model.limits,
        parameters=tuple(parameters),
        prepare=tuple(model.prepare),
        reset=tuple(resets),
        quantisation=graph.quantisation,
        metadata=graph.metadata,
    )


class _Model:
    """What the blocks of one program share."""

    def __init__(self, catalogue: Catalogue, graph: Graph) -> None:
        self.catalogue, self.numbers = catalogue, count()
        self.dims = symbols_in(*(dim for value in graph.inputs for dim in value.shape))
        self.entry: list[s.Step] = []
        self.guarded: set[tuple[Dim, ...]] = set()
        self.limits: dict[Symbol, Dim] = {}
        self.weights: dict[Op, Buffer] = {}
        self.replaceable: set[Buffer] = set()
        self.prepare: list[s.Step] = []
        self.states: dict[ops.Recall, Buffer] = {}
        self.updates: list[s.Step] = []

    def state(self, op: ops.Recall) -> Buffer:
        type_ = op.infer()
        return self.states.setdefault(
            op, Buffer(f"state{len(self.states)}", type_.dtype, type_.shape, Place.STATE)
        )

    def weight(self, op: Constant | Parameter) -> Buffer:
        if op not in self.weights:
            name = op.label if isinstance(op, Parameter) else f"w{next(self.numbers)}"
            type_ = op.infer()
            self.weights[op] = Buffer(name, type_.dtype, type_.shape, Place.WEIGHTS, op.evaluate)
        if isinstance(op, Parameter):
            self.replaceable.add(self.weights[op])
        return self.weights[op]


class _Block:
    def __init__(
        self, model: _Model, buffers: Mapping[Value, Buffer], outer: _Block | None
    ) -> None:
        self.model, self.buffers, self.is_model = model, dict(buffers), outer is None
        self.steps: list[s.Step] = []
        self.guarded: set[tuple[Dim, ...]] = set(outer.guarded) if outer else set()
        self.carried: Sequence[Buffer] = ()
        """Buffers that change at the end of this block, so that nothing may be an alias of them."""

    def lower(self, graph: Graph) -> list[Buffer]:
        """Each condition is checked as soon as its symbols have their values."""
        unbound = {each for value in graph.bindings for each in value.op.binds}
        waiting = self._check(graph.conditions, unbound)
        self._share_buffers(graph)
        for node in graph.nodes:
            self._node(node)
            if node.op.binds:
                unbound.difference_update(node.op.binds)
                waiting = self._check(waiting, unbound)
        return [self.buffers[output] for output in graph.outputs]

    def _share_buffers(self, graph: Graph) -> None:
        """All stages of a result that is written in parts are one buffer."""
        for node in reversed(graph.nodes):
            if isinstance(node.op, ops.Fused) and node.op.continued is not None:
                so_far = node.operands[node.op.continued]
                lasts = isinstance(so_far.op, ops.Cache)
                self.buffers[so_far] = self._buffer(node.results[0], lasts)

    def _buffer(self, value: Value, lasts: bool = False) -> Buffer:
        if value not in self.buffers:
            name = f"t{next(self.model.numbers)}"
            self.buffers[value] = Buffer(
                name, value.dtype, value.shape, origin=value.node.origin, lasts=lasts
            )
        return self.buffers[value]

    def _check(self, conditions: Iterable[Condition], unbound: set[Symbol]) -> list[Condition]:
        waiting = []
        for condition in conditions:
            if condition.symbols & unbound:
                waiting.append(condition)
                continue
            self._guard(*(side for equation in condition.equations for side in equation))
            on_entry = self.is_model and condition.symbols <= self.model.dims
            (self.model.entry if on_entry else self.steps).append(s.Check(condition))
        return waiting

    def _guard(self, *dims: Dim) -> None:
        for dim in dims:
            if symbols_in(dim) <= self.model.dims:
                self.model.entry += guards(dim, self.model.guarded)
            else:
                self.steps += guards(dim, self.guarded)

    def _node(self, node: Node) -> None:
        operands = [self.buffers[operand] for operand in node.operands]
        match node.op:
            case Constant() | Parameter() as op:
                self.buffers[node.results[0]] = self.model.weight(op)
            case ops.Recall() as op:
                self.buffers[node.results[0]] = self.model.state(op)
            case ops.Cache():
                pass
            case ops.Remember(state):
                self._remember(operands[0], self.model.state(state))
            case ops.Fused() as op:
                self._call(node, op, operands)
            case ops.Extern(code=code) as op:
                arrays = code.weights if isinstance(code, ops.CCode) else ()
                weights = [self.model.weight(Constant.of(array)) for array in arrays]
                number, results = next(self.model.numbers), self._results(node)
                call = external_call(op, number, operands, weights, results)
                self._guard(call.scratch.nbytes if call.scratch else 0)
                self.steps.append(call)
            case ops.Bind(targets, at_most):
                self.steps.append(
                    s.ReadSizes(
                        targets, operands[0], f"{node.origin}: a size is negative or too large"
                    )
                )
                self.model.limits |= {} if at_most is None else dict.fromkeys(targets, at_most)
            case ops.Draw(target, is_seeded):
                self.steps.append(s.Draw(target, is_seeded))
            case ops.Cond() as op:
                self._branch(op, operands, self._results(node))
            case ops.Loop() as op:
                self._repeat(node, op, operands, self._results(node))
            case op:
                assert isinstance(op, Input), f"{op.name} was not fused"

    def _remember(self, source: Buffer, state: Buffer) -> None:
        """Through a copy, since the source may be another state that changes first."""
        copy = Buffer(f"next_{state.name}", state.dtype, state.shape)
        self.steps.append(s.Copy(source, copy, 0, state.nbytes))
        self.model.updates.append(s.Copy(copy, state, 0, state.nbytes))

    def _results(self, node: Node) -> list[Buffer]:
        for value in node.results:
            if not symbols_in(value.type.size) & set(node.op.binds):
                self._guard(value.type.nbytes)
        return list(map(self._buffer, node.results))

    def _call(self, node: Node, fused: ops.Fused, operands: list[Buffer]) -> None:
        model, (result,) = self.model, self._results(node)
        if result.nbytes == 0:
            return
        call = call_for(node, model.catalogue, operands, result, self.is_model, self.carried)
        is_fixed = not (call.sizes or call.scratch or fused.inserts) and all(
            operand.place is Place.WEIGHTS for operand in operands
        )
        if (
            is_fixed
            and result.place is Place.WORKSPACE
            and model.replaceable.intersection(operands)
        ):
            call = in_prepare(call, fused)
            self.buffers[node.results[0]] = call.outputs[0]
            model.replaceable.update(call.outputs)
            model.prepare.append(call)
        else:
            self._guard(*(inner.results[0].type.size for inner in fused.body.nodes))
            self._guard(call.scratch.nbytes if call.scratch else 0)
            self.steps.append(call)

    def _branch(self, op: ops.Cond, operands: list[Buffer], results: list[Buffer]) -> None:
        blocks = [_Block(self.model, dict(zip(x.inputs, operands[1:])), self) for x in op.regions]
        for block, region in zip(blocks, op.regions):
            block._hand_on(block.lower(region), region.outputs, results, op.sizes)
        self.steps.append(s.Branch(operands[0], *(tuple(block.steps) for block in blocks)))

    def _repeat(
        self, node: Node, op: ops.Loop, operands: list[Buffer], results: list[Buffer]
    ) -> None:
        state, trip = results[: op.carried], from_atom(op.counter)
        self._define(dict.fromkeys(op.sizes, 0))
        self._hand_on(operands, node.operands, state, op.sizes)
        body = _Block(self.model, dict(zip(op.body.inputs, state + operands[op.carried :])), self)
        body.carried = state
        body.buffers |= {op.body.outputs[at]: state[at] for at in updated_in_place(op)}
        outputs = body.lower(op.body)
        for value, item, stack in list(zip(op.body.outputs, outputs, results))[op.carried :]:
            sizes = _own_sizes(stack.shape[1:], value.shape, op.sizes)
            for each, size in sizes.items():
                is_steady = Condition.equal(trip, 0) | Condition.equal(from_atom(each), size)
                body.steps.append(
                    s.Check(
                        is_steady.otherwise(f"{node.origin}: a stacked result changes its shape")
                    )
                )
            body._define(sizes)
            body.steps.append(s.Copy(item, stack, trip * value.type.nbytes, value.type.nbytes))
        body._hand_on(outputs, op.body.outputs, state, op.sizes, op.appended)
        self.steps.append(
            s.Repeat(op.counter, op.trips, state[0] if op.exits_early else None, tuple(body.steps))
        )

    def _hand_on(
        self,
        sources: list[Buffer],
        values: Sequence[Value],
        results: list[Buffer],
        own: tuple[Symbol, ...],
        appended: Container[int] = (),
    ) -> None:
        sizes: dict[Symbol, Dim] = {}
        copies = []
        for at, (source, value, result) in enumerate(zip(sources, values, results)):
            shape = value.shape
            if at in appended:
                shape = (result.shape[0] + shape[0], *shape[1:])
                self._guard(product(shape) * result.dtype.itemsize)
                self.steps.append(s.Copy(source, result, result.nbytes, value.type.nbytes))
            elif source is not result:
                copies.append(s.Copy(source, result, 0, result.nbytes))
            sizes |= _own_sizes(result.shape, shape, own)
        self._define(sizes)
        self.steps += copies

    def _define(self, sizes: Mapping[Symbol, Dim]) -> None:
        if sizes:
            self.steps.append(s.Define(tuple(sizes), tuple(sizes.values())))


def _own_sizes(
    declared: Sequence[Dim], actual: Sequence[Dim], own: tuple[Symbol, ...]
) -> dict[Symbol, Dim]:
    pairs = ((as_symbol(dim), size) for dim, size in zip(declared, actual))
    return {each: size for each, size in pairs if each and each in own}
