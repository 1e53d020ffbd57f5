"""From a command's MODEL argument to a model."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tensorkiln.caching.builds import built_once
from tensorkiln.cli.display import stage_progress
from tensorkiln.errors import OptionError
from tensorkiln.frontends.exported import Exported
from tensorkiln.frontends.formats import exported
from tensorkiln.locating import found
from tensorkiln.measuring.rivals import RIVALS
from tensorkiln.pipeline import bundle_of
from tensorkiln.pipeline.options import Options
from tensorkiln.pipeline.stages import Stages
from tensorkiln.runtime import Model, load
from tensorkiln.runtime.loading import is_saved_model


def compiled(source: Any, options: Options, dump: Path | None) -> Model:
    source = found(source)
    with stage_progress() as show:
        build = partial(bundle_of, source, options, Stages(dump, show))
        return Model(build() if dump else built_once(source, vars(options), build), options.threads)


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


def original(saved: str, against: str | None) -> Exported:
    """The file that a saved model was made from: the one that is named, or its namesake."""
    if against and against not in RIVALS:
        return model_file(against)
    folder = Path(saved).resolve()
    beside = (folder.parent / (folder.stem + each) for each in (".onnx", ".tflite", ".pt2"))
    if not (file := next(filter(Path.is_file, beside), None)):
        raise OptionError(f"name the file that {saved} was made from, as in --against model.onnx.")
    return exported(file)
