"""WebAssembly with its 128-bit vectors."""

from tensorkiln.targets.target import Target

TARGETS = (
    Target(
        "wasm32", "wasm32", vector_bytes=16, has_threads=False, flags=("-msimd128",), system="wasi"
    ),
)
