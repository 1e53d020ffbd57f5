"""Sequences, optionals, strings and maps. The graph has only numbers, so each is a few tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias, TypeVar

from tensorkiln import ops
from tensorkiln.base.dtypes import BOOL, INT64, DType
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.graph import TensorType, Value
from tensorkiln.symbolic import Dim

NO_AXIS = -1
Common: TypeAlias = tuple[int | None, ...]
"""For each axis, the size that all tensors are known to have."""


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known."""

    dtype: DType
    items: tuple[Value, ...]


@dataclass(frozen=True)
class Ragged:
    """Any other: all elements in a row, and a row of sizes for each tensor, ending in `NO_AXIS`."""

    elements: Value
    shapes: Value
    common: Common

    @property
    def dtype(self) -> DType:
        return self.elements.dtype


@dataclass(frozen=True)
class Maybe:
    present: Value
    content: Value | Listed | Ragged | None
    """Meaningless unless present."""


@dataclass(frozen=True)
class Coded:
    """The numbers of strings. With `keys`, each row is a map instead, and each column a key."""

    tensor: Value
    keys: tuple[int | str, ...] | None = None


Item: TypeAlias = Value | Listed | Ragged | Maybe | Coded


def with_parts(item: Item, change: Callable[[Value], Value]) -> Item:
    match item:
        case Value():
            return change(item)
        case Listed(dtype, items):
            return Listed(dtype, tuple(map(change, items)))
        case Ragged(elements, shapes, common):
            return Ragged(change(elements), change(shapes), common)
        case Coded(tensor, keys):
            return Coded(change(tensor), keys)
    content = item.content and with_parts(item.content, change)
    assert not isinstance(content, Maybe | Coded)
    return Maybe(change(item.present), content)


def ragged(sequence: Listed | Ragged, common: Common | None = None) -> Ragged:
    """With `common`, it gets that many axes."""
    common = Form.of(sequence).common or () if common is None else common
    if isinstance(sequence, Ragged):
        added = len(common) - len(sequence.common)
        shapes = ops.pad(sequence.shapes, 1, 0, added, ops.constant(NO_AXIS))
        return Ragged(sequence.elements, shapes, common)
    items, rank = sequence.items, len(common)
    flat = [ops.reshape(x, [x.type.size]) for x in items] or [ops.full((0,), 0, sequence.dtype)]
    sizes: list[Dim] = [size for x in items for size in (*x.shape, *[NO_AXIS] * (rank - x.rank))]
    return Ragged(
        ops.concat(flat, 0), ops.dims(sizes, TensorType(INT64, (len(items), rank))), common
    )


def shared_sizes(a: Common | None, b: Common | None) -> Common | None:
    if a is None or b is None:
        return b if a is None else a
    if len(a) != len(b):
        return (None,) * max(len(a), len(b))
    return tuple(x if x == y else None for x, y in zip(a, b))


@dataclass(frozen=True)
class Form:
    """Which tensors stand for an item. All paths through a branch or a loop must use the same."""

    dtype: DType | None = None
    """`None` for an optional that is known to be empty."""
    common: Common | None = None
    is_sequence: bool = False
    length: int | None = None
    is_optional: bool = False

    @staticmethod
    def of(item: Item | None) -> Form:
        match item:
            case Value():
                return Form(
                    item.dtype, tuple(x if isinstance(x, int) else None for x in item.shape)
                )
            case Listed(dtype, items):
                common = None
                for each in items:
                    common = shared_sizes(common, Form.of(each).common)
                return Form(dtype, common, True, len(items))
            case Ragged():
                return Form(item.dtype, item.common, True)
            case Maybe(_, content):
                return replace(Form.of(content), is_optional=True)
            case Coded():
                raise UnsupportedError("a branch or a loop cannot give strings or maps.")
        return Form()

    def joined(self, other: Form) -> Form:
        is_optional = self.is_optional or other.is_optional
        if self.dtype is None or other.dtype is None:
            return replace(other if self.dtype is None else self, is_optional=True)
        require(self.is_sequence == other.is_sequence, "it is a sequence on only one path")
        if not self.is_sequence:
            return replace(self, is_optional=is_optional)
        length = self.length if self.length == other.length else None
        return Form(self.dtype, shared_sizes(self.common, other.common), True, length, is_optional)

    def parts(self, item: Item) -> list[Value]:
        present, content = (
            (item.present, item.content) if isinstance(item, Maybe) else (ops.constant(True), item)
        )
        flag = [present] if self.is_optional else []
        match content or self._placeholder():
            case Value() as tensor:
                return [tensor, *flag]
            case Listed(_, items) if self.length is not None:
                return [*items, *flag]
            case Listed() | Ragged() as sequence:
                packed = ragged(sequence, self.common or ())
                return [packed.elements, packed.shapes, *flag]
        return flag

    def assemble(self, parts: Iterator[Value]) -> Item:
        content: Value | Listed | Ragged
        if self.dtype is None:
            return Maybe(next(parts), None)
        if not self.is_sequence:
            content = next(parts)
        elif self.length is None:
            content = Ragged(next(parts), next(parts), self.common or ())
        else:
            content = Listed(self.dtype, tuple(next(parts) for _ in range(self.length)))
        return Maybe(next(parts), content) if self.is_optional else content

    def _placeholder(self) -> Value | Listed | None:
        if self.dtype is None:
            return None
        zeros = ops.full(tuple(size or 0 for size in self.common or ()), 0, self.dtype)
        return Listed(self.dtype, (zeros,) * (self.length or 0)) if self.is_sequence else zeros


Result = TypeVar("Result")


class Paths:
    """The forms of what a branch or a loop hands on. They widen until every path fits."""

    class _Widened(Exception):
        pass

    def __init__(self, forms: list[Form] | None = None) -> None:
        self.forms = forms

    def until_stable(self, build: Callable[[], Result]) -> Result:
        while True:
            try:
                return build()
            except Paths._Widened:
                pass

    def parts(self, items: Sequence[Item]) -> list[Value]:
        forms = list(map(Form.of, items))
        before = self.forms = forms if self.forms is None else self.forms
        require(len(before) == len(items), "its paths give different numbers of outputs")
        self.forms = [a.joined(b) for a, b in zip(before, forms)]
        if self.forms != before:
            raise Paths._Widened
        return [part for form, item in zip(before, items) for part in form.parts(item)]

    def items(self, parts: Sequence[Value]) -> list[Item]:
        """Parts that are left over come back as they are."""
        rest = iter(parts)
        return [*(form.assemble(rest) for form in self.forms or ()), *rest]


def tensor(item: Item, role: str = "an input") -> Value:
    require(
        isinstance(item, Value), f"{role} must be a tensor, not a sequence, an optional or a map"
    )
    assert isinstance(item, Value)
    return item


def absent() -> Maybe:
    return Maybe(ops.constant(False, BOOL), None)
