"""A Ray cluster of two nodes on 127.0.0.1. A line on stdin kills one of them."""

import os
import sys
import tempfile

from ray.cluster_utils import Cluster

node = {
    "num_cpus": 1,
    "num_gpus": 0,
    "object_store_memory": 80 * 2**20,
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
}
with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # sockets need a short path
    cluster = Cluster(initialize_head=True, head_node_args=node | {"temp_dir": scratch})
    try:
        second = cluster.add_node(**node)
        print(cluster.address, os.environ.get("RAY_AUTH_MODE", "disabled"), flush=True)
        if sys.stdin.readline():
            cluster.remove_node(second, allow_graceful=False)
            print("removed", flush=True)
            sys.stdin.readline()
    finally:
        cluster.shutdown()
