"""Real `ekphra serve` processes on loopback, for tests and benchmarks."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import psutil
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from ekphra.models.model import Model

# A prelude: the image b"poison" kills the process.
POISON = """
import os
from ekphra.stages import STAGES
read = STAGES[0].prepare
STAGES[0].prepare = lambda stage, request: os._exit(9) if request.image == b"poison" else read(stage, request)
"""
NO_WORK = Path(__file__).with_name("no_work.py").read_text() + "install()"


def renamed_model(folder: Path, name: str = "default") -> Path:
    """A built-in model under the folder's name, which gives it another fingerprint."""
    model = Model.load(name)
    replace(model, config=replace(model.config, name=folder.name)).save(folder)
    return folder


def wait_for(condition: Callable[[], object], seconds: float = 180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still not so after {seconds} s")
        time.sleep(0.1)
    return value


def kill_tree(process: subprocess.Popen) -> None:
    for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    process.kill()
    process.wait()


class Server:
    def __init__(
        self, *options: object, env: dict[str, str] | None = None, prelude: str = "", under: Sequence = ()
    ) -> None:
        """`prelude` is Python for the process and its Ray replicas to run first, which is how a fault is planted."""
        self._site = tempfile.TemporaryDirectory()
        wanted = "import sys\nif {'serve', '--worker-launch-time-ms'} & {one.split('=')[0] for one in sys.orig_argv}:"
        Path(self._site.name, "sitecustomize.py").write_text(f"{wanted}\n    exec({prelude!r}, {{}})")
        command = [sys.executable, "-m", "ekphra_services", "serve", "--device", "cpu", "--port", 0, "--http-port", 0]
        self._command = list(map(str, [*under, *command, *options]))
        paths = os.pathsep.join(filter(None, [self._site.name, os.environ.get("PYTHONPATH")]))
        self._env = os.environ | {"PYTHONPATH": paths} | (env or {})
        self.start()

    def start(self) -> None:
        self._log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        with open(self._log.name, "a") as log:  # noqa: PTH123
            self.process = subprocess.Popen(self._command, stderr=log, env=self._env)

    def log(self) -> str:
        return Path(self._log.name).read_text()

    def _announced(self, field: str) -> str:
        wait_for(lambda: '"Serving"' in self.log() or self.process.poll() is not None)
        lines = [line for line in self.log().splitlines() if '"Serving"' in line]
        assert lines, self.log()
        return json.loads(lines[0])[field]

    @property
    def grpc(self) -> str:
        return self._announced("grpc")

    @property
    def http(self) -> str:
        return self._announced("http")

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the samples that have these labels."""
        families = text_string_to_metric_families(urllib3.request("GET", f"{self.http}/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples)
        return sum(one.value for one in samples if one.name == name and labels.items() <= one.labels.items())

    def kill(self) -> None:
        kill_tree(self.process)

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(60)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        if exception[0]:
            print(self.log()[-3000:], file=sys.stderr)
