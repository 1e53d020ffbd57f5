"""Random graphs grow a step at a time. The oracle runs each, and so types its results."""

from dataclasses import dataclass, field

import numpy as np

SIZES = (1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33, 65)
_LARGEST_SIZE, _LARGEST_VALUE = 30_000, 100


@dataclass(eq=False)
class Tensor:
    name: str
    data: np.ndarray
    is_exact: bool = True
    """Whether every runtime gets the same bits. Only then may a jump depend on it."""
    step: "Step | None" = None
    details: dict = field(default_factory=dict)
    """What the format has to know besides."""

    def __getattr__(self, name):
        return getattr(self.data, name)


@dataclass(eq=False)
class Step:
    operator: str
    operands: tuple
    """Tensors, constants and `None`."""
    attributes: dict
    captured: tuple = ()
    results: list = field(default_factory=list)

    @property
    def tensors(self):
        return [x for x in (*self.operands, *self.captured) if isinstance(x, Tensor)]


@dataclass(frozen=True)
class Cut:
    """The part of a graph that leads to the outputs, with the `fed` tensors turned into inputs."""

    outputs: tuple
    fed: frozenset = frozenset()
    dead: tuple = ()

    def walk(self):
        """Its inputs, and its steps in order."""
        inputs, steps = {}, {}

        def visit(tensor):
            if tensor.step is None or tensor in self.fed:
                inputs[tensor] = None
            elif tensor.step not in steps:
                for operand in tensor.step.tensors:
                    visit(operand)
                steps[tensor.step] = None

        for tensor in (*self.outputs, *self.dead):
            visit(tensor)
        return list(inputs), list(steps)


class Rejected(Exception):
    """The move does not apply here."""


def require(condition):
    if not condition:
        raise Rejected


class Grower:
    """A subclass has the moves, and `serialise`, `oracle` and `first` for its format."""

    moves = ()

    def __init__(self, seed):
        self.random, self.count, self.pool = np.random.default_rng(seed), 0, []

    def graph(self):
        """Gives the outputs of one more graph, some of them inner values, and its dead ends."""
        self.pool, wanted = [self.first()], self.random.integers(2, 7)
        while wanted:
            x = self.pool[-1] if self.chance(0.75) else self.pick(self.pool)
            kept = len(self.pool)
            try:
                self.pick(self.moves)(self, x)
                wanted -= 1
            except Rejected:
                del self.pool[kept:]
        made = [x for x in self.pool if x.step]
        used = {operand for x in made for operand in x.step.tensors}
        outputs = [x for x in made if x is made[-1] or self.chance(0.1 if x in used else 0.85)]
        dead = [x for x in made if x not in used and x not in outputs]
        return (
            (outputs, dead)
            if self.expected(Cut(tuple(outputs), dead=tuple(dead)))
            else self.graph()
        )

    def expected(self, cut, is_trial=False):
        """`None` where the oracle refuses."""
        try:
            return self.oracle(*self.serialise(cut, is_trial))
        except Exception:
            return None

    def add(
        self, operator, *operands, exact=False, results=1, captured=(), like=None, **attributes
    ):
        """`exact` says that the operator rounds nothing. `like` gives the results' details."""
        step = Step(operator, operands, attributes, captured)
        exact = exact and all(x.is_exact for x in step.tensors)
        example = like or Tensor("", np.float32([]))
        step.results = [
            Tensor(self.name(), example.data, exact, step, dict(example.details))
            for _ in range(results)
        ]
        require(arrays := self.expected(Cut(tuple(step.results), frozenset(step.tensors)), True))
        for result, array in zip(step.results, arrays):
            require(array.size <= _LARGEST_SIZE and array.ndim < 6)
            require(array.dtype.kind != "f" or (np.abs(array) < _LARGEST_VALUE).all())
            result.data = array
        self.pool += step.results
        return step.results[0]

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank, most=4000):
        while np.prod(shape := [self.pick(SIZES) for _ in range(rank)]) > most:
            pass
        return shape

    def axis(self, x):
        require(x.ndim)
        return x.ndim - 1 if self.chance(0.4) else int(self.random.integers(x.ndim))

    def thinned(self, shape):
        """One that broadcasts to the shape."""
        return [n if self.chance(0.7) else 1 for n in shape[self.pick([0, 0, 1, 2]) :]]

    def factors(self, size):
        shape = []
        for _ in range(self.random.integers(0, 4)):
            shape.append(self.pick([n for n in range(1, min(size, 65) + 1) if size % n == 0]))
            size //= shape[-1]
        return [*shape, size]

    def numbers(self, shape, dtype=np.float32, scale=1.0):
        """Half of the float tensors are in eighths, which makes ties and zeros."""
        if np.dtype(dtype).kind == "f":
            data = self.random.standard_normal(shape)
            return np.asarray((np.round(data * 8) / 8 if self.chance(0.5) else data) * scale, dtype)
        low, high = {"b": (0, 2), "u": (0, 256)}.get(np.dtype(dtype).kind, (-128, 128))
        return np.asarray(self.random.integers(low, high, shape)).astype(dtype)
