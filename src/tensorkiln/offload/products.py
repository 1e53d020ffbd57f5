"""What the libraries of matrix products have in common."""

import re
from abc import abstractmethod
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.base.dtypes import DType
from tensorkiln.emit.text import scalar_type
from tensorkiln.errors import OptionError
from tensorkiln.graph import Constant, Graph, Node
from tensorkiln.offload.backend import Backend
from tensorkiln.symbolic import Dim, product, round_up

_ALIGNMENT = 256


@dataclass(frozen=True, kw_only=True)
class Product:
    """A batch of products of dense matrices in rows. Sizes and places are expressions in C."""

    dtype: DType
    count: str | None
    rows: str
    depth: str
    columns: str
    left: str
    right: str
    result: str


class ProductLibrary(Backend):
    takes_symbolic_sizes = True
    dtypes: tuple[DType, ...]
    own_scratch_bytes = 0
    """The library has the first so many bytes of the scratch."""

    def claims(self, node: Node) -> bool:
        is_product = isinstance(node.op, ops.Dense | ops.BatchMatmul)
        return is_product and node.results[0].dtype in self.dtypes

    def compile(self, region: Graph) -> ops.CCode:
        values = [node.results[0] for node in region.nodes]
        weights = [x for x in values if isinstance(x.op, Constant)]
        places = {
            x: f"{letter}_{at}"
            for letter, side in zip("xwy", (region.inputs, weights, region.outputs))
            for at, x in enumerate(side)
        }
        sizes: dict[Dim, str] = {}

        def spelt(size: Dim) -> str:
            return str(size) if isinstance(size, int) else sizes.setdefault(size, f"n_{len(sizes)}")

        products: list[Product] = []
        used: Dim = self.own_scratch_bytes
        for value in (x for x in values if x.operands):
            if value not in places:
                places[value] = f"({scalar_type(value.dtype)} *)(void *)(scratch + {spelt(used)})"
                used += round_up(value.type.nbytes, _ALIGNMENT)
            (left, right), count = value.operands, product(value.shape[:-2])
            each = Product(
                dtype=value.dtype,
                count=None if count == 1 else spelt(count),
                rows=spelt(left.shape[-2]),
                depth=spelt(left.shape[-1]),
                columns=spelt(right.shape[-1]),
                left=places[left],
                right=places[right],
                result=places[value],
            )
            products.append(each)
        arrays = [ops.contents(x) for x in weights]
        return self.calling(products, ops.CCode("", arrays, used, sizes=list(sizes)))

    @abstractmethod
    def calling(self, products: list[Product], code: ops.CCode) -> ops.CCode:
        """The code with its body, and with what that needs."""


def at_least_one(size: str) -> str:
    """BLAS wants that of the distance between rows, even where they are empty."""
    return str(max(int(size), 1)) if size.isdigit() else f"({size} ? {size} : 1)"


def checked_library(library: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]*|/[\w .+/-]+", library):
        raise OptionError(f"{library!r} is neither a library's name nor an absolute path.")
    return library
