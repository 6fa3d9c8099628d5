"""A real Ray cluster on 127.0.0.1, in processes of its own, which contacts nothing else and ends with its test."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

ENVIRONMENT = {
    # Keeps Ray on loopback. Otherwise it finds its own address by connecting a socket to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill workers for what other tests use
}


class Cluster(NamedTuple):
    address: str
    pid: int

    def workers(self, title):
        """The ids of this cluster's own processes that are in the call `title`."""
        found, parents = [], [self.pid]
        for parent in parents:
            with suppress(OSError):  # it has just ended
                if Path(f"/proc/{parent}/cmdline").read_bytes().startswith(f"ray::{title}".encode()):
                    found.append(parent)
                    continue
                for children in Path(f"/proc/{parent}/task").glob("*/children"):
                    parents += map(int, children.read_text().split())
        return found


@contextmanager
def local_cluster(cores, gpus=0):
    """A command that joins it needs `ENVIRONMENT` too, from before Ray is imported."""
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # a short path, since it holds sockets
        command = [sys.executable, "-P", __file__, folder, str(cores), str(gpus)]
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "OMP_"))}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=variables | ENVIRONMENT, cwd=folder, text=True, **pipes) as head:
            address = head.stdout.readline().strip()
            assert address.startswith("127.0.0.1:")
            yield Cluster(address, head.pid)
            head.communicate()


def _serve(folder, cores, gpus):
    import ray
    from ray._private.node import Node

    # With the dashboard and usage reporting both off, the API server still asks cloud metadata addresses where it is.
    unstarted = dict.fromkeys(["start_api_server", "start_monitor", "start_log_monitor"], mock.DEFAULT)
    with mock.patch.multiple(Node, **unstarted):
        cluster = ray.init(
            "local",
            num_cpus=int(cores),
            num_gpus=int(gpus),
            resources={"TPU": 0},  # on finding one, Ray would ask a metadata address about it
            object_store_memory=100 << 20,
            include_dashboard=False,
            log_to_driver=False,
            logging_level="error",
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    print(cluster.address_info["gcs_address"], flush=True)
    sys.stdin.read()  # ends when the test does, however that happens
    ray.shutdown()


if __name__ == "__main__":
    _serve(*sys.argv[1:])
