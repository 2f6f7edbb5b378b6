"""`ray_cluster.py COMMAND...` runs a command beside a one-node Ray cluster with two pretended GPUs.

Ray's API server asks cloud metadata addresses what it runs on, even with the dashboard off. So it is
never started, and this script refuses to run where there is any network but loopback.
"""

import os
import socket
import subprocess
import sys

if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    import ray
    from ray._private.node import Node

    Node.start_api_server = lambda *_, **__: None
    cluster = ray.init(
        num_cpus=8,
        num_gpus=2,
        include_dashboard=False,
        _node_ip_address="127.0.0.1",
        object_store_memory=1 << 29,
    )
    try:
        code = subprocess.call(
            sys.argv[1:], env={**os.environ, "RAY_ADDRESS": cluster.address_info["address"]}
        )
    finally:
        ray.shutdown()
    raise SystemExit(code)
