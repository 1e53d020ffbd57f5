"""The options of `tensorkiln.compile`, checked."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from numpy.typing import ArrayLike

from tensorkiln import passes
from tensorkiln.emit import Settings
from tensorkiln.emit.names import model_name
from tensorkiln.errors import OptionError
from tensorkiln.frontends.tflite.quantisation import ROUNDINGS
from tensorkiln.graph import Rule
from tensorkiln.graph.signature import Dims, Shapes
from tensorkiln.memory import MemoryPool, OwnPlanner, Policy
from tensorkiln.offload import Backend, find_backends
from tensorkiln.pipeline.order import Recipe
from tensorkiln.pipeline.records import Database
from tensorkiln.runtime.model import checked_seed, thread_count
from tensorkiln.targets import Target, find_targets

_CHOICES: dict[str, Sequence[str | None]] = {
    "executor": ("aot", "graph", "vm"),
    "goal": (None, "speed", "memory"),
    "rounding": (None, *ROUNDINGS),
    "library": ("shared", "static", "source"),
}


@dataclass(frozen=True)
class Options:
    shapes: Shapes | None = None
    dims: Dims | None = None
    constants: Mapping[str, ArrayLike] | None = None
    freeze_params: bool | None = None
    target: str | Sequence[str] = "native"
    executor: str = "aot"
    threads: int | None = None
    name: str | None = None
    disable: Collection[str] = ()
    rules: Sequence[Rule] = ()
    goal: str | None = None
    pools: Sequence[MemoryPool | Mapping[str, Any]] = ()
    planner: str | OwnPlanner = "hill_climb"
    io_in_workspace: bool = False
    rounding: str | None = None
    outputs: Sequence[str] | None = None
    system: str | None = None
    library: str = "shared"
    embed_weights: bool = False
    offload: str | Backend | Sequence[str | Backend] = ()
    tuning: str | os.PathLike[str] | None = None
    seed: int | None = None
    flush_denormals: bool = False

    def __post_init__(self) -> None:
        for option in ("shapes", "dims", "constants"):
            if not isinstance(getattr(self, option), Mapping | None):
                raise OptionError(f"{option} must be a dict with names as keys.")
        for option, choices in _CHOICES.items():
            if (given := getattr(self, option)) not in choices:
                *first, last = filter(None, choices)
                raise OptionError(
                    f"there is no {option} {given!r}. Use {', '.join(first)} or {last}."
                )
        if self.name is not None and (usable := model_name(str(self.name))) != self.name:
            raise OptionError(
                f"name {self.name!r} must be a short C name in lower case that the system's "
                f"headers and functions do not use, such as {usable!r}."
            )
        thread_count(self.threads)
        checked_seed(self.seed)
        self._check_rewrites()

    @property
    def keeps_parameters(self) -> bool:
        return self.freeze_params is not None and not self.freeze_params

    def recipes(self) -> list[Recipe]:
        """One for each target, the most portable first."""
        return list(map(self._recipe, find_targets(self.target, self.system)))

    def _recipe(self, target: Target) -> Recipe:
        if self.goal:
            target = replace(target, saves_memory=self.goal == "memory")
        if self.flush_denormals and not target.can_flush_denormals:
            raise OptionError(f"target {target.name} cannot flush denormals. Leave that out.")
        schedules = None
        if self.tuning is not None:
            with Database.open(self.tuning) as database:
                schedules = database.schedules(target.name)
        alignment = 8 if target.saves_memory else 64
        return Recipe(
            target,
            self.executor,
            self.rules,
            find_backends(self.offload),
            schedules,
            Policy.of(self.pools, self.planner, self.io_in_workspace, alignment),
            self.library,
            Settings(bool(self.embed_weights), bool(self.flush_denormals), checked_seed(self.seed)),
        )

    def _check_rewrites(self) -> None:
        if not (isinstance(self.rules, Sequence) and all(isinstance(x, Rule) for x in self.rules)):
            raise OptionError("rules must be a list of functions decorated with passes.rule(...).")
        if isinstance(self.disable, str) or not isinstance(self.disable, Collection):
            raise OptionError("disable must be a list of names, such as ['winograd'].")
        known = [*passes.OPTIONAL, *(each.name for each in (*passes.RULES, *self.rules))]
        for name in (name for name in self.disable if name not in known):
            raise OptionError(f"{name!r} is no pass or rule. `tensorkiln passes` lists them.")
        if self.rules and "simplify" in self.disable:
            raise OptionError("rules are applied by simplify. Leave that on, or give no rules.")
