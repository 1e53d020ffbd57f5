"""The kernel that is an external back end's code. It runs on the host, whatever the device."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tensorkiln.base.dtypes import DType
from tensorkiln.ops import CCode
from tensorkiln.symbolic import Dim, Symbol


@dataclass(frozen=True, kw_only=True)
class ExternalKernel:
    code: CCode
    buffers: Mapping[str, tuple[DType, Dim]]
    """By its name in the code, the type and the bytes of each. The outputs come last."""
    output_count: int
    sizes: tuple[Symbol, ...]
    scratch_bytes: Dim
    leads: Mapping[int, int] = field(default_factory=dict)

    @property
    def buffer_bytes(self) -> tuple[Dim, ...]:
        return tuple(nbytes for _, nbytes in self.buffers.values())

    def text(self, name: str) -> str:
        head = f"external {name}({', '.join([*self.buffers, *map(str, self.sizes)])}):"
        return "\n    ".join([head, *self.code.body.splitlines()])
