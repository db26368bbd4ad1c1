"""A Ray cluster of two nodes that talks to 127.0.0.1 alone. A line on stdin kills one node.

HOME must be a scratch folder.
"""

import os
import sys
import tempfile
from pathlib import Path

NODE = {
    "num_cpus": 1,
    "num_gpus": 0,
    "object_store_memory": 80 * 2**20,
    "node_ip_address": "127.0.0.1",
    "include_dashboard": False,
}

with tempfile.TemporaryDirectory(prefix="ray") as scratch:  # sockets need a short path
    # Without this file a head asks the clouds' metadata addresses where it runs.
    with (Path.home() / "ray_bootstrap_config.yaml").open("x") as config:
        config.write("provider: {type: local}")
    os.environ.update(
        RAY_TMPDIR=scratch,
        RAY_worker_niceness="0",  # or a busy machine would starve the trials
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="",  # or it would report that reporting is off
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # or it would look for a public address
    )
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args=NODE)
    try:
        second = cluster.add_node(**NODE)
        print(cluster.address, os.environ.get("RAY_AUTH_MODE", "disabled"), flush=True)
        if sys.stdin.readline():
            cluster.remove_node(second, allow_graceful=False)
            sys.stdin.readline()
    finally:
        cluster.shutdown()
