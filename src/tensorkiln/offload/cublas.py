"""Matrix products of float32 through NVIDIA's cuBLAS. Its header is not needed."""

from dataclasses import dataclass, replace

from tensorkiln import ops
from tensorkiln.base.dtypes import FLOAT32
from tensorkiln.offload.products import Product, ProductLibrary, at_least_one, checked_library
from tensorkiln.toolchain.nvrtc import nvidia_library

COMPUTE_TYPES = {"float32": 68, "tf32": 77, "float16": 74, "bfloat16": 75}
_AS_STORED, _FLOAT32, _ANY_ALGORITHM = 0, 0, -1

_HANDLE = ops.Handle(
    create="extern int cublasCreate_v2(void **);\nif (cublasCreate_v2(&handle)) return 1;",
    destroy="extern int cublasDestroy_v2(void *);\ncublasDestroy_v2(handle);",
)
_HEAD, _MATRIX = "void *, int, int, int64_t, int64_t, int64_t, const void *", "void *, int, int64_t"
_DECLARATIONS = f"""\
extern int cublasSetStream_v2(void *, void *), cublasSetWorkspace_v2(void *, void *, size_t);
extern int cublasGemmEx_64({_HEAD},
    const {_MATRIX}, const {_MATRIX}, const void *, {_MATRIX}, int, int);
extern int cublasGemmStridedBatchedEx_64({_HEAD},
    const {_MATRIX}, long long, const {_MATRIX}, long long, const void *, {_MATRIX}, long long,
    int64_t, int, int);
const float one = 1, zero = 0;"""


@dataclass(frozen=True)
class Cublas(ProductLibrary):
    library: str | None = None
    """A name or an absolute path. By default, that of the extra `cublas` or of the toolkit."""
    precision: str = "float32"

    name, dtypes, uses_gpu = "cublas", (FLOAT32,), True
    own_scratch_bytes = 32 << 20

    def with_precision(self, precision: str) -> "Cublas":
        return replace(self, precision=precision)

    def calling(self, products: list[Product], code: ops.CCode) -> ops.CCode:
        """A new stream makes the handle forget its workspace."""
        calls = [
            "cublasSetStream_v2(handle, stream)",
            f"cublasSetWorkspace_v2(handle, scratch, {self.own_scratch_bytes})",
            *map(self._call, products),
        ]
        library = checked_library(self.library) if self.library is not None else None
        return replace(
            code,
            body="\n".join([_DECLARATIONS, *(f"if ({call}) return 1;" for call in calls)]),
            libraries=[library or nvidia_library("cublas", "cublas")],
            handle=_HANDLE,
        )

    def _call(self, product: Product) -> str:
        """cuBLAS has its matrices in columns, so it computes the transpose of the result."""
        m, k, n = product.rows, product.depth, product.columns

        def matrix(place: str, rows: str, columns: str) -> str:
            step = f", (int64_t){rows} * {columns}" if product.count else ""
            return f"{place}, {_FLOAT32}, {at_least_one(columns)}{step}"

        a, b = matrix(product.left, m, k), matrix(product.right, k, n)
        arguments = [
            f"handle, {_AS_STORED}, {_AS_STORED}, {n}, {m}, {k}, &one, {b}, {a}, &zero",
            matrix(product.result, m, n),
            *filter(None, [product.count]),
            f"{COMPUTE_TYPES[self.precision]}, {_ANY_ALGORITHM}",
        ]
        function = "cublasGemmStridedBatchedEx_64" if product.count else "cublasGemmEx_64"
        return f"{function}({', '.join(arguments)})"
