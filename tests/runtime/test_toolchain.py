import importlib.util
import shutil

import pytest

import tensorkiln
from tests.support import Net, assert_close, normal


def scaled(seed=0, **options):
    net = Net()
    model = tensorkiln.compile(
        net.model(net.Mul(net.input(normal(9)), normal(9, seed=seed))), **options
    )
    assert_close(model(normal(9)).values(), [normal(9) * normal(9, seed=seed)])


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Counts how often the C compiler makes a library."""
    wrapper, log = tmp_path / "my cc", tmp_path / "log"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> "{log}"\nexec {shutil.which("cc")} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("CC", str(wrapper))
    monkeypatch.setenv("TENSORKILN_CACHE", str(tmp_path / "cache"))
    return lambda: log.read_text().count("-shared")


def test_other_weights_reuse_the_library_and_another_target_does_not(builds):
    scaled(0), scaled(1)
    assert builds() == 1
    scaled(target="generic")
    assert builds() == 2


def test_a_damaged_cache_entry_is_built_again(builds, tmp_path):
    scaled()
    (entry,) = (tmp_path / "cache" / "libraries").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1000])
    scaled(), scaled()
    assert builds() == 2


def test_a_cache_that_cannot_be_written_is_done_without(builds, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    scaled(), scaled()
    assert builds() == 2


@pytest.mark.parametrize(
    ("environment", "message"),
    [
        ({"CC": "", "PATH": ""}, "no C compiler .*pip install ziglang"),
        ({"CC": "no-such-cc -O2"}, "CC is 'no-such-cc -O2', which is not a program"),
        ({"CC": "cc --no-such-flag"}, "(?s)failed for target.*no-such-flag"),
        ({"CC": "true"}, "failed for target"),
    ],
)
def test_a_missing_or_broken_compiler_is_explained(monkeypatch, environment, message):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(tensorkiln.Error, match=message):
        scaled()
