import importlib.util
from pathlib import Path

import pytest

collect_ignore_glob = [] if importlib.util.find_spec("torch") else ["test_*.py"]


def pytest_ignore_collect(config):
    """Importing torch takes seconds, which the quick tests should not wait for."""
    return config.option.markexpr.startswith("not (") or None


def pytest_itemcollected(item):
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.frameworks)


@pytest.fixture(autouse=True)
def fresh_torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield
