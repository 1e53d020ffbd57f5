"""The nodes of a Ray cluster as workers."""

import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from urllib.parse import urlsplit

from tensorkiln.base import host
from tensorkiln.errors import OptionError, optional_module, summary
from tensorkiln.tuning.measuring import Job, Outcome
from tensorkiln.tuning.worker import Worker, WorkerLost

_PATIENCE_SECONDS = 60


@contextmanager
def ray_workers(address: str, threads: int) -> Iterator[list[Callable[[Job], Outcome]]]:
    """One for each node that has this machine's CPU. A connection that exists is used as it is."""
    ray = optional_module("ray", "ray")
    with ExitStack() as stack:
        if not ray.is_initialized():
            _connect(ray, address)
            stack.callback(ray.shutdown)
        nodes = [x for x in ray.nodes() if x["Alive"] and x["Resources"].get("CPU", 0) >= threads]
        probes = [_on(ray, node, _cpu_type, 0).remote() for node in nodes]
        ready, _ = (
            ray.wait(probes, num_returns=len(probes), timeout=_PATIENCE_SECONDS)
            if probes
            else ([], [])
        )
        alike = [
            node for node, probe in zip(nodes, probes) if probe in ready and _is_alike(ray, probe)
        ]
        if not alike:
            raise OptionError(
                f"no node at {address} has tensorkiln, {threads} CPUs, and this machine's type of "
                f"CPU ({host.cpu_name()}). Tune from a machine that is like the nodes."
            )
        yield [partial(_measure_on, ray, node) for node in alike]


def _connect(ray: Any, address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        if (place := urlsplit(address if "://" in address else f"//{address}")).port:
            socket.create_connection((place.hostname, place.port), timeout=10).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise OptionError(
            f"cannot reach Ray at {address} ({summary(error)}). Start it with `ray start --head`."
        ) from error


def _on(ray: Any, node: dict[str, Any], function: Callable[..., Any], cpus: float) -> Any:
    there = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], False)
    return ray.remote(num_cpus=cpus, scheduling_strategy=there, max_retries=0)(function)


def _is_alike(ray: Any, probe: Any) -> bool:
    try:
        return bool(ray.get(probe) == _cpu_type())
    except ray.exceptions.RayError:
        return False


def _measure_on(ray: Any, node: dict[str, Any], job: Job) -> Outcome:
    """It reserves the whole node, so that nothing else of Ray's runs beside it."""
    try:
        outcome: Outcome = ray.get(_on(ray, node, _measure, node["Resources"]["CPU"]).remote(job))
    except ray.exceptions.RayError as error:
        raise WorkerLost(f"node {node['NodeManagerAddress']} failed ({summary(error)})") from error
    return outcome


def _cpu_type() -> tuple[str, frozenset[str]]:
    return host.cpu_name(), host.features()


def _measure(job: Job) -> Outcome:
    return _local_worker()(job)


@cache
def _local_worker() -> Worker:
    return Worker()
