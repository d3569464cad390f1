"""Joins a Ray cluster, or starts a private one that contacts nothing outside this machine."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ekphra.system.files import cache_folder

NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9"}

# Otherwise a private Ray's housekeeping takes a tenth of a small machine, for figures that nobody reads.
LIGHT = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "10000",
    "RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD": "0",
    "RAY_enable_metrics_collection": "false",
    "RAY_task_events_report_interval_ms": "0",
}


def private_environment(home: Path) -> dict[str, str]:
    """The variables for a Ray on loopback, which keeps its token in `home`. Caches stay where they are."""
    # Without this file Ray asks the clouds' metadata addresses where it runs, and no variable stops it.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return NO_REPORTS | {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # gives the node a loopback address, on Linux too
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "EKPHRA_CACHE": str(cache_folder()),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
    }


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Enter it before anything imports Ray, which reads its variables once."""
    address = None if address == "local" else address  # Ray would start one, without the settings
    with tempfile.TemporaryDirectory(prefix="ekphra-") as home:
        own_home = str(Path.home())
        os.environ.update(NO_REPORTS if address else LIGHT | private_environment(Path(home)))
        os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # or a thread that outlives the session starts a Ray of its own

        import ray

        try:
            ray.init(address or "local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ray.exceptions.RayError) as error:
            raise OSError(f"Ray can't be reached at {address or 'this machine'}: {error}") from error
        finally:
            os.environ["HOME"] = own_home
        try:
            yield
        finally:
            ray.shutdown()
