"""Where a run's time goes, set against what the machine can do."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tensorkiln import ops
from tensorkiln.base.dtypes import Array
from tensorkiln.graph import Graph
from tensorkiln.measuring import machine
from tensorkiln.measuring.watching import Pending, WatchedBuild
from tensorkiln.runtime.model import clock_of
from tensorkiln.workbench import costs

Run = TypeVar("Run")
_FEWEST_RUNS, _MOST_RUNS = 3, 200
_NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class CallProfile:
    number: int
    kernel: str
    nodes: tuple[str, ...]
    result: str
    runs: int
    """How often it runs in one run of the model."""
    seconds: float
    """For all of these: the median over the model's runs."""
    gflops: float
    gigabytes_per_second: float


@dataclass(frozen=True)
class Profile:
    machine: str
    threads: int
    inputs: dict[str, list[int]]
    peak_gflops: float
    peak_gigabytes_per_second: float
    """Of reading memory. What stays in a cache can be faster."""
    seconds: float
    calls: list[CallProfile]
    data_dependent: list[str]
    """The nodes whose time, or that of what follows them, depends on the values of the inputs."""


@dataclass(frozen=True)
class Event:
    call: Pending
    start: float
    seconds: float


def timed_runs(
    build: WatchedBuild, feeds: Mapping[str, Array], seconds: float
) -> list[list[Event]]:
    clock = clock_of(build.model)

    def run() -> list[Event]:
        def visit(call: Pending) -> None:
            start = clock()
            call.run()
            events.append(Event(call, start, clock() - start))

        events: list[Event] = []
        build.run(feeds, visit)
        return events

    return repeated(run, seconds)


def repeated(run: Callable[[], Run], seconds: float) -> list[Run]:
    """The first run pages the weights in, and is left out."""
    runs, end = list[Run](), time.perf_counter() + seconds
    while len(runs) <= _FEWEST_RUNS or (time.perf_counter() < end and len(runs) < _MOST_RUNS):
        runs.append(run())
    return runs[1:]


def profile(build: WatchedBuild, feeds: Mapping[str, Array], runs: list[list[Event]]) -> Profile:
    totals: defaultdict[int, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    for at, events in enumerate(runs):
        for event in events:
            totals[event.call.number][at] += event.seconds
    occasions: defaultdict[int, list[Pending]] = defaultdict(list)
    for event in runs[-1]:
        occasions[event.call.number].append(event.call)
    calls = [
        _summary(each, statistics.median(totals[number])) for number, each in occasions.items()
    ]
    threads, is_gpu = build.model.threads, bool(build.device.target.gpu)
    limits = machine.gpu_limits() if is_gpu else machine.cpu_limits(threads)
    return Profile(
        machine=limits.name,
        threads=threads,
        inputs={name: list(array.shape) for name, array in feeds.items()},
        peak_gflops=limits.gflops,
        peak_gigabytes_per_second=limits.gigabytes_per_second,
        seconds=sum(call.seconds for call in calls),
        calls=calls,
        data_dependent=_data_dependent(build.graph, calls),
    )


def chrome_trace(calls: Iterable[tuple[str, float, Sequence[str]]]) -> dict[str, Any]:
    """From each call's kernel, seconds and nodes. The time between the calls is left out."""
    entries, now = [], 0.0
    for name, seconds, nodes in calls:
        place = {"ph": "X", "pid": 0, "tid": 0, "ts": now, "dur": seconds * 1e6}
        entries.append({"name": name, **place, "args": {"nodes": nodes}})
        now += seconds * 1e6
    return {"traceEvents": entries, "displayTimeUnit": "ms"}


def _data_dependent(graph: Graph, calls: list[CallProfile]) -> list[str]:
    """Indices decide what is in the cache, which matters only where looking up takes long."""
    total = sum(call.seconds for call in calls)
    deciding, looking_up = [], []
    for node in graph.all_nodes():
        match node.op:
            case ops.Bind() | ops.Cond() | ops.Loop(exits_early=True) | ops.Sort() | ops.Suppress():
                deciding.append(node.origin)
            case ops.Gather(is_inside=False) | ops.Scatter() | ops.Sample():
                if not all(map(ops.is_known, node.operands[1:])):
                    looking_up.append(node.origin)
    spent = sum(call.seconds for call in calls if not set(call.nodes).isdisjoint(looking_up))
    found = deciding + looking_up * (spent > _NOTABLE_SHARE * total)
    return list(dict.fromkeys(filter(None, found)))


def _summary(occasions: list[Pending], seconds: float) -> CallProfile:
    bodies = {tuple(each.sizes): each for each in occasions}
    found = {
        sizes: (costs.operations(x.body()), costs.traffic(x.body())) for sizes, x in bodies.items()
    }
    operations, traffic = map(sum, zip(*(found[tuple(each.sizes)] for each in occasions)))
    last = occasions[-1]
    return CallProfile(
        last.number,
        last.call.name,
        last.call.source.origins,
        str(last.body().outputs[0].type),
        len(occasions),
        seconds,
        operations / seconds / 1e9,
        traffic / seconds / 1e9,
    )
