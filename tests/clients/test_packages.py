"""Packages that import ONNX Runtime, unmodified."""

import numpy as np
import pytest

from bench import clients

pytestmark = pytest.mark.models


@pytest.mark.parametrize("name", clients.NAMES)
def test_a_package_gives_what_it_does_with_the_real_runtime(name):
    ours, theirs = (clients.launch(name, is_ours)[0] for is_ours in (True, False))
    assert len(theirs) and all(each.size for each in map(np.asarray, theirs))
    clients.check(ours, theirs)
