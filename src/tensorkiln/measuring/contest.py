"""Times a model beside another runtime, and compares their results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.frontends.exported import Program
from tensorkiln.frontends.onnx import Source
from tensorkiln.measuring.rivals import difference, open_rival, rival_inputs
from tensorkiln.measuring.turns import Comparison, compare
from tensorkiln.pipeline.options import Options
from tensorkiln.runtime import Model
from tensorkiln.runtime.model import flattened, unflattened
from tensorkiln.targets import find_target

_SECONDS_PER_TURN = 0.4
_FEWEST_TURNS = 3


@dataclass(frozen=True)
class Contest:
    rival: str
    difference: float
    """The largest between the outputs."""
    seconds: Comparison


def contest(
    model: Model,
    source: Source | Program,
    options: Options,
    feeds: Mapping[str, Array],
    rival: str,
    seconds: float,
) -> Contest:
    given, own = rival_inputs(model, feeds, options), unflattened(model, feeds, model.inputs)
    oracle = open_rival(rival, source, 1, True, options.outputs)
    ours, theirs = (flattened(model, x, model.outputs) for x in (model.run(own), oracle(given)))
    error = max(difference(np.asarray(ours[name]), np.asarray(theirs[name])) for name in ours)
    run = open_rival(rival, source, model.threads, False, options.outputs)
    turns = max(round(seconds / _SECONDS_PER_TURN), _FEWEST_TURNS)
    name = f"{rival} on the CPU" if find_target(model.target).gpu else rival
    return Contest(name, error, compare(partial(model.run, own), partial(run, given), turns))
