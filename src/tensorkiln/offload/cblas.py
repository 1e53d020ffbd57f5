"""Matrix products through any library with the CBLAS interface and 32-bit sizes."""

import math
import re

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64
from tensorkiln.errors import OptionError
from tensorkiln.graph import Constant, Graph, Node, Value
from tensorkiln.offload.backend import Backend
from tensorkiln.ops.movement import concrete
from tensorkiln.symbolic import round_up

_SPELLINGS = {FLOAT32: ("float", "cblas_sgemm"), FLOAT64: ("double", "cblas_dgemm")}
_ROW_MAJOR, _AS_STORED = 101, 111
_ALIGNMENT = 64


class Cblas(Backend):
    """`library` is a name such as `openblas` or `mkl_rt`, or an absolute path."""

    name = "cblas"

    def __init__(self, library: str = "openblas") -> None:
        if not re.fullmatch(r"\w[\w.+-]*|/[\w .+/-]+", library):
            raise OptionError(f"{library!r} is neither a library's name nor an absolute path.")
        self.library = library

    def claims(self, node: Node) -> bool:
        if not isinstance(node.op, ops.Dense | ops.BatchMatmul):
            return False
        sizes = concrete(size for x in node.operands for size in x.shape)
        return node.results[0].dtype in _SPELLINGS and all(0 < size < 2**31 for size in sizes)

    def compile(self, region: Graph) -> ops.CCode:
        values = [node.results[0] for node in region.nodes]
        weights = [x for x in values if isinstance(x.op, Constant)]
        places = {
            x: f"{letter}_{at}"
            for letter, side in zip("xwy", (region.inputs, weights, region.outputs))
            for at, x in enumerate(side)
        }
        element, gemm = _SPELLINGS[values[-1].dtype]
        matrix = f"const {element} *, int"
        lines = [
            f"extern void {gemm}(int, int, int, int, int, int, {element}, {matrix}, {matrix}, "
            f"{element}, {element} *, int);"
        ]
        used = 0
        for value in (x for x in values if x.operands):
            if value not in places:
                places[value] = f"({element} *)(void *)(scratch + {used})"
                used += round_up(concrete([value.type.nbytes])[0], _ALIGNMENT)
            lines += _product(gemm, value, [places[x] for x in (*value.operands, value)])
        arrays = [ops.contents(x) for x in weights]
        return ops.CCode("\n".join(lines), arrays, used, libraries=[self.library])


def _product(gemm: str, value: Value, places: list[str]) -> list[str]:
    *batch, rows, depth, columns = concrete((*value.operands[0].shape, value.shape[-1]))
    if (count := math.prod(batch)) > 1:
        steps = rows * depth, depth * columns, rows * columns
        places = [f"{place} + i * {step}" for place, step in zip(places, steps)]
    a, b, c = places
    call = (
        f"{gemm}({_ROW_MAJOR}, {_AS_STORED}, {_AS_STORED}, {rows}, {columns}, {depth}, "
        f"1, {a}, {depth}, {b}, {columns}, 0, {c}, {columns});"
    )
    return [call] if count == 1 else [f"for (int64_t i = 0; i < {count}; i++)", f"    {call}"]
