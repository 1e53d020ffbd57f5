"""Matrix products through any library with the CBLAS interface and 32-bit sizes."""

from collections.abc import Iterator
from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32, FLOAT64
from tensorkiln.emit.text import scalar_type
from tensorkiln.offload.products import Product, ProductLibrary, at_least_one, checked_library

_FUNCTIONS = {FLOAT32: "cblas_sgemm", FLOAT64: "cblas_dgemm"}
_ROW_MAJOR, _AS_STORED = 101, 111


class Cblas(ProductLibrary):
    """`library` is a name such as `openblas` or `mkl_rt`, or an absolute path."""

    name, dtypes = "cblas", tuple(_FUNCTIONS)

    def __init__(self, library: str = "openblas") -> None:
        self.library = checked_library(library)

    def calling(self, products: list[Product], code: ops.CCode) -> ops.CCode:
        element, gemm = scalar_type(products[0].dtype), _FUNCTIONS[products[0].dtype]
        matrix = f"const {element} *, int"
        declaration = (
            f"extern void {gemm}(int, int, int, int, int, int, {element}, {matrix}, {matrix}, "
            f"{element}, {element} *, int);"
        )
        lines = [declaration, *(line for each in products for line in _call(gemm, each))]
        return replace(code, body="\n".join(lines), libraries=[self.library])


def _call(gemm: str, product: Product) -> Iterator[str]:
    m, k, n = product.rows, product.depth, product.columns
    a, b, c = product.left, product.right, product.result
    yield f"if ({m} > INT32_MAX || {k} > INT32_MAX || {n} > INT32_MAX) return 1;"
    if product.count:
        a, b, c = f"{a} + i * {m} * {k}", f"{b} + i * {k} * {n}", f"{c} + i * {m} * {n}"
        yield f"for (int64_t i = 0; i < {product.count}; i++)"
    yield (
        f"{gemm}({_ROW_MAJOR}, {_AS_STORED}, {_AS_STORED}, {m}, {n}, {k}, "
        f"1, {a}, {at_least_one(k)}, {b}, {at_least_one(n)}, 0, {c}, {at_least_one(n)});"
    )
