"""Runs that would go on for ever, or for long."""

import signal
import threading
import time

import numpy as np
import onnxruntime
import pytest

import tensorkiln
from tests.support import Net, normal

FOR_EVER = 2**40


def looping():
    """It draws in each trip, so it has a state that a stopped run must leave alone."""
    net = Net()

    def trip(_, going, total):
        return going, net.Add(total, net.RandomUniform(shape=[1], seed=1.0))

    start = np.zeros(1, "f")
    return net.model(net.Loop(net.input(1, "trips"), True, start, body=net.subgraph(3, trip)))


def value(results):
    return next(iter(results.values())).item()


@pytest.fixture
def interrupt():
    """Ctrl-C, 50 ms after each call, whatever the test runner has done with that signal."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    arguments = threading.get_ident(), signal.SIGINT
    yield lambda: threading.Timer(0.05, signal.pthread_kill, arguments).start()
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("options", [{}, {"executor": "vm"}, {"target": "generic"}], ids=str)
def test_ctrl_c_ends_a_loop_and_the_model_goes_on_as_before(interrupt, options):
    model = tensorkiln.compile(looping(), **options)
    first = value(model(3))
    model.reset()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            interrupt()
            model(FOR_EVER)
    assert value(model(3)) == first


@pytest.mark.parametrize("ort", [tensorkiln, onnxruntime], ids=["ours", "theirs"])
def test_terminate_stops_a_run_in_another_thread_and_all_later_ones(ort):
    session, options, errors = tensorkiln.InferenceSession(looping()), ort.RunOptions(), []

    def run(trips):
        try:
            session.run(None, {"trips": trips}, options)
        except tensorkiln.Error as error:
            errors.append(str(error))

    (thread := threading.Thread(target=run, args=[FOR_EVER], daemon=True)).start()
    time.sleep(0.1)
    options.terminate = True
    thread.join(30)
    run(1)
    options.terminate = False
    run(1)
    assert errors == ["the run was told to terminate."] * 2


@pytest.mark.parametrize("threads", [1, 3])
def test_one_long_kernel_is_stopped_between_its_tasks(threads):
    net = Net()
    x = net.input(normal(1, 1), shape=["n", 1])
    model = tensorkiln.compile(
        net.model(net.ReduceSum(net.Sin(net.Mul(x, net.Transpose(x))), [1])), threads=threads
    )
    assert len(model.report.kernels) == 1
    answers, sums = iter([False, True]), np.full((400_000, 1), np.nan, "f")
    with pytest.raises(tensorkiln.Error, match="terminate"):
        out = {model.outputs[0].name: sums}
        model.run({x: normal(len(sums), 1)}, out, should_stop=lambda: next(answers))
    assert 0 < np.isnan(sums).sum() < len(sums)
    assert value(model(np.ones((1, 1), "f"))) == pytest.approx(np.sin(1))
