import pytest

from tensorkiln import targets
from tests.cuda.emulation import HERE, Emulator, has_card


def pytest_itemcollected(item):
    if item.path.is_relative_to(HERE):
        item.add_marker(pytest.mark.cuda)


@pytest.fixture(scope="session")
def emulator_if_needed(tmp_path_factory):
    return None if has_card() else Emulator(tmp_path_factory.mktemp("emulator"))


@pytest.fixture(autouse=True)
def the_gpu_is_the_default_target(emulator_if_needed, monkeypatch):
    find = targets.find_target
    monkeypatch.setattr(targets, "find_target", lambda x: find("cuda" if x == "native" else x))
    if emulator_if_needed:
        emulator_if_needed.install(monkeypatch)


@pytest.fixture
def emulator(emulator_if_needed, monkeypatch):
    """For tests that look into the driver, or change what it reports."""
    if not emulator_if_needed:
        pytest.skip("this looks into the emulated driver")
    gpu = emulator_if_needed.gpu
    for setting in ("capability", "memory", "cards", "backwards"):
        monkeypatch.setattr(gpu, setting, getattr(gpu, setting))
    return emulator_if_needed


@pytest.fixture
def in_both_orders(emulator_if_needed, monkeypatch):
    """Runs a model twice. The second time, emulated blocks, warps and lanes go backwards."""

    def run(model, feeds):
        first = list(model.run(feeds).values())
        with monkeypatch.context() as patch:
            if emulator_if_needed:
                patch.setattr(emulator_if_needed.gpu, "backwards", 1)
            second = list(model.run(feeds).values())
        assert [x.tobytes() for x in first] == [x.tobytes() for x in second]
        return first

    return run
