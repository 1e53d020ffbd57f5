"""From a command's MODEL argument to a model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from tensorkiln.cli.display import stage_progress
from tensorkiln.errors import OptionError
from tensorkiln.frontends.exported import Exported
from tensorkiln.frontends.formats import exported
from tensorkiln.pipeline.api import compile_with
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime import Model, load
from tensorkiln.runtime.loading import is_saved_model


def compiled(source: Any, options: Options, dump: Path | None) -> Model:
    with stage_progress() as show:
        return compile_with(source, options, Stages(dump, show))


def opened(source: str, options: Options, dump: Path | None) -> Model:
    if not is_saved_model(source):
        return compiled(source, options, dump)
    require_no_flags(source, replace(options, seed=None), dump)
    return load(source, threads=options.threads, seed=options.seed)


def require_no_flags(source: str, options: Options, *others: object) -> None:
    if options.constants or replace(options, threads=None) != Options() or any(others):
        raise OptionError(
            f"{source} is compiled already. Give these flags to `tensorkiln compile`."
        )


def model_file(source: str) -> Exported:
    if is_saved_model(source):
        raise OptionError(f"{source} is compiled already. Give the file that it was made from.")
    return exported(source)
