import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tensorkiln import memory, ops, passes
from tensorkiln.codegen import scalars
from tensorkiln.cpu.emit import vectors
from tensorkiln.memory import liveness
from tensorkiln.targets import TARGETS
from tests.fuzzing.trial import Trial
from tests.support import add_rule, sparingly


@pytest.mark.parametrize("seed", sparingly(range(16), lambda seed: seed in (0, 3)))
def test_random_graphs_match_their_oracle(seed):
    assert Trial(seed, 12).failure() is None


def wrong_rewrite(monkeypatch):
    @passes.rule(ops.Map)
    def swap_a_difference(value):
        if value.op == ops.Map("sub") and isinstance(value.operands[1].op, ops.Broadcast):
            return ops.compute("add", *value.operands)
        return None

    add_rule(monkeypatch, "simplify", swap_a_difference)
    return "simplify", 2


def wrong_kernel(monkeypatch):
    monkeypatch.setitem(scalars._FLOAT, "max", "a < b ? a : b")
    spellings = vectors._BY_TYPE[np.dtype("f")]
    monkeypatch.setitem(spellings, "max", spellings["min"])
    for target in TARGETS.values():
        monkeypatch.delitem(target.optional_spellings, "max", raising=False)
    return "compiled code", 2


def wrong_planner(monkeypatch):
    """Any operand may be overwritten, and the checker does not object."""

    def overwritable(step, result):
        return [x for x in step.reads if x.nbytes == result.nbytes]

    monkeypatch.setattr(liveness, "_overwritable", overwritable)
    monkeypatch.setattr(memory, "check_plan", lambda program: None)
    return "compiled code", 8


@pytest.mark.thorough
@pytest.mark.parametrize("plant", [wrong_rewrite, wrong_kernel, wrong_planner])
def test_a_planted_fault_is_found_and_shrunk(monkeypatch, plant):
    stage, most_steps = plant(monkeypatch)
    trials = (Trial(seed, 12) for seed in range(40))
    trial, failure = next((x, failure) for x in trials if (failure := x.failure()))
    cut, failure = trial.shrunk(failure)
    assert failure.stage == stage and len(cut.walk()[1]) <= most_steps
    monkeypatch.undo()
    assert trial.failure(cut) is None


@pytest.mark.parametrize(
    ("seed", "count"), [(0, 120), pytest.param(120, 900, marks=pytest.mark.thorough)]
)
@pytest.mark.thorough
def test_only_our_errors_come_of_damaged_files_and_flags(seed, count):
    command = [sys.executable, "-m", "tests.fuzzing.mutations", str(seed), str(count)]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
