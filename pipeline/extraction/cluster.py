"""Jobs on Dask workers: the user's cluster, or one started here on loopback.

Each worker thread hands its job to a watched worker process. So a crash or a hang is laid to exactly one
video, no worker dies of it, and the workers started here can be threads that cost nothing to start.
"""

import asyncio
import logging
import queue
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import metadata
from itertools import islice
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster
from distributed.client import FutureCancelledError
from distributed.system import MEMORY_LIMIT
from distributed.utils import LoopRunner, silence_logging_cmgr, sync
from tornado.ioloop import IOLoop

from dfpipe.devices import gpu_memory
from dfpipe.errors import DfpipeError, TransientError
from dfpipe.pipeline.extraction.context import JobContext
from dfpipe.pipeline.workers import WorkerPool, stall_seconds
from dfpipe.terminal import say

WORKER_BYTES = 1_500_000_000
# On a GPU a worker also holds torch, and there a context and a batch. Both are estimates, on the safe side.
_TORCH_BYTES = 1_500_000_000
_GPU_BYTES = 1_500_000_000
_JOBS_A_THREAD = 3  # the scheduler holds no more than these, however many videos there are
_SCHEDULER_LOST = (
    "The Dask scheduler was lost: run the same command again, which keeps what is already stored."
)
_LOOPBACK = "127.0.0.1"

_pools: dict[Path, WorkerPool] = {}  # on a worker, by each command's staging folder


@contextmanager
def on_dask(
    work: JobContext,
    sample: str,
    pool: WorkerPool,
    *,
    workers: int | None,
    scheduler: str | None,
    num_jobs: int,
) -> Iterator[partial[Iterator[tuple[Any, Any]]]]:
    with ExitStack() as stack:
        loop = stack.enter_context(_event_loop())
        if scheduler:
            client = stack.enter_context(_connect(scheduler, loop))
            stack.callback(_close_remote_pools, client, work)
            _check_workers(client, work, sample)
        else:
            count = min(workers or _default_workers(work), num_jobs)
            client = stack.enter_context(
                Client(stack.enter_context(_local_cluster(count, loop)), set_as_default=False)
            )
            _pools[work.stage.folder] = pool
            stack.callback(_pools.pop, work.stage.folder)
            stack.callback(_close_pool, work)
        yield partial(_run, client, work)


def _default_workers(work: JobContext) -> int:
    """One for each core, as far as the memory goes, and the GPU's where they use it."""
    if work.device == "cpu":
        return max(min(CPU_COUNT, MEMORY_LIMIT // WORKER_BYTES), 1)
    import torch

    on_gpu = gpu_memory(torch.device("cuda")) // _GPU_BYTES
    return max(min(CPU_COUNT, MEMORY_LIMIT // (WORKER_BYTES + _TORCH_BYTES), on_gpu), 1)


@contextmanager
def _event_loop() -> Iterator[IOLoop]:
    """A loop that outlives Dask's use of it.

    Dask stops its own while streams still wait on timers of up to 10 ms, and one that fires just then is
    reported as "Future exception was never retrieved".
    """
    runner = LoopRunner()
    runner.start()
    try:
        with silence_logging_cmgr(logging.CRITICAL):
            try:
                yield runner.loop
            finally:
                sync(runner.loop, asyncio.sleep, 0.03)
    finally:
        runner.stop()


def _local_cluster(workers: int, loop: IOLoop) -> LocalCluster:
    # Dask serves HTTP on every interface unless it is given an address, even with no dashboard.
    return LocalCluster(
        n_workers=workers,
        loop=loop,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        worker_dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


def _connect(address: str, loop: IOLoop) -> Client:
    try:
        return Client(address, loop=loop, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DfpipeError(f"No Dask scheduler answers at {address} ({error}): check --scheduler.") from None


def _run(client: Client, work: JobContext, function: str, jobs: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
    waiting = enumerate(jobs)
    name = f"dfpipe-{uuid.uuid4().hex}"  # one for all, since the scheduler keeps a record for each name
    running: dict[Future, Any] = {}
    finished: queue.SimpleQueue[tuple[Future, Any]] = queue.SimpleQueue()
    alone_since = None
    while True:
        try:
            threads = sum(client.nthreads().values())  # asked anew each time, since workers come and go
            alone_since = None if threads else _wait_for_workers(alone_since)
            room = _JOBS_A_THREAD * max(threads, 1) - len(running)
            for number, job in islice(waiting, max(room, 0)):
                future = client.submit(_run_job, function, work, job, key=(name, number))
                running[future] = job
                # On Dask's own thread, since fetching a result waits for as long as its worker is lost.
                future.add_done_callback(lambda done: finished.put((done, _result(done))))
            if not running:
                return
            future, result = finished.get(timeout=1)
        except queue.Empty:
            continue
        except (OSError, FutureCancelledError):
            raise DfpipeError(_SCHEDULER_LOST) from None
        if isinstance(result, DfpipeError):
            raise result
        job = running.pop(future)
        future.release()
        yield job, result


def _wait_for_workers(alone_since: float | None) -> float:
    """Returns since when the cluster has had no worker, unless that is too long."""
    if alone_since is None:
        say(f"Every Dask worker has been lost: waiting {stall_seconds():g} s for a new one.")
        return time.monotonic()
    if time.monotonic() - alone_since > stall_seconds():
        raise DfpipeError(
            "The Dask cluster has no workers left, as after a job's time limit: start some and run the same "
            "command again, which keeps what is already stored."
        )
    return alone_since


def _result(future: Future) -> Any:
    try:
        return future.result()
    except KilledWorker:
        return TransientError("its workers were lost")
    except (Exception, asyncio.CancelledError):
        return DfpipeError(_SCHEDULER_LOST)


def _run_job(function: str, work: JobContext, job: object) -> Any:
    """Errors are returned, since Dask would log a traceback for each one raised."""
    if problem := _version_problem(work):  # a worker may have joined since the check
        return DfpipeError(f"A worker {problem}.")
    try:
        pool = _pools.setdefault(work.stage.folder, WorkerPool())
        [result] = pool.stream(function, work, job, setup=work.setup)
    except (TransientError, DfpipeError) as error:
        return error
    return result


def _close_pool(work: JobContext) -> None:
    """The closed entry stays, so that jobs still queued start no new process."""
    _pools.setdefault(work.stage.folder, WorkerPool()).close()


def _close_remote_pools(client: Client, work: JobContext) -> None:
    if client.status == "running":
        with suppress(OSError):
            client.run(_close_pool, work, on_error="ignore")


def _check_workers(client: Client, work: JobContext, sample: str) -> None:
    if not client.nthreads():
        say("Waiting for the cluster's first worker.")
        client.wait_for_workers(1)
    for worker, problem in client.run(_worker_problem, work, sample, on_error="return").items():
        if isinstance(problem, Exception):
            problem = f"cannot run dfpipe {work.version} ({problem}): install it on every worker"
        if problem:
            raise DfpipeError(f"The worker at {worker} {problem}.")


def _worker_problem(work: JobContext, sample: str) -> str | None:
    needs = {"data": work.root / sample, "store": work.stage.folder, "face model": work.face_model}
    for name, path in needs.items():
        if path and not path.exists():
            return f"does not see the {name} at {path}: put it on a file system that every worker shares"
    return _version_problem(work)


def _version_problem(work: JobContext) -> str | None:
    version = metadata.version("dfpipe")
    return (
        None if version == work.version else f"has dfpipe {version}, not {work.version}: install the same one"
    )
