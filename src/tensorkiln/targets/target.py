"""A target is data. Kernels ask it about lanes and registers, never about its name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tensorkiln.base import host
from tensorkiln.base.dtypes import LANE_BYTES, DType
from tensorkiln.targets.products import PAIRS, MatrixUnit, MultiplyAdd


@dataclass(frozen=True)
class Gpu:
    capability: int
    """CUDA's compute capability, as 90 for 9.0."""
    multiprocessors: int
    """Those of a typical card, for choosing how finely to divide work."""
    shared_bytes: int
    """The shared memory of each."""


@dataclass(frozen=True)
class Firmware:
    """How GCC builds for a microcontroller."""

    prefix: str
    """That of the names of its programs."""
    specs: str
    """Chooses a small C library."""
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str | None = None
    """`None` where the code is plain C that builds for any."""
    vector_bytes: int = 0
    registers: int = 16
    tile_vectors: int = 2
    """The most vectors in a row of the register tile."""
    cache_bytes: int = 256 << 10
    """The second-level cache that one core can count on."""
    line_bytes: int = 64
    has_fma: bool = False
    has_threads: bool = True
    features: frozenset[str] = frozenset()
    """What a CPU needs in order to run the kernels, as `host.features` names it."""
    extends: tuple[str, ...] = ()
    """The targets to which it only adds instructions, the nearest last."""
    flags: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    optional_spellings: Mapping[str, str] = field(default_factory=dict)
    """Instructions that take the place of portable vector code where `condition` holds."""
    condition: str = "!defined(__clang__)"
    """For the C preprocessor. Clang finds more instructions by itself than GCC does."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    """Instructions that no compiler finds. See `cpu.emit.vectors` for the parameters' names."""
    products: tuple[MultiplyAdd, ...] = (PAIRS,)
    """The multiply instructions for narrow operands, best first."""
    matrix_unit: MatrixUnit | None = None
    prefers_pairs: bool = False
    """Whether multiplying pairs of int16 is cheaper than multiplying int32."""
    has_dsp: bool = False
    """Whether one scalar instruction multiplies and adds two pairs of int16."""
    integer_vector_bytes: int = 0
    """The width of vectors that only kernels without floats can use."""
    firmware: Firmware | None = None
    """Set for a microcontroller. Its C also builds, and runs, on the host."""
    gpu: Gpu | None = None
    """If set, the kernels run there, and the other fields describe the C on the host."""
    system: str | None = None
    """`None` for this machine's, or Linux if the architecture is another."""

    def extended(
        self,
        name: str,
        features: set[str],
        products: tuple[MultiplyAdd, ...] = (),
        spellings: Mapping[str, str] | None = None,
        matrix_unit: MatrixUnit | None = None,
    ) -> "Target":
        """The new instructions go before the old."""
        spellings = spellings or {}
        return replace(
            self,
            name=name,
            extends=(*self.extends, self.name),
            features=self.features | features,
            products=(*products, *self.products),
            spellings={**self.spellings, **spellings},
            optional_spellings={
                x: text for x, text in self.optional_spellings.items() if x not in spellings
            },
            matrix_unit=matrix_unit or self.matrix_unit,
        )

    def twin(self) -> "Target":
        """The same tiles and instructions in plain C, which any machine runs."""
        unit = self.matrix_unit and replace(self.matrix_unit, macros="matrices.h", keeping=None)
        return replace(
            self,
            name=f"twin-of-{self.name}",
            architecture=None,
            has_fma=False,
            features=frozenset(),
            flags=("-Wno-psabi",),
            headers=(),
            optional_spellings={},
            spellings={},
            matrix_unit=unit,
        )

    @property
    def for_integers(self) -> "Target":
        """As a kernel without floats sees it."""
        return replace(self, vector_bytes=self.integer_vector_bytes or self.vector_bytes)

    @property
    def platform(self) -> tuple[str, str]:
        """The operating system and the architecture that the library is built for."""
        architecture = self.architecture or host.architecture()
        usual = host.system() if architecture == host.architecture() else "linux"
        return self.system or usual, architecture

    @property
    def can_flush_denormals(self) -> bool:
        return self.platform[1] in ("x86_64", "aarch64") and not (self.firmware or self.gpu)

    def product(self, data: DType, weights: DType) -> MultiplyAdd | None:
        return next((x for x in self.products if (x.data, x.weights) == (data, weights)), None)

    def lanes(self, dtype: DType) -> int:
        return max(self.vector_bytes // LANE_BYTES[dtype], 1) if dtype in LANE_BYTES else 1

    def panel_width(self, dtype: DType, columns: object) -> int:
        """The columns of a register tile: as many as fit, unless too many would be padding."""
        widths = [vectors * self.lanes(dtype) for vectors in range(self.tile_vectors, 0, -1)]
        if not isinstance(columns, int):
            return widths[0]
        wide_enough = widths[:-1] if columns > widths[-1] else widths[-1:]
        return min(wide_enough, key=lambda width: max(-columns % width, columns // 32))
