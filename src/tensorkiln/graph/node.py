"""Types, operations, the nodes that apply them, and the values that come out."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tensorkiln.base.dtypes import DType, short_name
from tensorkiln.errors import UnsupportedError
from tensorkiln.symbolic import Dim, Polynomial, Shape, Symbol, product, substitute

if TYPE_CHECKING:
    from tensorkiln.graph.graph import Graph

_MOST_AXES = 64


@dataclass(frozen=True)
class TensorType:
    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return all(isinstance(dim, int) for dim in self.shape)

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def substitute(self, values: Mapping[Symbol, Dim]) -> TensorType:
        return self.with_shape(substitute(dim, values) for dim in self.shape)

    def with_axis(self, axis: int, size: Dim) -> TensorType:
        return self.with_shape((*self.shape[:axis], size, *self.shape[axis + 1 :]))

    def __repr__(self) -> str:
        return f"{short_name(self.dtype)}{list(self.shape)}"


@dataclass(frozen=True)
class Op:
    """An operation with its attributes, which are the dataclass's fields."""

    class_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        cls.class_name = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def name(self) -> str:
        return self.class_name

    def infer(self, *args: Any, **kwargs: Any) -> TensorType | tuple[TensorType, ...]:
        """From operand types to result types. Raises `ModelError` if they do not fit."""
        raise NotImplementedError

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """From operand arrays to an array for each result. Attributes hold no symbols by now."""
        raise NotImplementedError

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that get their values when this runs."""
        return ()

    def bound_values(self, *args: Any, **kwargs: Any) -> dict[Symbol, Dim]:
        """From operand arrays, the values of bound symbols that no result's shape shows."""
        return {}

    @property
    def regions(self) -> tuple[Graph, ...]:
        """The graphs that this runs. They take what they capture as inputs."""
        return ()

    @property
    def decides_at_run_time(self) -> bool:
        """Whether data chooses a size or a path here."""
        return False

    def with_regions(self, transform: Callable[[Graph], Graph]) -> Op:
        return self

    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def symbols(self) -> frozenset[Symbol]:
        return _symbols(tuple(self.attributes().values()))

    def substitute(self, values: Mapping[Symbol, Dim]) -> Self:
        before = self.attributes()
        after = {name: _substitute(attribute, values) for name, attribute in before.items()}
        return self if after == before else replace(self, **after)


def _symbols(attribute: Any) -> frozenset[Symbol]:
    if isinstance(attribute, TensorType):
        return _symbols(attribute.shape)
    if isinstance(attribute, tuple):
        return frozenset().union(*map(_symbols, attribute))
    return frozenset(getattr(attribute, "symbols", ()))


def _substitute(attribute: Any, values: Mapping[Symbol, Dim]) -> Any:
    if isinstance(attribute, Polynomial):
        return substitute(attribute, values)
    if isinstance(attribute, tuple):
        return tuple(_substitute(part, values) for part in attribute)
    return attribute.substitute(values) if hasattr(attribute, "substitute") else attribute


class Node:
    """`origin` says which part of the user's model this came from, for messages."""

    __slots__ = ("op", "operands", "origin", "results")

    def __init__(
        self,
        op: Op,
        operands: Sequence[Value] = (),
        origin: str | None = None,
        types: Sequence[TensorType] | None = None,
    ) -> None:
        self.op, self.operands, self.origin = op, tuple(operands), origin
        if types is None:
            inferred = op.infer(*(operand.type for operand in operands))
            types = inferred if isinstance(inferred, tuple) else (inferred,)
            if (rank := max((each.rank for each in types), default=0)) > _MOST_AXES:
                raise UnsupportedError(
                    f"a tensor would have {rank} axes; {_MOST_AXES} are supported."
                )
        self.results = tuple(Value(self, type_) for type_ in types)

    @property
    def is_dynamic(self) -> bool:
        return self.op.decides_at_run_time or not all(x.type.is_static for x in self.results)

    def rebuilt(self, op: Op, operands: Sequence[Value]) -> Node:
        """Types are inferred again only if something that they depend on has changed."""
        if op is self.op and tuple(operands) == self.operands:
            return self
        same = op is self.op and all(a.type == b.type for a, b in zip(operands, self.operands))
        types = [result.type for result in self.results] if same else None
        return Node(op, operands, self.origin, types)


class Value:
    """Rules take one apart with `match`: `case Value(Reshape(shape), [x])`."""

    __slots__ = ("node", "type")
    __match_args__ = ("op", "operands")

    def __init__(self, node: Node, type_: TensorType) -> None:
        self.node, self.type = node, type_

    @property
    def op(self) -> Op:
        return self.node.op

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.node.operands

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"


def apply(op: Op, *operands: Value) -> Value:
    (result,) = Node(op, operands).results
    return result


def unvisited(roots: Iterable[Value], visited: Container[Node] = ()) -> Iterator[Node]:
    """The nodes that `roots` depend on, operands first, stopping at those in `visited`."""
    entered: set[Node] = set()
    stack = [(root.node, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if node in visited:
            continue
        if ready:
            yield node
        elif node not in entered:
            entered.add(node)
            stack.append((node, True))
            stack.extend((operand.node, False) for operand in reversed(node.operands))
