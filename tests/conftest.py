import ctypes
import os
import sys

import pytest
from hypothesis import settings

from tensorkiln.caching import builds

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


if sys.platform == "linux":
    # Fresh memory from malloc is all ones, so that a read of what was never written gives NaN.
    M_PERTURB = -6
    ctypes.CDLL(None).mallopt(M_PERTURB, 0x100)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TENSORKILN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def every_build_is_made(request, monkeypatch):
    """Tests change the compiler and look at its stages, so most need every build made."""
    if not request.node.get_closest_marker("recalls"):
        monkeypatch.setattr(builds, "build_key", lambda *_: None)
