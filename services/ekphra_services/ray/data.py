"""A job on Ray Data. Actors load and caption the images, and the driver lists them and alone writes the output."""

import contextlib
import logging
import math
import os
import pickle
import signal
import time
import uuid
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from ekphra.captioner import Captioner
from ekphra.schema.device import Device
from ekphra.schema.errors import ErrorCode, ModelError
from ekphra.schema.items import Ticket
from ekphra.schema.options import Decoding
from ekphra.system.parallel import batches
from ekphra_services.outputs.base import Outcome, Task
from ekphra_services.outputs.tasks import run_tasks
from ekphra_services.ray.session import ray_session

# A block is a run of consecutive tasks. A data set is a round of blocks, so that the driver never lists far ahead.
BLOCK_SECONDS, SMALLEST_BLOCK, LARGEST_BLOCK = 4, 4, 4096
CORE_BLOCK, GPU_BLOCK = 64, 1024  # until a round has shown the rate
FEWEST_BLOCKS, MOST_BLOCKS = 12, 200  # for each worker, in a round
LARGEST_ROUND = 500_000
CRASHES = 3


@dataclass(frozen=True)
class Work:
    """What every worker needs."""

    options: dict[str, Any]  # the keywords of `Captioner`
    model: str  # the id that they must give
    decoding: Decoding
    previews: Sequence[int] = ()


class Attempts:
    """Counts what was begun and never finished. It is an actor of its own, so it outlives the workers."""

    def __init__(self) -> None:
        self._unfinished = Counter[str]()

    def begin(self, name: str) -> int:
        """Return how many workers have died with it in hand."""
        self._unfinished[name] += 1
        return self._unfinished[name] - 1

    def finish(self, name: str) -> None:
        del self._unfinished[name]


class Worker:
    """Ray gives a dead worker's block to another. If that keeps happening, the image that causes it fails alone."""

    def __init__(self, work: Work, folder: Path, attempts: Any) -> None:
        self._work, self._attempts = work, attempts
        self._captioner: Captioner | None = None
        with contextlib.suppress(OSError):  # relative paths then mean what they do to the driver
            os.chdir(folder)

    def __call__(self, block: pa.Table) -> pa.Table:
        done: list[Outcome] | Exception
        try:
            self._load()
            done = [one for row in block.to_pylist() for one in self._run(row["name"], pickle.loads(row["tasks"]))]
        except (ValueError, OSError) as error:  # the user's to mend, and so no reason for Ray's traceback
            done = error
        return pa.table({"outcomes": pa.array([pickle.dumps(done)], pa.large_binary())})

    def _run(self, name: str, tasks: list[Task]) -> list[Outcome]:
        import ray

        deaths = ray.get(self._attempts.begin.remote(name))
        if deaths and len(tasks) > 1:
            outcomes = [one for number, task in enumerate(tasks) for one in self._run(f"{name}/{number}", [task])]
        elif deaths >= CRASHES:
            ticket = Ticket(id=tasks[0].entry.id, metadata=tasks[0].entry.metadata)
            return [Outcome(tasks[0], "", ticket.fail(ErrorCode.CRASHED, f"it killed a worker {CRASHES} times"))]
        else:
            outcomes = list(run_tasks(self._load(), self._work.decoding, self._work.previews, tasks))
        self._attempts.finish.remote(name)  # calls arrive in order, so the next `begin` waits for it
        return outcomes

    def _load(self) -> Captioner:
        captioner = self._captioner = self._captioner or Captioner(**self._work.options)
        if captioner.model.id != self._work.model:
            raise ModelError(f"a worker has the model {captioner.model.id}, and the driver has {self._work.model}")
        return captioner


def run_on_ray(
    work: Work, address: str | None, tasks: Iterable[Task], worker: type[Worker] = Worker
) -> Generator[Outcome, None, None]:
    """Ray is started only if there is something to do. Close the iterator to stop it."""
    if (first := next(left := iter(tasks), None)) is None:
        return
    left, on_sigterm = chain([first], left), signal.getsignal(signal.SIGTERM)
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")  # Ray Data makes Ray's core warn of its own arguments
    with ray_session(address):
        import ray.data

        signal.signal(signal.SIGTERM, on_sigterm)  # Ray's own handler would give another exit status
        _quieten(ray.data.DataContext.get_current())
        work, workers, resources = _share_out(work, ray.cluster_resources())
        attempts = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(Attempts).remote()
        size = GPU_BLOCK if "num_gpus" in resources else CORE_BLOCK * resources["num_cpus"]
        while blocks := list(_round(left, size, workers)):
            start, count = time.monotonic(), 0
            captioned = ray.data.from_blocks(blocks).map_batches(
                worker,
                fn_constructor_args=(work, Path.cwd(), attempts),
                compute=ray.data.ActorPoolStrategy(size=min(workers, len(blocks)), max_tasks_in_flight_per_actor=2),
                batch_size=None,
                batch_format="pyarrow",
                **resources,
            )
            block: Any
            try:
                for block in captioned.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                    for done in map(pickle.loads, block["outcomes"].to_pylist()):
                        if isinstance(done, Exception):
                            raise done
                        count += len(done)
                        yield from done
            except ray.exceptions.RayError as error:
                raise OSError(f"Ray couldn't go on: {str(error).strip().splitlines()[-1]}") from error
            rate = count / workers / (time.monotonic() - start)
            size = min(max(SMALLEST_BLOCK, math.ceil(rate * BLOCK_SECONDS)), LARGEST_BLOCK)


def _round(left: Iterator[Task], size: int, workers: int) -> Iterator[pa.Table]:
    """A short round has smaller blocks, so that the workers finish together."""
    tasks = list(islice(left, min(size * workers * MOST_BLOCKS, LARGEST_ROUND)))
    return map(_block, batches(tasks, min(size, max(SMALLEST_BLOCK, len(tasks) // (workers * FEWEST_BLOCKS)))))


def _block(tasks: list[Task]) -> pa.Table:
    return pa.table({"name": [uuid.uuid4().hex], "tasks": pa.array([pickle.dumps(tasks)], pa.large_binary())})


def _share_out(work: Work, cluster: dict[str, float]) -> tuple[Work, int, dict[str, Any]]:
    """A worker for each GPU, or else for each `threads` cores. Also how many there are, and what each reserves."""
    device, threads = work.options.get("device", "auto"), work.options.get("threads")
    if cluster.get("GPU") and Device(device).kind in ("auto", "cuda"):
        return work, int(cluster["GPU"]), {"num_gpus": 1, "num_cpus": 0}
    cores = int(cluster.get("CPU", 1))
    threads = min(threads or 1, cores)
    return replace(work, options=work.options | {"threads": threads}), cores // threads, {"num_cpus": threads}


def _quieten(context: Any) -> None:
    """The job has its own progress bar."""
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
