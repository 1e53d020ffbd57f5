"""From a user's file to a compiled model. `build` shows every stage."""

from typing import Any

from tensorkiln.pipeline.build import Build
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime.bundle import Bundle
from tensorkiln.runtime.model import Model

__all__ = ["Options", "Stages", "bundle_of", "compile_with"]


def bundle_of(source: Any, options: Options, stages: Stages) -> Bundle:
    portable, *better = options.devices()
    first = Build(source, options, portable, stages)
    return first.with_levels(better) if better else first.bundle


def compile_with(source: Any, options: Options, stages: Stages) -> Model:
    """Every stage runs, whatever the cache holds."""
    return Model(bundle_of(source, options, stages), options.threads)
