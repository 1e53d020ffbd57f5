"""What keeps a rank or an axis from being known, traced back to what the user can set."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorkiln.errors import UnsupportedError
from tensorkiln.graph import Input, Node, Parameter, Value, unvisited
from tensorkiln.symbolic import Dim, Symbol, from_atom, symbols_in

Cause: TypeAlias = Value | Dim


@dataclass
class Roots:
    inputs: set[str] = field(default_factory=set)
    """Those whose elements matter, and not only their shapes."""
    dims: set[str] = field(default_factory=set)
    parameters: set[str] = field(default_factory=set)
    varies: bool = False
    """With a loop's trips or a random draw, whatever the user gives."""

    @property
    def worth_freezing(self) -> set[str]:
        """Weights that only meet the data on its way to a decision stay replaceable."""
        return set() if self.inputs else self.parameters

    def advice(self) -> str:
        if self.varies or not (self.inputs or self.dims):
            return "It changes while the model runs. Export the model so that it does not."
        if self.inputs:
            return (
                f"It depends on input {_listed(self.inputs)}. "
                "Give that a value with `constants` (--constant NAME=FILE.npy)."
            )
        return (
            f"It depends on dimension {_listed(self.dims)}. "
            "Fix that with `dims` (--dim NAME=SIZE), or give its input in `constants`."
        )


class Undecided(UnsupportedError):
    """What decides a rank or an axis cannot wait until the model runs."""

    def __init__(self, what: str, *causes: Cause) -> None:
        super().__init__(f"{what} must be known when compiling.")
        self.causes, self.roots = causes, Roots()


class Lineage:
    """Where the symbols and the regions' inputs that a frontend made up get their values."""

    def __init__(self) -> None:
        self._causes: dict[Symbol, tuple[Cause, ...]] = {}
        self._varying: set[Symbol | Node] = set()

    def note(self, size: Symbol, *causes: Cause) -> None:
        self._causes[size] = causes

    def note_varying(self, *made: Symbol | Node) -> None:
        self._varying.update(made)

    def roots(self, *causes: Cause) -> Roots:
        roots, waiting = Roots(), list(causes)
        nodes: set[Node] = set()
        symbols: set[Symbol] = set()
        while waiting:
            if isinstance(cause := waiting.pop(), Value):
                for node in unvisited([cause], nodes):
                    nodes.add(node)
                    waiting += self._behind_node(node, roots)
            else:
                for size in symbols_in(cause) - symbols:
                    symbols.add(size)
                    waiting += self._behind_symbol(size, roots)
        return roots

    @contextmanager
    def advising(self) -> Iterator[None]:
        """Adds the way out to an `Undecided` that is raised inside."""
        try:
            yield
        except Undecided as error:
            error.roots = self.roots(*error.causes)
            error.args = (f"{error} {error.roots.advice()}",)
            raise

    def _behind_node(self, node: Node, roots: Roots) -> list[Cause]:
        """The sizes that it uses. If it is a root itself, it joins `roots`."""
        if node in self._varying:
            roots.varies = True
        elif isinstance(node.op, Input):
            roots.inputs.add(node.op.label)
        elif isinstance(node.op, Parameter):
            roots.parameters.add(node.op.label)
        roots.parameters |= {x.label for region in node.op.regions for x in region.parameters()}
        return list(map(from_atom, node.op.symbols()))

    def _behind_symbol(self, size: Symbol, roots: Roots) -> tuple[Cause, ...]:
        if size in self._varying:
            roots.varies = True
        elif size not in self._causes:
            roots.dims.add(size.name)
        return self._causes.get(size, ())


def _listed(names: set[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
