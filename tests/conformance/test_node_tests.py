import re

import numpy as np
import pytest

import tensorkiln
from tests.conformance import expected_failures as failures
from tests.conformance.running import cases, check

pytestmark = pytest.mark.conformance
SHARES = 40


def entry_for(name, table):
    return next((table[each] for each in table if re.fullmatch(f"test_{each}", name)), None)


def check_as_listed(name, case):
    if words := entry_for(name, failures.REFUSED):
        with pytest.raises(tensorkiln.Error, match=words):
            check(case)
    elif oracle := entry_for(name, failures.DISPUTED):
        with pytest.raises(AssertionError):
            check(case)
        check(case, oracle)
    elif re.fullmatch(f"test_{failures.RANDOM}", name):
        (drawn,) = tensorkiln.onnx_backend.run_model(case.model, case.data_sets[0][0])
        (theirs,) = case.data_sets[0][1]
        assert (drawn.dtype, drawn.shape) == (theirs.dtype, theirs.shape) and np.isin(
            drawn, (0, 1)
        ).all()
    else:
        deciding = {"size"} if name == "test_affine_grid_3d_align_corners_expanded" else set()
        assert set(check(case)) <= {"axis", "axes", *deciding}


@pytest.mark.parametrize("share", range(SHARES))
def test_each_case_passes_or_fails_as_listed(share):
    for name in sorted(cases())[share::SHARES]:
        print(name)
        check_as_listed(name, cases()[name])


def test_the_list_has_not_grown():
    listed = {**failures.REFUSED, **failures.DISPUTED, failures.RANDOM: True}
    assert sum(bool(entry_for(name, listed)) for name in cases()) <= failures.COUNT
