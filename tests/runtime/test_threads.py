"""The pool in someone's process. Each case has a process of its own, and a time limit."""

import os
import subprocess
import sys
import textwrap

import pytest

import tensorkiln
from tensorkiln.base import host
from tensorkiln.runtime.model import thread_count
from tests.support import Net, normal

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")

PRELUDE = """
import ctypes, gc, os, sys, time, weakref, numpy as np, tensorkiln
x = np.random.default_rng(0).standard_normal((128, 256)).astype("f")
load = lambda threads=2: tensorkiln.load(sys.argv[1], threads=threads)
result = lambda model: model(x)["t0_0"].tobytes()
thread_count = lambda: len(os.listdir("/proc/self/task"))
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    net, folder = Net(), tmp_path_factory.mktemp("threads") / "m"
    tensorkiln.compile(net.model(net.MatMul(net.input(normal(128, 256)), normal(256, 256)))).save(
        folder
    )
    command = [sys.executable, "-W", "ignore", "-c"]
    return lambda text: subprocess.run(
        [*command, PRELUDE + textwrap.dedent(text), folder], check=True, timeout=60
    )


def test_a_forked_child_gets_threads_of_its_own(script):
    script("""
        model = load()
        expected = result(model)
        for uses_it in (True, False):
            if not (child := os.fork()):
                assert not uses_it or (result(model) == expected and thread_count() == 2)
                del model
                gc.collect()
                sys.exit(0)
            assert os.waitpid(child, 0)[1] == 0
        assert result(model) == expected
    """)


def test_unloading_ends_the_threads_and_frees_the_library(script):
    script("""
        before = thread_count()
        for _ in range(200):
            model = load(3)
            result(model)
            assert thread_count() >= before + 2
            state = weakref.ref(model._instance.library.workers)
            del model
            assert state() is None
        time.sleep(0.1)
        assert thread_count() == before
        assert "libmodel" not in open("/proc/self/maps").read()
    """)


def test_the_pool_is_not_freed_under_its_workers_at_exit(script):
    script("""
        model = load()
        result(model)
        fail = eval("lambda _: leave(1)", {"leave": os._exit})
        watch = weakref.ref(model._instance.library.workers, fail)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(watch))
    """)


def test_idle_workers_sleep_and_wake(script):
    script("""
        model = load()
        expected = result(model)
        time.sleep(0.5)
        start = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - start < 0.1
        assert result(model) == expected
    """)


def test_the_default_count_follows_the_affinity_mask(script):
    script("""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert load(None).threads == 1
        assert result(load(16)) == result(load(None))
    """)


def test_a_child_does_not_wait_for_a_lock_that_was_held_at_the_fork(script):
    script("""
        model = load()
        with model._lock:
            if not (child := os.fork()):
                model.reset()
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)


def test_callers_at_once_share_one_set_of_workers(script):
    script("""
        import pickle
        from concurrent.futures import ThreadPoolExecutor
        call = lambda model, n: model(x * n)["t0_0"].tobytes()
        alone = load(1)
        expected, before = [call(alone, n) for n in range(12)], thread_count()
        model = pickle.loads(pickle.dumps(load(4)))
        with ThreadPoolExecutor(12) as pool:
            assert list(pool.map(call, [model] * 480, [*range(12)] * 40)) == expected * 40
        time.sleep(0.1)
        assert thread_count() == before + 3
    """)


def test_a_loaded_model_holds_no_descriptor_and_a_mapped_one_holds_one(script):
    script("""
        descriptors = lambda: len(os.listdir("/proc/self/fd"))
        before, models = descriptors(), [load() for _ in range(20)]
        assert descriptors() == before
        mapped = tensorkiln.load(sys.argv[1], map_weights=True)
        assert result(mapped) == result(models[0]) and descriptors() == before + 1
        assert "model.weights" in open("/proc/self/maps").read()
    """)


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "3000 1000"}, [3]),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/name",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            [0],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_the_default_count_follows_a_containers_quota(tmp_path, monkeypatch, groups, files, quotas):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{a}": b for a, b in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(host.cpu_quotas(tmp_path)) == quotas
    monkeypatch.setattr(host, "cpu_quotas", lambda root: quotas)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(48))
    assert thread_count(None) == (max(quotas[0], 1) if quotas else 48)
