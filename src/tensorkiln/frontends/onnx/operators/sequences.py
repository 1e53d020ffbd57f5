"""Sequences and optionals. Where the length and the position are known, no node is left."""

from collections.abc import Sequence
from dataclasses import replace

from onnx import TypeProto

from tensorkiln import ops
from tensorkiln.base.dtypes import INT64
from tensorkiln.errors import require
from tensorkiln.frontends.conventions import conform, one_number, wrap_axis
from tensorkiln.frontends.formula import Term, call, joined, number, positions, taken, where
from tensorkiln.frontends.onnx.containers import (
    NO_AXIS,
    Form,
    Item,
    Listed,
    Maybe,
    Ragged,
    absent,
    ragged,
    shared_sizes,
    tensor,
)
from tensorkiln.frontends.onnx.operators.control import Subgraph, repeat
from tensorkiln.frontends.onnx.reader import dtype_of
from tensorkiln.frontends.onnx.registry import converts
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.shared.indexing import split_by_attribute
from tensorkiln.frontends.shared.shapes import concat, unsqueeze_by_attribute
from tensorkiln.graph import Value
from tensorkiln.symbolic import Condition, Dim, ceil_div, one_if_above, product

_MOST_LISTED = 4096


@converts("Optional", sees="containers")
def optional(
    content: Value | Listed | Ragged | Maybe | None = None, *, type: TypeProto | None = None
) -> Item:
    if content is None:
        return absent()
    return content if isinstance(content, Maybe) else Maybe(ops.constant(True), content)


@converts("OptionalHasElement", sees="containers")
def optional_has_element(x: Item | None = None) -> Value:
    return x.present if isinstance(x, Maybe) else ops.constant(x is not None)


@converts("OptionalGetElement", sees="containers")
def optional_get_element(x: Item, *, scope: Scope) -> Item:
    if not isinstance(x, Maybe):
        return x
    require(x.content, "the optional is empty")
    assert x.content
    scope.require(x.present, "the optional is empty")
    return x.content


@converts("SequenceEmpty", sees="containers")
def sequence_empty(*, dtype: int = 1) -> Item:
    return Listed(dtype_of(dtype), ())


@converts("SequenceConstruct", sees="containers")
def sequence_construct(first: Item, *others: Item) -> Listed:
    items = tuple(map(tensor, (first, *others)))
    require(len({x.dtype for x in items}) == 1, "its tensors differ in type")
    return Listed(items[0].dtype, items)


@converts("SequenceLength", sees="containers")
def sequence_length(sequence: Item, *, scope: Scope) -> Value:
    return ops.size(_length(_sequence(sequence, scope)))


@converts("SequenceAt", sees="containers")
def sequence_at(sequence: Item, position: Item, *, scope: Scope) -> Value:
    items = _sequence(sequence, scope)
    return _at(items, _position(position, _length(items), 0, scope), scope)


@converts("SequenceInsert", sees="containers")
def sequence_insert(sequence: Item, x: Item, position: Item | None = None, *, scope: Scope) -> Item:
    items = _sequence(sequence, scope)
    require(tensor(x).dtype == items.dtype, f"{tensor(x).type} does not belong among {items.dtype}")
    at = _length(items) if position is None else _position(position, _length(items), 1, scope)
    return _spliced(items, at, 0, Listed(items.dtype, (tensor(x),)), scope)


@converts("SequenceErase", sees="containers")
def sequence_erase(sequence: Item, position: Item | None = None, *, scope: Scope) -> Item:
    items = _sequence(sequence, scope)
    at = _position(position or ops.constant(-1), _length(items), 0, scope)
    return _spliced(items, at, 1, Listed(items.dtype, ()), scope)


@converts("SequenceMap", sees="containers")
def sequence_map(first: Item, *others: Item, body: Subgraph, scope: Scope) -> Sequence[Item]:
    given = [x if isinstance(x, Value) else _sequence(x, scope) for x in (first, *others)]
    count = _length(_sequence(first, scope))
    for each in (each for each in given if not isinstance(each, Value)):
        _assume(scope, Condition.equal(_length(each), count), "its sequences differ in length")

    def results(inner: Scope, at: Dim) -> list[Item]:
        items = (x if isinstance(x, Value) else _at(x, at, inner) for x in given)
        return body(inner, *inner.settle(*items))

    if isinstance(count, int) and count:
        return [
            sequence_construct(*each) for each in zip(*(results(scope, at) for at in range(count)))
        ]

    def trip(inner: Scope, at: Dim, so_far: Sequence[Item]) -> list[Item]:
        return [sequence_insert(*pair, scope=inner) for pair in zip(so_far, results(inner, at))]

    trial = results(Scope(scope), scope.fresh_size())
    return repeat(scope, count, [Listed(tensor(x).dtype, ()) for x in trial], trip)


@converts("SplitToSequence", sees="containers")
def split_to_sequence(
    data: Item, split: Item | None = None, *, axis: int = 0, keepdims: int = 1, scope: Scope
) -> Item:
    x, lengths = tensor(data), ops.constant(1) if split is None else tensor(split)
    axis = wrap_axis(axis, x.rank)
    size, drops = x.shape[axis], split is None and not keepdims
    each = _common_length(lengths, size)
    if lengths.rank == 0:
        (step,) = scope.sizes(lengths, "the split", low=1)
        _assume(scope, Condition.at_most(1, step), "the split must be positive")
        rest = number(size) - positions(ceil_div(size, step)) * step
        lengths = call("min", rest, step).value
    if not (isinstance(count := lengths.type.size, int) and 0 < count <= _MOST_LISTED):
        return _ragged_split(x, axis, Term(lengths).to(INT64), each, drops, scope)
    sizes = scope.sizes(lengths, "the split")
    parts = split_by_attribute(x, axis=axis, split=sizes, result_count=count)
    kept = (*x.shape[:axis], *x.shape[axis + 1 :])
    return Listed(x.dtype, tuple(ops.reshape(part, kept) if drops else part for part in parts))


@converts("ConcatFromSequence", sees="containers")
def concat_from_sequence(sequence: Item, *, axis: int, new_axis: int = 0, scope: Scope) -> Value:
    items = _sequence(sequence, scope)
    _assume(scope, Condition.at_most(1, _length(items)), "the sequence is empty")
    if isinstance(items, Listed):
        parts = (unsqueeze_by_attribute(x, axes=[axis]) if new_axis else x for x in items.items)
        return concat(*parts, axis=axis)
    shape, rank = _shape_at(items, 0, scope), len(items.common)
    axis, table = wrap_axis(axis, rank + 1 if new_axis else rank), Term(items.shapes)
    agree = table.equals(table.part(0, 0)) | positions(rank).equals(-1 if new_axis else axis)
    scope.require(agree.value, "its tensors differ in shape")
    if new_axis:
        whole = (_length(items), *shape)
        elements = conform(items.elements, 0, product(whole), "the sequence is damaged")
        return ops.move_axis(ops.reshape(elements, whole), 0, axis)
    lengths = table.part(1, axis).reshape(_length(items))
    (shape[axis],) = scope.sizes(lengths.reduce("add", 0).value, "the length")
    if axis == 0:
        return ops.reshape(
            conform(items.elements, 0, product(shape), "the sequence is damaged"), shape
        )
    return taken(items.elements, [_places(shape, axis, lengths)]).reshape(*shape).value


def _common_length(split: Value, size: Dim) -> int | None:
    """That of all parts, if it is known."""
    if (length := ops.literal(split)) is None or length < 1:
        return None
    return int(length) if split.rank or size % int(length) == 0 else None


def _ragged_split(
    x: Value, axis: int, lengths: Term, each: int | None, drops: bool, scope: Scope
) -> Ragged:
    fits = lengths.reduce("add", 0).equals(x.shape[axis]) & (lengths >= 0).reduce("min", 0)
    scope.require(fits.value, f"the split does not add up to axis {axis}")
    flat, places = ops.reshape(x, [x.type.size]), _places(x.shape, axis, lengths)
    elements = ops.scatter(flat, [places.reshape(x.type.size).value], flat)
    kept = [at for at in range(x.rank) if not (drops and at == axis)]
    sizes = ops.dims(x.shape[at] for at in kept)
    is_cut = positions(len(kept)).equals(-1 if drops else axis)
    table = where(is_cut, lengths.reshape(*lengths.shape, 1), sizes)
    common = Form.of(x).common or ()
    return Ragged(elements, table.value, tuple(each if at == axis else common[at] for at in kept))


def _places(shape: Sequence[Dim], axis: int, lengths: Term) -> Term:
    """For each element of the joined tensor, where it lies among those of its parts."""
    outer, size, inner = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    ends = Term(ops.cumulate("add", lengths.value, 0))
    marks = ops.scatter(
        ops.full((size + 1,), 0, INT64), [ends.value], ops.full(ends.shape, 1, INT64), "add"
    )
    owners = Term(ops.cumulate("add", marks, 0)).part(0, 0, size).reshape(size, 1)
    start, length = (taken(each.value, [owners]) for each in (ends - lengths, lengths))
    line = start * outer + positions(outer, 2) * length + positions(size, 1) - start
    return line * inner + positions(inner)


def _sequence(x: Item, scope: Scope) -> Listed | Ragged:
    found = optional_get_element(x, scope=scope)
    require(isinstance(found, Listed | Ragged), "it takes a sequence, not a tensor")
    assert isinstance(found, Listed | Ragged)
    return found


def _length(items: Listed | Ragged) -> Dim:
    return len(items.items) if isinstance(items, Listed) else items.shapes.shape[0]


def _assume(scope: Scope, condition: Condition, problem: str) -> None:
    scope.settle(ops.assume(ops.constant(0), condition, problem))


def _position(position: Item, length: Dim, beyond: int, scope: Scope) -> Dim:
    (given,) = scope.offsets(one_number(tensor(position), "the position"), "the position")
    for condition in (
        Condition.at_most(-length, given),
        Condition.at_most(given, length + beyond - 1),
    ):
        _assume(scope, condition, "the position is outside the sequence")
    return given + length * one_if_above(0, given)


def _start(items: Ragged, at: Dim, scope: Scope) -> Dim:
    if at == _length(items):
        return items.elements.shape[0]
    before = Term(items.shapes).part(0, 0, at)
    counts = where(before.equals(NO_AXIS), 1, before).reduce("mul", 1)
    (start,) = scope.sizes(counts.reduce("add", 0).value, "the start")
    _assume(scope, Condition.at_most(start, items.elements.shape[0]), "the sequence is damaged")
    return start


def _shape_at(items: Ragged, at: Dim, scope: Scope) -> list[Dim]:
    row = Term(items.shapes).part(0, at).reshape(len(items.common))
    scope.require((row > NO_AXIS).value, "the tensors of the sequence differ in rank")
    found = scope.sizes(row.value, "the shape") if items.common else []
    for known, size in zip(items.common, found):
        if known is not None:
            _assume(scope, Condition.equal(known, size), f"a tensor should have a size of {known}")
    return [size if known is None else known for known, size in zip(items.common, found)]


def _at(sequence: Listed | Ragged, at: Dim, scope: Scope) -> Value:
    if isinstance(sequence, Listed) and isinstance(at, int):
        return sequence.items[at]
    items = ragged(sequence)
    if isinstance(sequence, Listed) and len({x.shape for x in sequence.items}) == 1:
        shape: Sequence[Dim] = sequence.items[0].shape
        start = at * product(shape)
    else:
        shape, start = _shape_at(items, at, scope), _start(items, at, scope)
        fits = Condition.at_most(start + product(shape), items.elements.shape[0])
        _assume(scope, fits, "the sequence is damaged")
    return Term(items.elements).part(0, start, product(shape)).reshape(*shape).value


def _spliced(old: Listed | Ragged, at: Dim, dropped: int, new: Listed, scope: Scope) -> Item:
    if isinstance(old, Listed) and isinstance(at, int):
        return replace(old, items=(*old.items[:at], *new.items, *old.items[at + dropped :]))
    common = shared_sizes(Form.of(old).common, Form.of(new).common) or ()
    items, added = ragged(old, common), ragged(new, common)

    def splice(x: Value, start: Dim, end: Dim, middle: Value) -> Value:
        parts = [Term(x).part(0, 0, start), Term(middle), Term(x).part(0, end, x.shape[0] - end)]
        return joined(parts, 0).value

    start, end = (_start(items, each, scope) for each in (at, at + dropped))
    elements = splice(items.elements, start, end, added.elements)
    return Ragged(elements, splice(items.shapes, at, at + dropped, added.shapes), common)
