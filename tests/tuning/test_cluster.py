"""On a real Ray cluster of two nodes, which stays on the loopback interface."""

import socket
from contextlib import contextmanager

import numpy as np
import pytest

import tensorkiln
from tensorkiln.base import host
from tensorkiln.tuning import tuner
from tests.support import assert_close, normal, onnx_runtime
from tests.tuning.test_tuner import limit_search, network, rows_of

pytestmark = pytest.mark.frameworks

NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}


@pytest.fixture(autouse=True)
def only_loopback(tmp_path, monkeypatch):
    """Without a file of settings at home, Ray would ask the clouds where it runs."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


@pytest.fixture
def cluster():
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    yield cluster
    cluster.shutdown()


def test_tuning_goes_on_when_a_node_is_lost(cluster, tmp_path, monkeypatch):
    """The second node joins after we have connected, so that we do not depend on it."""
    import ray

    def record(campaign, *arguments, real=tuner._Campaign._record):
        real(campaign, *arguments)
        for node in list(cluster.worker_nodes):
            cluster.remove_node(node)

    def workers(*arguments, real=tuner.ray_workers):
        with real(*arguments) as found:
            counts.append(len(found))
            yield found

    counts, (_, proto) = [], network()
    limit_search(monkeypatch, [{"fewer_tile_rows": n, "task_elements": 25 * n} for n in (1, 2)])
    monkeypatch.setattr(tuner._Campaign, "_record", record)
    monkeypatch.setattr(tuner, "ray_workers", contextmanager(workers))
    with ray.init(cluster.address):
        cluster.add_node(**NODE)
        tuned = tensorkiln.tune(proto, tmp_path / "db", ray=cluster.address, threads=1, budget=300)
    assert counts == [2] and [(x.trials, x.dropped) for x in tuned] == [(2, 0)] * 3
    assert len(rows_of(tmp_path / "db")) == 6
    monkeypatch.setattr(host, "cpu_name", lambda: "another")
    with pytest.raises(tensorkiln.Error, match="type of CPU"):
        tensorkiln.tune(proto, tmp_path / "db", ray=cluster.address, threads=1)


def test_ray_data_runs_a_saved_model(cluster, tmp_path):
    import ray

    from examples import ray_batches

    (_, proto), rows = network("n"), normal(100, 96)
    tensorkiln.compile(proto).save(tmp_path / "model")
    ray.cloudpickle.register_pickle_by_value(ray_batches)
    cluster.add_node(**NODE)
    with ray.init(cluster.address):
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        results = ray_batches.predict(tmp_path / "model", {"x0": rows}, actors=1).take_all()
    assert_close(
        [np.stack([x[proto.graph.output[0].name] for x in results])],
        onnx_runtime(proto, {"x0": rows}),
    )


def test_an_address_where_nothing_listens_is_refused_at_once(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(tensorkiln.Error, match="cannot reach Ray"):
            tensorkiln.tune(
                network()[1], tmp_path / "db", ray=f"127.0.0.1:{closed.getsockname()[1]}"
            )
