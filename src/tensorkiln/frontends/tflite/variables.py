"""Variable tensors and resource variables. Within a run, each is a series of ordinary values."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tensorkiln import ops
from tensorkiln.base.dtypes import INT8, Array
from tensorkiln.errors import UnsupportedError, require
from tensorkiln.frontends.scope import Scope
from tensorkiln.frontends.tflite.quantisation import Format, Tensor
from tensorkiln.graph import Constant, Value, apply

_LARGEST = 2**28


@dataclass(frozen=True)
class Handle:
    key: Hashable


@dataclass(frozen=True)
class VariableTensor(Tensor):
    handle: Handle


class Variables:
    def __init__(self, scope: Scope) -> None:
        self._scope, self._is_initialising = scope, False
        self._states: dict[Handle, ops.Recall] = {}
        self._values: dict[Handle, Value] = {}

    def tensor(
        self, key: Hashable, label: str, format_: Format, shape: tuple[int, ...], scope: Scope
    ) -> VariableTensor:
        if (handle := Handle(key)) not in self._values:
            require(np.prod(shape, dtype=float) < _LARGEST, f"variable {label!r} is too large")
            zero = format_.zero if format_.is_quantised and format_.dtype == INT8 else 0
            self._declare(handle, label, np.full(shape, zero, format_.dtype))
        return VariableTensor(format_.dtype, format_.quantisation, self.read(handle, scope), handle)

    def read(self, handle: Handle, scope: Scope) -> Value:
        self._require_main(scope)
        require(handle in self._values, "the variable is read before it has a value")
        return self._values[handle]

    def assign(self, tensor: Handle | Tensor, value: Value, scope: Scope) -> None:
        self._require_main(scope)
        handle = tensor.handle if isinstance(tensor, VariableTensor) else tensor
        require(isinstance(handle, Handle), "its state is not a variable tensor")
        assert isinstance(handle, Handle)
        (value,) = scope.settle(value)
        if self._is_initialising:
            require(ops.is_known(value), "the variable's first value is not a constant")
            self._declare(handle, str(handle.key), ops.contents(value))
        else:
            self._values[handle] = value

    @contextmanager
    def initialising(self) -> Iterator[None]:
        self._is_initialising = True
        yield
        self._is_initialising = False

    def remember_all(self) -> None:
        for handle, state in self._states.items():
            self._scope.remember(state, self._values[handle])

    def _declare(self, handle: Handle, label: str, initial: Array) -> None:
        self._states[handle] = ops.Recall(f"{label}#{len(self._states)}", Constant.of(initial))
        (self._values[handle],) = self._scope.settle(apply(self._states[handle]))

    def _require_main(self, scope: Scope) -> None:
        if scope is not self._scope:
            raise UnsupportedError("variables inside a branch or a loop are not supported.")


class Model(Protocol):
    """What converters may ask of the importer."""

    variables: Variables

    def call(self, number: int, scope: Scope, *inputs: Value) -> list[Value]: ...

    def unchanged_by(self, number: int) -> set[int]: ...
