"""`ekphra caption --ray`, on a real local Ray."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from scripts.processes import wait_for
from tests.support.common import REPOSITORY, program, run
from tests.support.outputs import rows, said

ROWS = 100

# The command itself, but with workers whose stages do no work. "poison" kills one, and "gate" waits for a file.
IDLE = """
import functools, os, pathlib, time
from ekphra_services.cli import main
from ekphra_services.ray import data
from tests.support.outputs import Namer

class Stages(Namer):
    def _caption(self, request):
        if request.image == b"poison":
            os._exit(1)
        while request.image == b"gate" and not pathlib.Path("open").exists():
            time.sleep(0.1)
        return super()._caption(request)

class Worker(data.Worker):
    def _load(self):
        return Stages(name=self._work.model)

data.run_on_ray = functools.partial(data.run_on_ray, worker=Worker)
data.CRASHES, data.LARGEST_ROUND = 1, 70
main()
"""


def test_a_job_resumes_after_a_killed_driver_and_killed_workers_with_each_image_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(REPOSITORY), os.environ.get("PYTHONPATH", "")]))
    words = [f"word{number}" for number in range(ROWS)]
    words[10] = "gate"  # so the first round can't end
    pq.write_table(pa.table({"sku": range(ROWS), "image": [word.encode() for word in words]}), "in.parquet")
    arguments = ["caption", "in.parquet", "--ray", "--output", "out", "--id-column", "sku", "--model", "fast"]
    with subprocess.Popen([sys.executable, "-c", IDLE, *arguments]) as driver:
        try:
            wait_for(lambda: driver.poll() is not None or any(Path("out").glob("*.parquet")), 200)
            cluster = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.kill()
    for process in cluster:  # some take a minute to notice by themselves
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    assert 0 < len(rows("out")) < ROWS

    Path("open").touch()
    Path("poison.jpg").write_bytes(b"poison")
    trace = [program("strace"), "-D", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", "connections"]
    with Path("log").open("w") as log:  # with -D and no pipe, a worker that is slow to end doesn't hold up the test
        command = [*trace, sys.executable, "-c", IDLE, *arguments, "poison.jpg"]
        status = subprocess.run(command, stdout=log, stderr=log, timeout=600).returncode
    printed = Path("log").read_text()
    assert status == 1 and "poison.jpg: it killed a worker" in printed, printed
    expected = [(str(number), said(word)) for number, word in enumerate(words)] + [("poison.jpg", "")]
    assert sorted(rows("out")) == sorted(expected) and "already done" in printed
    assert pq.read_table("out").schema.field("sku").type == pa.int64()
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', Path("connections").read_text()))
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert f"{ROWS} already done" in run(*arguments).stderr
