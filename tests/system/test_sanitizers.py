"""Generated C and the thread pool under sanitizers. The harness poisons the workspace, and gives
each tensor an allocation of exactly its size."""

import pytest

import tensorkiln
from tensorkiln.toolchain import find_compiler
from tests.fuzzing.trial import TOLERANCE, Trial
from tests.kernels.test_products import attention_sweep
from tests.support import RUNNABLE, assert_close
from tests.system.test_toolchains import cases, decoder_cases, quantised_cases, through_harness

pytestmark = pytest.mark.toolchains
TARGET = RUNNABLE[0]


def builds(is_whole):
    for net, outputs, *rest in cases(TARGET) if is_whole else [attention_sweep()]:
        yield tensorkiln.compile(net.model(*outputs), library="source"), net.feeds, *rest
    yield from quantised_cases(TARGET)
    yield from () if is_whole else decoder_cases(TARGET)
    for trial in (Trial(seed, 10) for seed in (1, 2, 7)):
        data, feeds = trial.grower.serialise(trial.cut)
        model = tensorkiln.compile(data, library="source")
        yield model, feeds, trial.grower.oracle(data, feeds), 10 * TOLERANCE


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_sanitizers_find_nothing(tmp_path, monkeypatch, cc, sanitizers):
    monkeypatch.setenv("CC", cc)
    flags = *find_compiler(TARGET).flags, "-O1", "-fno-sanitize-recover=all"
    command, fixed_addresses = [cc, *flags, f"-fsanitize={sanitizers}"], ["setarch", "-R"]
    for model, feeds, expected, *tolerance in builds((cc == "gcc") == (sanitizers != "thread")):
        results = through_harness(tmp_path, model, feeds, expected, command, fixed_addresses)
        assert_close(results, expected, *tolerance)
