"""A Ray cluster of several nodes on loopback, for tests and benchmarks. `ray start` can't join a node to one."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from ekphra_services.ray.session import private_environment
from scripts.broker import free_port
from scripts.processes import kill_tree

NODES = """
import json, signal, sys
from ray.cluster_utils import Cluster
cluster = Cluster()
for options in json.loads(sys.argv[1]):
    cluster.add_node(**options)
print("ready", flush=True)
signal.pause()
"""


class RayNodes:
    """Each node is given by options of `ray start`, the head first. `env` lets a process join."""

    def __init__(self, *nodes: dict[str, object], **env: str) -> None:
        self._home = tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True)
        port, self.token = free_port(), secrets.token_hex(32)
        joining = {"RAY_AUTH_TOKEN": self.token, "RAY_ADDRESS": f"127.0.0.1:{port}", "RAY_TMPDIR": self._home.name}
        self.env = private_environment(Path(self._home.name)) | joining | env
        options = [
            {name.replace("-", "_"): json.loads(str(one).lower()) for name, one in node.items()} for node in nodes
        ]
        options[0] = {"gcs_server_port": port, "include_dashboard": False} | options[0]
        command = [sys.executable, "-c", NODES, json.dumps(options)]
        self.process = subprocess.Popen(command, env=os.environ | self.env, stdout=subprocess.PIPE, text=True)
        assert "ready\n" in self.process.stdout

    def __enter__(self) -> "RayNodes":
        return self

    def __exit__(self, *exception: object) -> None:
        kill_tree(self.process)
        self._home.cleanup()
