import json
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from functools import partial

import onnx
import pytest

import tensorkiln
from tensorkiln.base.dtypes import INT64
from tensorkiln.codegen.loop import Var
from tensorkiln.codegen.loop.statements import Assign
from tensorkiln.pipeline.build import Build
from tensorkiln.pipeline.records import Database, Trial
from tensorkiln.targets import find_target
from tensorkiln.tuning import tuner
from tensorkiln.tuning.search import Search
from tensorkiln.tuning.workloads import Workload
from tests.kernels.test_products import attention_sweep, dense_sweep
from tests.kernels.test_windows import SWEEPS
from tests.support import Net, assert_close, normal, run

TARGET = find_target("native")


def network(rows=300):
    net = Net()
    x = net.input(normal(300, 96), shape=[rows, 96])
    return net, net.model(
        net.Softmax(net.MatMul(net.Relu(net.MatMul(x, normal(96, 200))), normal(200, 96) / 90))
    )


def rows_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT key, schedule, accepted, problem FROM trials").fetchall()


def limit_search(monkeypatch, schedules):
    monkeypatch.setattr(Search, "_neighbours", lambda search: iter(schedules))


@pytest.mark.parametrize("rows", [300, "n"])
@pytest.mark.thorough
def test_every_record_is_found_under_every_executor(tmp_path, monkeypatch, rows):
    (net, proto), path = network(rows), tmp_path / "a file?.db"
    limit_search(monkeypatch, [{"fewer_tile_rows": 1, "task_elements": 50}])
    tuned = tensorkiln.tune(proto, path, inputs=net.feeds, threads=1)
    assert [(each.trials, each.dropped) for each in tuned] == [(1, 0)] * 3
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE trials SET accepted = 1")
    plain = tensorkiln.compile(proto)
    for executor in ["aot", "vm", *["graph"] * (rows == 300)]:
        model = tensorkiln.compile(proto, tuning=path, executor=executor)
        assert (model.report.tuning_hits, model.report.tuning_misses) == (3, 0)
        assert {each.key for each in model.report.kernels} == {row[0] for row in rows_of(path)}
        assert run(model, net.feeds)[0].tobytes() == run(plain, net.feeds)[0].tobytes()
    sources = (tensorkiln.compile(proto, tuning=x, library="source") for x in (None, path))
    assert len({x._instance.bundle.files["model.c"] for x in sources}) == 2
    other = tensorkiln.compile(proto, tuning=path, target="generic").report
    assert (other.tuning_hits, other.tuning_misses) == (0, 3)


@pytest.mark.thorough
def test_only_a_candidate_that_is_right_and_faster_is_accepted(tmp_path, monkeypatch):
    def delayed(kernel, text):
        """The text gets into the C as a part of a name."""
        planted = Assign(Var(INT64, 1, f"{text} task"), Var(INT64, 1, "task"))
        return replace(kernel, body=(planted, *kernel.body))

    def kernel(workload, schedule):
        return delayed(plain[workload], list(planted.values())[schedule["planted"]])

    def extract(*arguments, real=tuner.extract):
        (found,) = real(*arguments)
        slowed = replace(
            found, call=replace(found.call, kernel=delayed(found.call.kernel, wait % 1))
        )
        plain[slowed] = found.call.kernel
        return [slowed]

    wait, plain, net = "for (volatile int n = 0; n < 300000 * %d; n++) continue;", {}, Net()
    planted = {
        "it crashed": "__builtin_trap();",
        "it hung": "for (volatile int n = 1; n;) continue;",
        "its result is wrong": "return 0;",
        "the C compiler": "not C",
        "slower": wait % 10,
        "faster": wait % 0,
    }
    monkeypatch.setattr(tuner, "extract", extract)
    monkeypatch.setattr(Workload, "kernel", kernel)
    limit_search(monkeypatch, [{"planted": at} for at in range(len(planted))])
    (tuned,) = tensorkiln.tune(
        net.model(net.Neg(net.input(normal(9)))), tmp_path / "db", budget=600
    )
    assert (tuned.trials, tuned.dropped, tuned.schedule) == (6, 4, {"planted": 5})
    for name, (_, _, accepted, problem) in zip(planted, sorted(rows_of(tmp_path / "db"))):
        assert accepted == (name == "faster")
        assert problem is None if name in ("slower", "faster") else name in problem


@pytest.mark.thorough
def test_two_tuners_share_a_database_and_a_killed_one_loses_nothing(tmp_path):
    onnx.save(network()[1], tmp_path / "net.onnx")
    command = [sys.executable, "-m", "tensorkiln", "tune", "net.onnx", "--threads", "1"]
    path = tmp_path / "net.tuning"
    # A shell's background job inherits that interrupts are ignored.
    interruptible = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    tuners = [
        subprocess.Popen([*command, "--budget", "1h"], cwd=tmp_path, preexec_fn=interruptible)
        for _ in range(2)
    ]
    kept = []
    while len(kept) < 2 and all(each.poll() is None for each in tuners):
        time.sleep(0.1)
        kept = rows_of(path) if path.exists() and path.stat().st_size else []
    for each, how in zip(tuners, (signal.SIGKILL, signal.SIGINT)):
        each.send_signal(how)
    assert [each.wait(60) for each in tuners] == [-signal.SIGKILL, 130]
    before = {row[:2] for row in rows_of(path)}
    resumed = subprocess.check_output([*command, "--budget", "0.5s", "--json"], cwd=tmp_path)
    assert {row[:2] for row in kept} <= before < {row[:2] for row in rows_of(path)}
    assert sum(each["trials"] for each in json.loads(resumed)["workloads"]) == len(rows_of(path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: b"years of notes" * 99, "not a database"),
        (lambda data: data[:68] + b"else" + data[72:], "not a tuning database"),
        (lambda data: data[:63] + b"\2" + data[64:], "version 2"),
        (lambda data: data[:4096] + bytes(len(data) - 4096), "damaged|malformed"),
    ],
)
def test_a_damaged_or_foreign_database_is_refused_and_kept(tmp_path, change, message):
    with Database.open(path := tmp_path / "db", create=True) as database:
        database.add(TARGET.name, "key", Trial({"run": 4}, 0.5, True), "cpu", 1)
    path.write_bytes(data := change(path.read_bytes()))
    proto = network()[1]
    for attempt in (
        lambda: tensorkiln.tune(proto, path),
        lambda: tensorkiln.compile(proto, tuning=path),
    ):
        with pytest.raises(tensorkiln.Error, match=message):
            attempt()
    assert path.read_bytes() == data
    with pytest.raises(tensorkiln.Error, match="cannot use"):
        tensorkiln.compile(proto, tuning=tmp_path / "absent")
    assert not (tmp_path / "absent").exists()


class Everywhere(dict):
    def get(self, key, default=None):
        return self["all"]


@pytest.mark.thorough
@pytest.mark.parametrize(("percent", "fewer", "others"), [(25, 2, 0), (400, 1, 1)])
def test_the_far_ends_of_every_choice_are_right(monkeypatch, percent, fewer, others):
    schedule = dict.fromkeys(
        ["block_rows", "panel_depth", "band_lines", "block_tiles", "task_elements"], percent
    )
    schedule |= {
        "fewer_tile_rows": fewer,
        "prefetch": others,
        "run": [4, 14][others],
        "streams": [1, 6][others],
    }
    monkeypatch.setattr(Build, "_tuned_schedules", lambda build: Everywhere(all=schedule))
    for net, outputs, expected in (
        dense_sweep(TARGET),
        attention_sweep(),
        *(x(TARGET) for x in SWEEPS),
    ):
        assert_close(net.run(*outputs), expected, 2e-5)
