"""The options of `tensorkiln.compile`, checked. Its docstring says what each means."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import ArrayLike

from tensorkiln import cpu, cuda, passes
from tensorkiln.device import Device
from tensorkiln.emit import Settings
from tensorkiln.emit.names import model_name
from tensorkiln.emit.packages import PACKAGES
from tensorkiln.errors import OptionError
from tensorkiln.frontends.tflite.quantisation import ROUNDINGS
from tensorkiln.graph import Rule
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.memory import MemoryPool, OwnPlanner
from tensorkiln.offload import Backend
from tensorkiln.portable.quantise_weights import ACTIVATIONS, WEIGHTS
from tensorkiln.quantising.calibration import Calibration
from tensorkiln.runtime.model import checked_seed, thread_count
from tensorkiln.targets import Target, find_targets

_DEVICES: dict[str, type[cpu.Fast | cpu.Small]] = {"speed": cpu.Fast, "memory": cpu.Small}


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """What decides the graph that a source gives."""

    shapes: Shapes | None = None
    dims: Dims | None = None
    constants: Mapping[str, ArrayLike] | None = None
    outputs: Sequence[str] | None = None
    freeze_params: bool | None = None
    rounding: str | None = None
    signature: str | None = None
    custom: Mapping[str, str] | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        for option in ("shapes", "dims", "constants", "custom"):
            if not isinstance(getattr(self, option), Mapping | None):
                raise OptionError(f"{option} must be a dict with names as keys.")
        _require_choice("rounding", self.rounding, (None, *ROUNDINGS))
        if self.name is not None and (usable := model_name(str(self.name))) != self.name:
            raise OptionError(
                f"name {self.name!r} must be a short C name in lower case that the system's "
                f"headers and functions do not use, such as {usable!r}."
            )

    @property
    def keeps_parameters(self) -> bool:
        return self.freeze_params is not None and not self.freeze_params


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """What decides the files that a graph gives."""

    target: str | Sequence[str] | Target = "native"
    system: str | None = None
    goal: str | None = None
    executor: str = "aot"
    disable: Collection[str] = ()
    rules: Sequence[Rule] = ()
    offload: str | Backend | Sequence[str | Backend] = ()
    tuning: str | os.PathLike[str] | None = None
    pools: Sequence[MemoryPool | Mapping[str, Any]] = ()
    planner: str | OwnPlanner = "hill_climb"
    io_in_workspace: bool = False
    library: str = "shared"
    package: str | None = None
    embed_weights: bool = False
    seed: int | None = None
    flush_denormals: bool = False
    precision: str = "float32"
    quantize: str | None = None
    calibration: Iterable[Any] | None = None
    activations: str | None = None

    def __post_init__(self) -> None:
        _require_choice("executor", self.executor, ("aot", "graph", "vm"))
        _require_choice("goal", self.goal, (None, *_DEVICES))
        _require_choice("library", self.library, ("shared", "static", "source"))
        _require_choice("package", self.package, (None, *PACKAGES))
        _require_choice("precision", self.precision, ("float32", "tf32", "float16", "bfloat16"))
        _require_choice("quantize", self.quantize, (None, "int8", *WEIGHTS))
        _require_choice("activations", self.activations, (None, *ACTIVATIONS))
        checked_seed(self.seed)
        self._check_rewrites()
        if self.calibration is not None:
            if self.quantize != "int8":
                raise OptionError("calibration is for quantize='int8'. Add that, or leave it out.")
            object.__setattr__(self, "calibration", Calibration.of(self.calibration))

    @property
    def settings(self) -> Settings:
        return Settings(
            embeds_weights=bool(self.embed_weights),
            flushes_denormals=bool(self.flush_denormals),
            seed=checked_seed(self.seed),
        )

    def devices(self) -> list[Device]:
        """One for each level of the target, the most portable first."""
        return list(map(self._device, find_targets(self.target, self.system)))

    def _device(self, target: Target) -> Device:
        if self.flush_denormals and not target.can_flush_denormals:
            raise OptionError(f"target {target.name} cannot flush denormals. Leave that out.")
        if self.package and not target.firmware:
            raise OptionError(
                "a package holds firmware. Add a target such as cortex-m4 or riscv32."
            )
        if target.gpu:
            return self._gpu(target)
        return _DEVICES[self.goal or ("memory" if target.firmware else "speed")](
            target, self.precision
        )

    def _gpu(self, target: Target) -> Device:
        given = {
            "goal='memory'": self.goal == "memory",
            "quantize='int8'": self.quantize == "int8",
            "pools": self.pools,
            "io_in_workspace": self.io_in_workspace,
        }
        for option in (name for name, is_given in given.items() if is_given):
            raise OptionError(f"{option} does not apply to a GPU. Leave it out.")
        return cuda.Cuda(target, self.precision)

    def _check_rewrites(self) -> None:
        if not (isinstance(self.rules, Sequence) and all(isinstance(x, Rule) for x in self.rules)):
            raise OptionError("rules must be a list of functions decorated with passes.rule(...).")
        if isinstance(self.disable, str) or not isinstance(self.disable, Collection):
            raise OptionError("disable must be a list of names, such as ['winograd'].")
        known = [*passes.OPTIONAL, *(each.name for each in (*passes.RULES, *self.rules))]
        for name in (name for name in self.disable if name not in known):
            problem = (
                "is a pass that every build needs"
                if name in [*passes.ALL]
                else "is no pass or rule"
            )
            raise OptionError(
                f"{name!r} {problem}. `tensorkiln passes` lists what can be turned off."
            )
        if self.rules and "simplify" in self.disable:
            raise OptionError("rules are applied by simplify. Leave that on, or give no rules.")


@dataclass(frozen=True, kw_only=True)
class Options(ImportOptions, BuildOptions):
    """Both kinds, and the one option that changes no file."""

    threads: int | None = None

    def __post_init__(self) -> None:
        ImportOptions.__post_init__(self)
        BuildOptions.__post_init__(self)
        thread_count(self.threads)


def _require_choice(option: str, given: object, choices: Sequence[str | None]) -> None:
    if given not in choices:
        *first, last = filter(None, choices)
        raise OptionError(f"there is no {option} {given!r}. Use {', '.join(first)} or {last}.")
