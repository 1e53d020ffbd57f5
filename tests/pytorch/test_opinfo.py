"""A seeded sample. `python -m tests.pytorch` runs all of it."""

import random
import re
from pathlib import Path

import pytest

from tensorkiln.frontends.pytorch.registry import CONVERTERS
from tests.pytorch.opinfo import OPERATORS, judge

PAGE = (Path(__file__).parents[2] / "docs" / "pytorch-operators.md").read_text()
SUPPORTED = sorted(
    OPERATORS.keys() - set(re.findall(r"`(\S+)`", PAGE.partition("are refused:")[2]))
)


@pytest.mark.parametrize("name", random.Random(0).sample(SUPPORTED, 40))
def test_an_operator_that_the_manual_does_not_list_gives_pytorchs_results(name):
    verdict = judge(name, 3)
    assert not verdict.wrong and not verdict.refused


def test_a_wrong_converter_shows(monkeypatch):
    monkeypatch.setitem(CONVERTERS, "fmod", CONVERTERS["remainder"])
    assert judge("fmod", 2).wrong
